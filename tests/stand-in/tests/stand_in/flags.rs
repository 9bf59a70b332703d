//! Daemons from their flags.

use std::time::Duration;

use nebula_stand_in::*;

const BASICS: &str = "local_ip=a meta_server_addrs=m:9559 data_path=data/storage log_dir=logs";

/// Later flags win. A volume is mounted at `data`.
fn daemon(role: Role, extra: &str) -> Result<(Daemon, u16), StartError> {
    let pairs = BASICS.split(' ').chain(extra.split(' ')).filter_map(|flag| flag.split_once('='));
    let flags = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    Daemon::from_flags(role, &flags, |path| {
        path.starts_with("/usr/local/nebula/data/").then(|| VolumeId::new("data"))
    })
}

#[test]
fn defaults_are_the_compiled_in_ones() {
    let (storaged, http_port) = daemon(Role::Storage, "unknown=ignored").unwrap();
    assert_eq!((storaged.addr.port, http_port), (44500, 11000));
    assert_eq!(storaged.heartbeat, Duration::from_secs(10));
    assert_eq!(
        (storaged.volume, storaged.cluster_id_on_volume),
        (Some(VolumeId::new("data")), false)
    );
}

#[test]
fn the_cluster_id_can_be_kept_on_the_volume() {
    let (storaged, _) = daemon(Role::Storage, "cluster_id_path=data/storage/cluster.id").unwrap();
    assert!(storaged.cluster_id_on_volume);
}

#[test]
fn the_wider_tls_switch_wins() {
    let scope = |extra| TlsScope::of(&daemon(Role::Storage, extra).unwrap().0);
    assert_eq!(scope("enable_ssl=false"), None);
    assert_eq!(scope("enable_meta_ssl=true"), Some(TlsScope::Meta));
    assert_eq!(scope("enable_meta_ssl=true enable_ssl=1"), Some(TlsScope::All));
}

#[test]
fn bad_flags_stop_the_start() {
    let error = |role, extra| daemon(role, extra).unwrap_err();
    assert!(daemon(Role::Meta, "port=9559").is_ok(), "a metad need not be on its own list");
    assert_eq!(error(Role::Meta, "log_dir="), StartError::MissingFlag("log_dir"));
    assert_eq!(
        error(Role::Graph, "v=loud"),
        StartError::BadFlag { flag: "v", value: "loud".into() }
    );
}

#[test]
fn a_value_is_checked_by_the_daemons_that_have_the_flag() {
    assert!(daemon(Role::Storage, "num_worker_threads=lots").is_err());
    assert!(daemon(Role::Storage, "snapshot_batch_size=-1").is_err());
    assert!(daemon(Role::Graph, "session_idle_timeout_secs=0").is_err());
    assert!(daemon(Role::Storage, "session_idle_timeout_secs=0").is_ok());
}
