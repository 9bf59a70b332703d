//! Elections, heartbeats and the call log.

use std::time::Duration;

use nebula_stand_in::*;

use crate::cluster::{Cluster, metad, storaged};

#[test]
fn a_frozen_leader_is_replaced_and_its_moves_are_cut_off() {
    let mut cluster = Cluster::new(0, 3);
    cluster.join(0..4);
    cluster.create(4, 3);
    let job = cluster.submit(JobKind::ZoneBalance, &[3]);
    cluster.pass_planning();
    let frozen = cluster.leader();
    cluster.freeze(&frozen);
    cluster.settle();
    assert_eq!(cluster.admit_read(&frozen), Err(CallError::NoReply));

    cluster.thaw(&frozen);
    cluster.settle();
    assert_eq!(cluster.admit_read(&frozen), Err(CallError::LeaderChanged(Some(cluster.leader()))));
    assert_eq!((cluster.job(job).status, cluster.load(3)), (JobStatus::Running, 3));
    assert!(cluster.pending_moves().is_empty());
}

#[test]
fn metad_opens_no_port_before_it_has_seen_a_leader() {
    let mut cluster = Cluster::new(0, 3);
    (0..3).for_each(|n| cluster.stop(&metad(n)));
    cluster.start_metad(0);
    cluster.settle();
    assert_eq!(cluster.admit_read(&metad(0)), Err(CallError::Unreachable));
    cluster.start_metad(1);
    cluster.settle();
    assert!(cluster.is_serving(&metad(0)));
}

#[test]
fn a_host_turns_offline_five_heartbeats_after_its_last_however_long_it_idled() {
    let mut cluster = Cluster::new(0, 1);
    cluster.join(0..1);
    cluster.pass_millis(1_000_000_000_500);
    cluster.stop(&storaged(0));
    cluster.pass_millis(4499);
    assert!(cluster.is_online(&storaged(0)));
    cluster.pass_millis(1);
    assert!(!cluster.is_online(&storaged(0)));
}

#[test]
fn graphd_gives_up_without_metad() {
    let mut cluster = Cluster::new(0, 1);
    cluster.stop(&metad(0));
    let graphd = Addr::new("graphd-0", 9669);
    let daemon = cluster.daemon(Role::Graph, graphd.clone());
    cluster.start(daemon).unwrap();
    cluster.pass_millis(44_000);
    assert!(cluster.is_serving_http(&graphd) && !cluster.is_serving(&graphd));
    cluster.pass_millis(1000);
    assert!(!cluster.is_running(&graphd));
}

#[test]
fn the_log_has_every_write_with_its_result() {
    let mut cluster = Cluster::new(0, 1);
    let hosts = vec![storaged(0)];
    cluster.drop_hosts(&metad(0), &hosts).unwrap_err();
    cluster.add_hosts(&metad(0), &hosts).unwrap();
    let call = |write, result| Call { at: Duration::from_secs(10), metad: metad(0), write, result };
    let dropped = call(Write::DropHosts(hosts.clone()), Err(ErrorCode::NoHosts.into()));
    assert_eq!(cluster.calls(), [dropped, call(Write::AddHosts(hosts), Ok(()))]);
}

#[test]
fn history_does_not_depend_on_the_size_of_time_steps() {
    let history = |step: u64| {
        let mut cluster = Cluster::with_space(7, 5, 20, 3);
        cluster.submit(JobKind::ZoneBalance, &[4]);
        cluster.pass_planning();
        cluster.stop(&storaged(0));
        (0..9000 / step).for_each(|_| cluster.pass_millis(step));
        format!("{:?}", *cluster)
    };
    assert_eq!(history(9000), history(3));
}
