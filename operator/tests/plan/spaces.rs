//! Declared spaces.

use std::{sync::Arc, time::Duration};

use nebula_crds::Component::Storaged;
use nebula_operator::plan::Severity::{Degraded, Progressing};
use serde_json::{Value, json};

use crate::cluster::Cluster;

fn declaring(space: Value) -> Cluster {
    let mut cluster = Cluster::running(json!({ "storaged": { "replicas": 4 } }), 3);
    cluster.edit(json!({ "spaces": [space] }));
    cluster
}

fn new_space() -> Cluster {
    declaring(json!({ "name": "new", "replicaFactor": 3, "vidType": "INT64" }))
}

#[test]
fn a_space_waits_for_hosts_that_come_or_go() {
    assert_eq!(new_space().actions(), ["CreateSpace"]);
    type Change = fn(&mut Cluster);
    for (change, words) in [
        ((|it| it.edit(json!({ "storaged": { "replicas": 3 } }))) as Change, "storaged-3 to leave"),
        (|it| it.data_claim(Storaged, 1).terminating = true, "storaged-1 to leave"),
        (|it| it.edit(json!({ "storaged": { "replicas": 5 } })), "storaged-4 to be up"),
        (|it| it.topology.hosts[2].online = false, "storaged-2 to be up"),
    ] {
        let mut cluster = new_space();
        change(&mut cluster);
        cluster.assert_says(Progressing, "CreatingSpaces", &["`new`", words]);
        assert!(!cluster.actions().contains(&"CreateSpace"), "{words}");
    }
}

#[test]
fn after_the_grace_period_it_goes_without_a_host_if_enough_are_left() {
    let mut cluster = new_space();
    cluster.topology.hosts[2].online = false;
    cluster.wait(Duration::from_mins(5));
    assert!(cluster.actions().contains(&"CreateSpace"));
    cluster.topology.hosts[1].online = false;
    cluster.wait(Duration::from_mins(5));
    cluster.assert_says(Degraded, "CreatingSpaces", &["3 hosts or zones, of which 2"]);
}

#[test]
fn a_new_space_is_awaited_until_clients_can_use_it() {
    let mut cluster = declaring(json!({ "name": "orders", "vidType": "FIXED_STRING(32)" }));
    assert_eq!(cluster.reasons(), [""; 0]);
    Arc::make_mut(&mut cluster.seen.status).ledger.new_spaces.insert("orders".into());
    assert_eq!(cluster.reasons(), ["CreatingSpaces"]);
    cluster.wait(Duration::from_secs(20));
    let leader = cluster.topology.spaces[0].partitions[0].leader.take();
    assert_eq!(cluster.reasons(), ["CreatingSpaces"]);
    cluster.topology.spaces[0].partitions[0].leader = leader;
    let plan = cluster.plan();
    assert!(plan.reasons.is_empty() && plan.ledger.new_spaces.is_empty(), "{plan:?}");
}

#[test]
fn a_difference_is_reported_and_never_fixed() {
    let space = json!({ "name": "orders", "partitions": 7, "replicaFactor": 1, "vidType": "INT" });
    let mut cluster = declaring(space);
    let words = ["partitions: 6, replicaFactor: 3, vidType: FIXED_STRING(32)"];
    cluster.assert_says(Degraded, "SpaceDiffers", &words);
    assert_eq!(cluster.actions(), [""; 0]);
}
