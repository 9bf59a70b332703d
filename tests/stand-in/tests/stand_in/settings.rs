//! Flags that change while a daemon runs.

use nebula_stand_in::{FlagValue::Integer, *};

use crate::cluster::{Cluster, metad, storaged};

fn value(cluster: &Cluster, daemon: &Addr, flag: &str) -> Option<FlagValue> {
    cluster.get_flags(daemon, &[flag]).unwrap().remove(0).1
}

#[test]
fn good_values_hold_until_a_restart_and_the_rest_are_named() {
    let (mut cluster, host) = (Cluster::with_space(0, 1, 1, 1), storaged(0));
    let values = [("v", "2"), ("wal_ttl", "long"), ("accept_partial_success", "true")];
    assert_eq!(cluster.set_flags(&host, values), Ok(vec!["wal_ttl", "accept_partial_success"]));
    assert_eq!(value(&cluster, &host, "v"), Some(Integer(2)));
    cluster.stop(&host);
    cluster.start_storaged(0);
    assert_eq!(value(&cluster, &host, "v"), Some(Integer(0)));
}

#[test]
fn every_listed_flag_has_a_value() {
    let (mut cluster, graphd) = (Cluster::with_space(0, 1, 1, 1), Addr::new("graphd-0", 9669));
    let daemon = cluster.daemon(Role::Graph, graphd.clone());
    cluster.start(daemon).unwrap();
    for daemon in [metad(0), storaged(0), graphd] {
        let flags = cluster.get_flags(&daemon, &[]).unwrap();
        assert!(flags.len() > 30 && flags.iter().all(|(_, value)| value.is_some()), "{flags:?}");
    }
}

#[test]
fn a_heartbeat_longer_than_metad_expects_takes_a_host_offline() {
    let mut cluster = Cluster::with_space(0, 1, 1, 1);
    let slow = [("heartbeat_interval_secs", "60")];
    cluster.set_flags(&storaged(0), slow).unwrap();
    cluster.settle();
    assert!(!cluster.is_online(&storaged(0)));
    cluster.set_flags(&metad(0), slow).unwrap();
    assert!(cluster.is_online(&storaged(0)));
}

#[test]
fn faults_reject_a_flag_or_undo_it() {
    let mut cluster = Cluster::with_space(0, 1, 1, 1);
    for daemon in [metad(0), storaged(0)] {
        cluster.set_flag_fault(&daemon, "wal_ttl", Some(FlagFault::Rejected));
        cluster.set_flag_fault(&daemon, "v", Some(FlagFault::ResetAtHeartbeat));
        assert_eq!(cluster.set_flags(&daemon, [("wal_ttl", "1"), ("v", "1")]), Ok(vec!["wal_ttl"]));
        assert_eq!(value(&cluster, &daemon, "v"), Some(Integer(1)));
        cluster.pass_millis(1000);
        assert_eq!(value(&cluster, &daemon, "v"), Some(Integer(0)));

        cluster.set_flag_fault(&daemon, "wal_ttl", None);
        assert_eq!(cluster.set_flags(&daemon, [("wal_ttl", "1")]), Ok(vec![]));
    }
}
