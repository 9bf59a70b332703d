//! The daemons' flag files, and which flags can change while a daemon runs.

use std::collections::BTreeMap;

use nebula_crds::{
    Component::{self, Graphd, Metad, Storaged},
    Config, Invalid, NebulaClusterSpec, Resources,
};
use serde_json::json;

use super::tls::uses_tls;
use crate::names::data_folder;

const EVERY: &[Component] = &Component::ALL;
const SERVING: &[Component] = &[Storaged, Graphd];

/// The free space below which metad and storaged refuse writes, as in the vendor's settings. The
/// daemons' own default is 1 GiB.
const RESERVED_BYTES: u64 = 256 << 20;

/// The flags that the restart hash leaves out, with the value that they return to when removed. A
/// change to this list would restart pods. All but `STARTUP_ONLY` are set on running daemons.
const UNHASHED: [(&str, &str, &[Component]); 22] = [
    ("minloglevel", "0", EVERY),
    ("v", "0", EVERY),
    ("heartbeat_interval_secs", "10", EVERY),
    ("accept_partial_success", "false", &[Graphd]),
    ("max_allowed_query_size", "4194304", &[Graphd]),
    ("max_sessions_per_ip_per_user", "300", &[Graphd]),
    ("session_idle_timeout_secs", "28800", &[Graphd]),
    ("system_memory_high_watermark_ratio", "0.8", SERVING),
    ("memory_tracker_limit_ratio", "0.8", SERVING),
    ("memory_tracker_untracked_reserved_memory_mb", "50", SERVING),
    ("memory_tracker_detail_log", "false", SERVING),
    ("memory_tracker_detail_log_interval_ms", "60000", SERVING),
    ("memory_purge_enabled", "true", SERVING),
    ("memory_purge_interval_seconds", "10", SERVING),
    ("auto_remove_invalid_space", "true", &[Storaged]),
    ("query_concurrently", "true", &[Storaged]),
    ("raft_heartbeat_interval_secs", "30", &[Storaged]),
    ("raft_rpc_timeout_ms", "500", &[Storaged]),
    ("rebuild_index_part_rate_limit", "4194304", &[Storaged]),
    ("snapshot_batch_size", "1048576", &[Storaged]),
    ("snapshot_part_rate_limit", "10485760", &[Storaged]),
    ("wal_ttl", "14400", &[Storaged]),
];

/// A running daemon accepts a new value for these and goes on using the old one. storaged puts its
/// log level back every ten seconds, and the other two are copied when the daemon starts.
const STARTUP_ONLY: [(&str, &[Component]); 3] = [
    ("minloglevel", &[Storaged]),
    ("raft_rpc_timeout_ms", &[Storaged]),
    ("memory_tracker_untracked_reserved_memory_mb", SERVING),
];

fn unhashed_default(component: Component, flag: &str) -> Option<&'static str> {
    let known =
        UNHASHED.iter().find(|(name, _, daemons)| *name == flag && daemons.contains(&component));
    known.map(|(_, default, _)| *default)
}

pub fn is_outside_restart_hash(component: Component, flag: &str) -> bool {
    unhashed_default(component, flag).is_some()
}

fn is_startup_only(component: Component, flag: &str) -> bool {
    STARTUP_ONLY.iter().any(|(name, daemons)| *name == flag && daemons.contains(&component))
}

/// Whether a flag takes effect on a running daemon.
pub fn is_runtime(component: Component, flag: &str) -> bool {
    is_outside_restart_hash(component, flag) && !is_startup_only(component, flag)
}

/// The `STARTUP_ONLY` flags that differ from their defaults.
pub(super) fn startup_only(spec: &NebulaClusterSpec, component: Component) -> BTreeMap<&str, &str> {
    let set = spec.config(component).0.iter().map(|(flag, value)| (flag.as_str(), value.as_str()));
    set.filter(|(flag, value)| {
        is_startup_only(component, flag) && unhashed_default(component, flag) != Some(value)
    })
    .collect()
}

/// The flags in `config` that are meant for the daemon. The operator itself reads `zone_list`.
pub fn for_daemon(spec: &NebulaClusterSpec, component: Component) -> Vec<String> {
    let names = spec.config(component).0.keys();
    names.filter(|flag| component != Metad || *flag != "zone_list").cloned().collect()
}

/// The free space that a daemon keeps on each data volume.
pub fn reserved_bytes(spec: &NebulaClusterSpec, component: Component) -> u64 {
    let set = spec.config(component).get("minimum_reserved_bytes");
    set.and_then(|bytes| bytes.parse().ok()).unwrap_or(RESERVED_BYTES)
}

/// How much data fits on data volumes of these sizes. A tenth is left for compactions, and a daemon
/// refuses writes once a volume has less than its reserve left.
pub fn usable_bytes(spec: &NebulaClusterSpec, component: Component, volumes: &[u64]) -> u64 {
    let capacity = volumes.iter().fold(0u64, |sum, size| sum.saturating_add(*size));
    let reserve = reserved_bytes(spec, component).saturating_mul(volumes.len() as u64);
    (capacity - capacity / 10).saturating_sub(reserve)
}

/// The value that a run-time flag should have.
pub fn runtime_value<'a>(
    spec: &'a NebulaClusterSpec,
    component: Component,
    flag: &str,
) -> Option<&'a str> {
    let default = unhashed_default(component, flag).filter(|_| is_runtime(component, flag))?;
    Some(spec.config(component).get(flag).unwrap_or(default))
}

/// Whether two spellings mean one value: daemons print `true` as `1`, and `0.8` with many digits.
pub fn same_value(left: &str, right: &str) -> bool {
    match (left.parse::<f64>(), right.parse::<f64>()) {
        (Ok(left), Ok(right)) => (left - right).abs() < 1e-9,
        _ => {
            left == right
                || Config::boolean(left).is_some_and(|left| Config::boolean(right) == Some(left))
        }
    }
}

/// An `UNHASHED` flag reaches the file with no trial on one pod, and a bad value there is fatal.
pub fn validate(spec: &NebulaClusterSpec) -> Vec<Invalid> {
    let mut faults = Vec::new();
    for component in Component::ALL {
        for (flag, value) in &spec.config(component).0 {
            let Some(default) = unhashed_default(component, flag) else { continue };
            let (valid, kind) = match default {
                "true" | "false" => (Config::boolean(value).is_some(), "true or false"),
                _ if flag == "session_idle_timeout_secs" => (
                    value.parse().is_ok_and(|n: u32| (1..=604_800).contains(&n)),
                    "from 1 to 604800",
                ),
                _ if default.contains('.') => (value.parse().is_ok_and(f64::is_finite), "a number"),
                _ => (
                    value.parse().is_ok_and(|n: i32| n >= 0),
                    "a whole number from 0 to 2147483647",
                ),
            };
            if !valid {
                let field = format!("spec.{component}.config.{flag}");
                faults
                    .push(Invalid { field, problem: format!("must be {kind}, such as {default}") });
            }
        }
    }
    faults
}

/// Where a daemon keeps its data, relative to its working directory.
pub fn data_path(spec: &NebulaClusterSpec, component: Component) -> Option<String> {
    let folders = match component {
        Graphd => return None,
        Metad => "data/meta".to_owned(),
        Storaged => {
            let count = spec.data_claims(component).len().max(1);
            let folders = (0..count).map(|index| format!("{}/storage", data_folder(index)));
            folders.collect::<Vec<_>>().join(",")
        }
    };
    Some(spec.config(component).get("data_path").map_or(folders, str::to_owned))
}

/// The flag file: the operator's defaults, then what the user set.
pub fn file(spec: &NebulaClusterSpec, component: Component) -> String {
    let mut flags = defaults(spec, component);
    flags.extend(
        spec.config(component).0.iter().map(|(flag, value)| (flag.as_str(), value.clone())),
    );
    flags.iter().map(|(flag, value)| format!("--{flag}={value}\n")).collect()
}

fn defaults(spec: &NebulaClusterSpec, component: Component) -> BTreeMap<&'static str, String> {
    let unhashed = UNHASHED.iter().filter(|(_, _, daemons)| daemons.contains(&component));
    let mut flags: BTreeMap<_, _> =
        unhashed.map(|(flag, value, _)| (*flag, (*value).to_owned())).collect();
    let mut set = |flag, value: &dyn ToString| flags.insert(flag, value.to_string());

    set("port", &spec.thrift_port(component));
    set("ws_http_port", &spec.http_port(component));
    set("ws_ip", &"0.0.0.0");
    set("pid_file", &format!("pids/nebula-{component}.pid"));
    set("log_dir", &"logs");
    set("logbufsecs", &0);
    set("redirect_stdout", &false);
    let keeps_log_files = spec.daemon(component).log_volume_claim.is_some();
    set(if keeps_log_files { "alsologtostderr" } else { "logtostderr" }, &true);
    if spec.log_rotate.is_some() {
        set("timestamp_in_logfile_name", &false);
    }
    if uses_tls(spec, component) {
        set("cert_path", &"certs/server.crt");
        set("key_path", &"certs/server.key");
        set("ca_path", &"certs/ca.crt");
        if spec.ssl_certs.as_ref().is_some_and(|certs| certs.client_ca_secret.is_some()) {
            set("ca_client_path", &"certs/client-ca.crt");
        }
    }
    if component != Metad {
        set("local_config", &true);
        set("containerized", &true);
    }
    if let Some(megabytes) = block_cache_mb(spec, component) {
        set("rocksdb_block_cache", &megabytes);
    }
    if component != Graphd {
        set("minimum_reserved_bytes", &RESERVED_BYTES);
    }
    match component {
        Metad => {
            set("default_parts_num", &10);
            set("rocksdb_wal_sync", &true);
            set("ws_storage_http_port", &spec.http_port(Storaged));
            if let Some(manager) = super::text(&spec.metad.license_manager_url) {
                set("license_manager_url", &manager.replace(['\n', '\r'], ""));
            }
        }
        Storaged => {
            // On the data volume, this id makes a storaged refuse a fresh metad rather than erase itself.
            let folders = data_path(spec, component).unwrap_or_default();
            set(
                "cluster_id_path",
                &format!("{}/cluster.id", folders.split(',').next().unwrap_or_default()),
            );
            // The tuning that the vendor ships, where it is not the daemon's own default.
            let memtables = json!({
                "max_bytes_for_level_base": (256 << 20).to_string(),
                "max_write_buffer_number": "4",
                "write_buffer_size": (64 << 20).to_string(),
            });
            set("rocksdb_column_family_options", &memtables);
            set("rocksdb_block_based_table_options", &json!({ "block_size": "8192" }));
            set("rocksdb_compression", &"lz4");
            set("rebuild_index_batch_size", &(1 << 20));
            set("enable_rocksdb_prefix_filtering", &true);
        }
        Graphd => {
            set("ws_meta_http_port", &spec.http_port(Metad));
            if spec.auth.is_some() {
                set("enable_authorize", &true);
            }
            set("enable_optimizer", &true);
            set("reuse_port", &false);
        }
    }
    flags
}

/// RocksDB's block cache, unless the user has set it: a quarter of the memory limit, which leaves
/// room for write buffers and queries. The start script lowers it if the container gets less.
pub fn block_cache_mb(spec: &NebulaClusterSpec, component: Component) -> Option<u64> {
    if component == Graphd || spec.config(component).get("rocksdb_block_cache").is_some() {
        return None;
    }
    let limit = spec.pods(component).resources.as_ref().and_then(Resources::memory_limit);
    Some(limit.map_or(1024, |limit| (limit >> 22).max(4)))
}
