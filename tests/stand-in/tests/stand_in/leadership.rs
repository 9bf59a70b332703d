//! Handing over the leadership of a partition.

use nebula_stand_in::*;

use crate::cluster::{Cluster, metad, storaged};

/// One partition on three hosts, with its leader and one follower.
fn partition(seed: u64) -> (Cluster, Addr, Addr) {
    let cluster = Cluster::with_space(seed, 3, 1, 3);
    let leader = cluster.partitions()[0].leader.clone().unwrap();
    let follower = (0..3).map(storaged).find(|host| *host != leader).unwrap();
    (cluster, leader, follower)
}

fn transfer_to_no_one(cluster: &mut Cluster, leader: &Addr) -> PendingTransfer {
    match cluster.trans_leader(leader, 1, 1, &storaged(9)) {
        Ok(Transfer::Waiting(pending)) => pending,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_handover_shows_on_the_admin_port_at_once_and_in_metad_a_heartbeat_later() {
    let (mut cluster, old, new) = partition(0);
    assert_eq!(cluster.trans_leader(&old, 1, 1, &new), Ok(Transfer::Done));
    assert_eq!(cluster.get_leader_parts(&old), Ok([].into()));
    assert_eq!(cluster.get_leader_parts(&new), Ok([(1, vec![1])].into()));
    let believed = |c: &Cluster| c.list_parts(&metad(0), 1, &[]).unwrap().remove(0).leader;
    assert_eq!(believed(&cluster), Some(old));
    cluster.pass_millis(1000);
    assert_eq!(believed(&cluster), Some(new));
}

#[test]
fn calls_that_change_nothing() {
    let (mut cluster, leader, follower) = partition(0);
    let mut ask = |host, space, part| cluster.trans_leader(host, space, part, &leader);
    assert_eq!(ask(&leader, 1, 1), Ok(Transfer::Done));
    assert_eq!(ask(&leader, 2, 1), Ok(Transfer::SpaceNotFound));
    assert_eq!(ask(&leader, 1, 2), Ok(Transfer::PartNotFound));
    assert_eq!(ask(&follower, 1, 1), Ok(Transfer::NotLeader(Some(leader.clone()))));
    assert_eq!(cluster.partitions()[0].leader, Some(leader));

    let mut lone = Cluster::with_space(0, 1, 1, 1);
    assert_eq!(lone.trans_leader(&storaged(0), 1, 1, &storaged(9)), Ok(Transfer::Done));
    assert_eq!(lone.partitions()[0].leader, Some(storaged(0)));
}

#[test]
fn a_bad_target_leaves_the_outcome_to_an_election() {
    let outcome = |seed| {
        let (mut cluster, leader, _) = partition(seed);
        let pending = transfer_to_no_one(&mut cluster, &leader);
        cluster.pass_millis(299);
        assert_eq!(cluster.partitions()[0].leader, None);
        cluster.pass_millis(1);
        cluster.poll_transfer(&pending).unwrap()
    };
    let outcomes: Vec<_> = (0..20).map(outcome).collect();
    assert!(outcomes.contains(&Transfer::Done) && outcomes.contains(&Transfer::Reelected));
}

#[test]
fn a_slow_election_exhausts_the_call() {
    let (mut cluster, leader, _) = partition(0);
    cluster.timing.part_election = cluster.timing.transfer_patience * 2;
    let pending = transfer_to_no_one(&mut cluster, &leader);
    cluster.pass_millis(2500);
    assert_eq!(cluster.poll_transfer(&pending), Ok(Transfer::NoSuccessor));
}
