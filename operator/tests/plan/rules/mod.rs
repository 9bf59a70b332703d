//! A table for each safety rule. Every row changes one thing in a cluster on which the action is
//! allowed, and says whether it still is. KeepData's rows are in `volumes`, `restarts` and `suspend`.

mod drain_first;
mod enough_hosts;
mod keep_majority;
mod only_ours;
mod register_running;
mod safe_jobs;
mod same_catalogue;

use std::time::Duration;

use nebula_crds::Component::Storaged;
use serde_json::json;

use crate::cluster::Cluster;

/// What differs, the change that makes it so, and the names of the actions that are then planned.
type Row = (&'static str, fn(&mut Cluster), &'static [&'static str]);

/// Looks only at the actions that `watched` names. Facts have stood still for a minute by then.
#[track_caller]
fn check(start: fn() -> Cluster, watched: &[&str], rows: &[Row]) {
    for (difference, change, expected) in rows {
        let mut cluster = start();
        change(&mut cluster);
        cluster.wait(Duration::from_mins(1));
        let mut planned = cluster.actions();
        planned.retain(|action| watched.contains(action));
        assert_eq!(planned, *expected, "{difference}: {:#?}", cluster.plan().reasons);
    }
}

/// Four storaged with three copies of each partition, of which the spec now wants three.
fn scaling_in() -> Cluster {
    let mut cluster = Cluster::running(json!({ "storaged": { "replicas": 4 } }), 3);
    cluster.edit(json!({ "storaged": { "replicas": 3 } }));
    cluster
}

/// The same, once the fourth is empty.
fn drained() -> Cluster {
    let mut cluster = scaling_in();
    for partition in &mut cluster.topology.spaces[0].partitions {
        (partition.hosts, partition.leader) = (vec![0, 1, 2], Some(0));
    }
    cluster.raft.remove(&(Storaged, 3));
    cluster
}
