//! Named stories, and the seeded ones. Every rule is checked throughout each.

mod accounts;
mod backups;
mod balance_jobs;
mod machinery;
mod members;
mod overlapping;
mod rare;
mod removing_hosts;
mod seeded;
mod traps;

use nebula_operator::plan::Action;
use nebula_simulation::{Cluster, Component::Storaged};

/// Asserts that the cluster is Ready with that many hosts, pods and claims, and all its data.
#[track_caller]
fn assert_whole(cluster: &Cluster, hosts: u32) {
    let (state, all) = (cluster.state(), (0..hosts).collect::<Vec<_>>());
    assert!(state.ready, "{:?}", cluster.status().findings);
    assert_eq!(state.hosts.keys().copied().collect::<Vec<_>>(), all, "hosts");
    assert!(state.pods[&Storaged].iter().eq(&all) && state.claims.iter().eq(&all), "{state:?}");
    assert!(cluster.nebula().hosts().all(|host| host.online));
    for space in cluster.nebula().spaces() {
        assert_eq!(state.copies[&space.name], vec![space.replica_factor; space.partitions.len()]);
    }
}

/// The message of a finding that must be there.
#[track_caller]
fn finding<'a>(cluster: &'a Cluster, reason: &str) -> &'a str {
    let finding = cluster.finding(reason);
    finding.unwrap_or_else(|| panic!("no {reason} in {:?}", cluster.status().findings))
}

/// Whether it takes away a host, a pod or a claim.
fn removes(action: &Action) -> bool {
    matches!(
        action,
        Action::DropHost { .. }
            | Action::ScaleWorkload { .. }
            | Action::DeletePod { .. }
            | Action::DeleteClaim { .. }
    )
}

fn moves_data(action: &Action) -> bool {
    matches!(action, Action::MoveData { .. } | Action::RecoverJob { .. })
}

fn pod_uids(cluster: &Cluster) -> Vec<String> {
    cluster.objects(Storaged).pods.values().map(|pod| pod.identity.uid.clone()).collect()
}
