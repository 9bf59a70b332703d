//! Members that look healthy before they have caught up, and what stopping others then costs.

use nebula_stand_in::{RaftStatus::*, *};

use crate::cluster::{Cluster, metad, storaged, volume_of};

/// The member's status and how far it trails the leader: now, and after each pause.
fn trail(cluster: &mut Cluster, member: &Addr, pauses: [u64; 2]) -> [(RaftStatus, i64); 3] {
    [0, pauses[0], pauses[1]].map(|pause| {
        cluster.pass_millis(pause);
        let (leader, id) = match cluster.space(1) {
            Some(space) => (space.partitions[0].leader.clone().unwrap(), 1),
            None => (cluster.leader(), 0),
        };
        let [ahead, own] =
            [&leader, member].map(|m| cluster.get_state(m, id, id).unwrap().unwrap());
        assert_eq!((ahead.role, own.role), (RaftRole::Leader, RaftRole::Follower));
        assert_eq!(ahead.term, own.term);
        (own.status, (ahead.committed_log_id - own.committed_log_id).min(2))
    })
}

const CATCHING_UP: [(RaftStatus, i64); 3] = [(Running, 2), (WaitingSnapshot, 2), (Running, 1)];

fn caught_up(cluster: &Cluster) -> usize {
    cluster.caught_up_members(&cluster.partitions()[0]).count()
}

#[test]
fn a_storaged_is_online_before_it_has_caught_up() {
    for (wiped, pauses) in [(false, [499, 1]), (true, [999, 1])] {
        let mut cluster = Cluster::with_space(0, 3, 1, 3);
        cluster.stop(&storaged(0));
        if wiped {
            cluster.destroy_volume(&volume_of(&storaged(0)));
        }
        cluster.settle();
        assert_eq!(cluster.get_state(&storaged(0), 1, 1), Err(CallError::Unreachable));
        cluster.start_storaged(0);
        assert!(cluster.is_online(&storaged(0)) && cluster.is_serving_http(&storaged(0)));
        assert_eq!(caught_up(&cluster), 2);
        assert_eq!(trail(&mut cluster, &storaged(0), pauses), CATCHING_UP);
        assert_eq!(caught_up(&cluster), 3);
        assert_eq!(cluster.get_state(&storaged(0), 1, 2), Ok(None));
    }
}

#[test]
fn a_metad_serves_before_it_has_caught_up() {
    for (wiped, pauses) in [(false, [499, 1]), (true, [999, 1])] {
        let mut cluster = Cluster::new(0, 3);
        cluster.stop(&metad(0));
        if wiped {
            cluster.destroy_volume(&volume_of(&metad(0)));
        }
        cluster.settle();
        cluster.start_metad(0);
        assert_eq!((cluster.is_serving(&metad(0)), cluster.caught_up_metads().count()), (true, 2));
        assert_eq!(trail(&mut cluster, &metad(0), pauses), CATCHING_UP);
        assert_eq!(cluster.caught_up_metads().count(), 3);
    }
}

#[test]
fn no_one_catches_up_without_a_leader() {
    let mut cluster = Cluster::with_space(0, 3, 1, 3);
    (0..3).for_each(|n| cluster.stop(&storaged(n)));
    cluster.start_storaged(0);
    cluster.settle();
    assert_eq!(caught_up(&cluster), 0);
    cluster.start_storaged(1);
    cluster.settle();
    assert_eq!(caught_up(&cluster), 2);
}

#[test]
fn the_log_tells_which_stop_took_a_partitions_majority() {
    let mut cluster = Cluster::with_space(0, 3, 1, 3);
    let leader = cluster.partitions()[0].leader.clone().unwrap();
    let first = (0..3).find(|n| storaged(*n) == leader).unwrap();
    cluster.stop(&leader);
    cluster.stop(&leader);
    cluster.start_storaged(first);
    (1..3).for_each(|n| cluster.stop(&storaged((first + n) % 3)));
    let costs: Vec<_> =
        cluster.stops().iter().map(|s| (s.led_partitions, s.broke_partitions.clone())).collect();
    assert_eq!(costs, [(1, vec![]), (0, vec![(1, 1)]), (0, vec![])]);
    assert_eq!((&cluster.stops()[0].addr, cluster.stops()[0].at), (&leader, cluster.now()));
}

#[test]
fn the_log_tells_which_stop_took_metads_majority() {
    let mut cluster = Cluster::new(0, 3);
    let leader = cluster.leader();
    let follower = (0..3).find(|n| metad(*n) != leader).unwrap();
    cluster.stop(&metad(follower));
    cluster.start_metad(follower);
    cluster.stop(&leader);
    let costs: Vec<_> =
        cluster.stops().iter().map(|stop| (stop.was_meta_leader, stop.broke_majority())).collect();
    assert_eq!(costs, [(false, false), (true, true)]);
}
