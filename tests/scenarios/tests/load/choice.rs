//! The choice of nodes, with no cluster.

use std::time::Instant;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use nebula_crds::Component::{Graphd, Storaged};
use nebula_operator::{
    facts::{Amounts, Node, Nodes},
    load::{NoCandidate, Recent, Usage, candidates, rank},
    names::label,
};
use serde_json::{Value, json};

/// `node-<n>` in zone `<n % 3>`, with that percentage of its CPU in use.
fn nodes(percentages: impl IntoIterator<Item = u64>) -> (Nodes, Usage) {
    let each = percentages.into_iter().enumerate().map(|(index, percent)| {
        let name = format!("node-{index}");
        let labels = [(label::HOSTNAME, name.clone()), (label::ZONE, (index % 3).to_string())];
        let node = Node {
            name: name.clone(),
            labels: labels.map(|(key, value)| (key.into(), value)).into(),
            allocatable: Amounts { millicores: 1000, bytes: 1000 },
            ..Node::default()
        };
        ((name.clone(), node), (name, Amounts { millicores: percent * 10, bytes: 0 }))
    });
    each.unzip()
}

fn pod(affinity: Value) -> Pod {
    let labels = json!({ label::CLUSTER: "nebula", label::COMPONENT: "storaged" });
    let spec = json!({ "containers": [], "affinity": affinity });
    serde_json::from_value(json!({ "metadata": { "labels": labels }, "spec": spec })).unwrap()
}

fn preferring(kind: &str, term: Value) -> Pod {
    pod(json!({ kind: { "preferredDuringSchedulingIgnoredDuringExecution": [term] } }))
}

#[test]
fn recent_pods_count_with_their_requests() {
    let (nodes, usage) = nodes([5, 50]);
    let first = |millicores| {
        let requests = Amounts { millicores, bytes: 0 };
        let recent =
            Recent { node: "node-0".into(), component: Graphd, requests, since: Timestamp::now() };
        let all: Vec<_> = nodes.values().collect();
        rank(&all, Storaged, &usage, [&recent].into_iter()).unwrap().first().to_owned()
    };
    assert_eq!([first(400), first(500)], ["node-0", "node-1"]);
}

#[test]
fn a_node_that_is_over_its_allocatable_can_still_be_the_idlest() {
    let (nodes, usage) = nodes([130, 110]);
    let all: Vec<_> = nodes.values().collect();
    assert_eq!(rank(&all, Storaged, &usage, [].into_iter()).unwrap().first(), "node-1");
}

#[test]
fn a_zone_without_a_peer_comes_before_an_idle_node() {
    let (nodes, _) = nodes([5, 90, 90, 5]);
    let found = candidates(&pod(json!({})), &[], &[&nodes["node-0"]], &nodes).unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|node| &node.name)), ["node-1", "node-2"]);
}

#[test]
fn nothing_is_preferred_where_it_could_outvote_the_user() {
    let (nodes, _) = nodes([5, 90]);
    let refusal = |pod| candidates(&pod, &[], &[&nodes["node-1"]], &nodes).err();
    let about = |labels: Value| {
        let term =
            json!({ "topologyKey": label::HOSTNAME, "labelSelector": { "matchLabels": labels } });
        json!({ "weight": 1, "podAffinityTerm": term })
    };
    let peers = json!({ label::CLUSTER: "nebula", label::COMPONENT: "storaged" });
    assert_eq!(refusal(preferring("podAntiAffinity", about(peers.clone()))), None);
    for (kind, labels) in [
        ("podAffinity", peers),
        ("podAntiAffinity", json!({ "app": "kafka" })),
        ("podAntiAffinity", json!({ label::CLUSTER: "nebula" })),
    ] {
        assert_eq!(refusal(preferring(kind, about(labels))), Some(NoCandidate::AffinityToOthers));
    }
    let taken = json!({ "key": label::HOSTNAME, "operator": "In", "values": ["node-1"] });
    let term = json!({ "weight": 1, "preference": { "matchExpressions": [taken] } });
    assert_eq!(refusal(preferring("nodeAffinity", term)), Some(NoCandidate::RulesDisagree));
}

#[test]
fn five_thousand_nodes_give_a_small_affinity_and_a_short_event() {
    let (nodes, usage) = nodes((0..5000).map(|index| (index * 37 + 11) % 100));
    let peers: Vec<_> = nodes.values().take(300).collect();
    let started = Instant::now();
    let found = candidates(&pod(json!({})), &[], &peers, &nodes).unwrap();
    let preference = rank(&found, Storaged, &usage, [].into_iter()).unwrap();
    let (terms, event) = (json!(Vec::from_iter(preference.terms())), preference.to_string());
    println!("one choice among 5,000 nodes took {:?}", started.elapsed());
    let others = terms[1]["preference"]["matchExpressions"][0]["values"].as_array().unwrap();
    assert_eq!((others.len(), usage[preference.first()].millicores), (99, 0));
    assert!(others.iter().all(|name| usage[name.as_str().unwrap()].millicores < 100));
    assert!(event.len() < 400 && event.contains("and 95 more"), "{event}");
}
