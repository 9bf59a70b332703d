//! How moves fail, hang and do harm.

use nebula_stand_in::{JobKind::*, JobStatus::*, *};

use crate::cluster::{Cluster, metad, storaged, volume_of};

fn results(cluster: &Cluster, job: JobId, result: TaskResult) -> usize {
    cluster.job(job).tasks.iter().filter(|task| task.result == result).count()
}

#[test]
fn a_dropped_target_still_gets_its_partition() {
    let mut cluster = Cluster::with_space(0, 1, 2, 1);
    cluster.join(1..2);
    let job = cluster.submit(ZoneBalance, &[]);
    cluster.pass_planning();
    cluster.stop_job(job).unwrap();
    let movement = cluster.pending_moves()[0].clone();
    cluster.drop_hosts(&metad(0), &[storaged(1)]).unwrap();
    cluster.settle();

    assert_eq!(cluster.list_hosts(&metad(0), HostKind::Alloc).unwrap().len(), 1);
    assert_eq!(cluster.get_parts_alloc(&metad(0), 1).unwrap()[&movement.part], [storaged(1)]);
    cluster.destroy_volume(&volume_of(&storaged(1)));
    let lost = Trap::PartitionLost(1, movement.part);
    assert_eq!(cluster.traps(), [Trap::LandedOnUnregisteredHost(movement), lost]);
}

fn drained_a_moment_ago() -> Cluster {
    let mut cluster = Cluster::with_space(0, 3, 4, 3);
    cluster.join(3..4);
    cluster.submit(ZoneBalance, &[0]);
    cluster.pass_millis(400);
    assert_eq!(cluster.job(2).status, Finished);
    cluster
}

#[test]
fn a_partition_sent_straight_back_loses_its_new_copy() {
    let mut cluster = drained_a_moment_ago();
    cluster.submit(ZoneBalance, &[]);
    cluster.pass_millis(400);
    assert_eq!((cluster.job(3).status, cluster.fewest_live_copies()), (Failed, 2));
    assert!(matches!(cluster.traps()[0], Trap::MovedStraightBack(_)));
}

#[test]
fn a_partition_may_go_back_after_two_heartbeats() {
    let mut cluster = drained_a_moment_ago();
    cluster.pass_millis(2000);
    assert_eq!((cluster.run(ZoneBalance, &[]), cluster.traps()), (Finished, vec![]));
}

#[test]
fn a_dropped_host_does_not_learn_that_its_partitions_left() {
    let mut cluster = drained_a_moment_ago();
    cluster.drop_hosts(&metad(0), &[storaged(0)]).unwrap();
    cluster.settle();
    cluster.add_hosts(&metad(0), &[storaged(0)]).unwrap();
    assert_eq!(cluster.run(ZoneBalance, &[]), Failed);
    assert!(matches!(cluster.traps()[0], Trap::MovedStraightBack(_)));
}

#[test]
fn stopping_type_6_before_its_plan_crashes_metad() {
    let mut cluster = Cluster::with_space(0, 3, 4, 3);
    let job = cluster.submit(DataBalance, &[]);
    cluster.pass_millis(30);
    assert_eq!(cluster.stop_job(job), Err(CallError::NoReply));
    assert!(!cluster.is_running(&metad(0)));
    assert_eq!(cluster.traps(), [Trap::StoppedTooEarly(1, job)]);
}

#[test]
fn a_dead_host_drains_only_once_it_is_offline() {
    let mut cluster = Cluster::with_space(0, 4, 4, 3);
    cluster.stop(&storaged(3));
    assert_eq!(cluster.run(ZoneBalance, &[3]), Failed);
    assert_eq!(cluster.recover_jobs(&metad(0), 1, &[]), Ok(1));
    cluster.settle();
    assert_eq!((cluster.job(2).status, cluster.fewest_live_copies()), (Finished, 3));
}

#[test]
fn the_only_copy_cannot_leave_a_dead_host() {
    let mut cluster = Cluster::with_space(0, 2, 4, 1);
    cluster.stop(&storaged(1));
    cluster.settle();
    assert_eq!((cluster.run(ZoneBalance, &[1]), cluster.load(1)), (Failed, 2));
}

#[test]
fn without_a_quorum_moves_fail_or_hang_until_it_returns() {
    let mut cluster = Cluster::with_space(0, 3, 10, 3);
    cluster.join(3..4);
    (0..2).for_each(|n| cluster.stop(&storaged(n)));
    cluster.settle();
    assert_eq!((cluster.run(ZoneBalance, &[0]), cluster.load(3)), (Running, 0));
    let hung = results(&cluster, 2, TaskResult::InProgress);
    cluster.start_storaged(1);
    cluster.settle();
    assert_eq!((cluster.job(2).status, cluster.load(3)), (Failed, hung));
}

#[test]
fn a_partition_that_leaves_all_its_hosts_moves_one_copy_at_a_time() {
    let mut cluster = Cluster::with_space(0, 3, 1, 3);
    cluster.join(3..6);
    assert_eq!(cluster.run(ZoneBalance, &[0, 1, 2]), Finished);
    let tasks = &cluster.job(2).tasks;
    assert_eq!(tasks.len(), 3);
    assert!(tasks.windows(2).all(|pair| pair[0].stopped <= pair[1].started));
}

#[test]
fn injected_failures_hit_only_as_many_moves_as_asked() {
    let mut cluster = Cluster::with_space(0, 3, 8, 3);
    cluster.join(3..4);
    cluster.fail_moves(1, 2);
    assert_eq!(cluster.run(ZoneBalance, &[]), Failed);
    assert_eq!((results(&cluster, 2, TaskResult::Failed), cluster.load(3)), (2, 4));
}

#[test]
fn dropping_a_space_ends_its_moves() {
    let mut cluster = Cluster::with_space(0, 4, 4, 3);
    cluster.submit(ZoneBalance, &[3]);
    cluster.pass_planning();
    assert_eq!(cluster.pending_moves().len(), 3);
    cluster.drop_space(&metad(0), "demo").unwrap();
    assert_eq!((cluster.pending_moves().len(), cluster.jobs().count()), (0, 0));
}
