//! Pods that could not come back after a restart.

use std::sync::Arc;

use nebula_crds::Component::{self, Graphd, Metad, Storaged};
use nebula_operator::{
    facts::{Need, Node, PodState},
    names::label,
    plan::Severity::Degraded,
};
use serde_json::{Value, json};

use crate::cluster::Cluster;

/// Nodes 0 to 3, of which those in `pool` have its label. Each volume is tied to its pod's node.
fn on_local_volumes(pool: &[u32]) -> Cluster {
    let mut cluster = Cluster::running(json!({}), 3);
    let node = |index: u32| {
        let name = format!("node-{index}");
        let pool = if pool.contains(&index) { "new" } else { "old" };
        let labels = [(label::HOSTNAME.into(), name.clone()), ("pool".into(), pool.into())].into();
        (name.clone(), Node { name, labels, ..Node::default() })
    };
    cluster.seen.nodes = Some(Arc::new((0..4).map(node).collect()));
    for (component, ordinal) in
        [Metad, Storaged].into_iter().flat_map(|it| (0..3).map(move |o| (it, o)))
    {
        let rule = json!({ "key": label::HOSTNAME, "operator": "In", "values": [format!("node-{ordinal}")] });
        let reach = serde_json::from_value(
            json!({ "nodeSelectorTerms": [{ "matchExpressions": [rule] }] }),
        );
        let volume = cluster.data_claim(component, ordinal).volume.clone().unwrap();
        cluster.seen.extra.volumes.insert(volume, Some(reach.unwrap()));
    }
    cluster
}

fn change(cluster: &mut Cluster, component: Component, settings: Value) {
    cluster.edit(json!({ component.name(): settings }));
    cluster.write_template(component);
}

fn to_the_pool() -> Value {
    json!({ "nodeSelector": { "pool": "new" } })
}

fn more_memory() -> Value {
    json!({ "resources": { "limits": { "memory": "8Gi" } } })
}

#[test]
fn a_pod_whose_volume_cannot_follow_is_kept_whatever_else_asks_for_its_restart() {
    let causes: [fn(&mut Cluster, Component); 4] = [
        |_, _| (),
        |cluster, component| change(cluster, component, more_memory()),
        |cluster, component| cluster.pod(component, 2).restart_requested = true,
        |cluster, component| cluster.pod(component, 2).state = PodState::Starting,
    ];
    for (component, cause) in
        [Metad, Storaged].into_iter().flat_map(|it| causes.map(|cause| (it, cause)))
    {
        let mut cluster = on_local_volumes(&[3]);
        change(&mut cluster, component, to_the_pool());
        cause(&mut cluster, component);
        assert_eq!(cluster.stops(), [""; 0]);
        cluster.assert_says(Degraded, "VolumeCannotMove", &[&format!("n-{component}-2")]);
    }
}

#[test]
fn a_pod_that_cannot_move_holds_up_only_a_change_of_version() {
    let stuck = || {
        let mut cluster = on_local_volumes(&[0, 1]);
        change(&mut cluster, Storaged, to_the_pool());
        cluster
    };
    for (component, stops) in [(Graphd, "graphd-2"), (Storaged, "storaged-1")] {
        let mut cluster = stuck();
        change(&mut cluster, component, more_memory());
        assert_eq!(cluster.stops(), [stops]);
    }

    let mut cluster = stuck();
    for component in [Storaged, Graphd] {
        change(&mut cluster, component, json!({ "version": "v3.8.1" }));
    }
    (0..2).for_each(|ordinal| cluster.change_pod(Storaged, ordinal, json!({})));
    assert_eq!(cluster.stops(), [""; 0]);
}

#[test]
fn an_idle_pod_is_replaced_only_on_live_facts() {
    let mut cluster = Cluster::running(json!({}), 3);
    change(&mut cluster, Storaged, more_memory());
    let pod = cluster.pod(Storaged, 0);
    (pod.ready, pod.state) = (false, PodState::Crashing("ran out of memory".into()));
    assert_eq!(cluster.stops(), ["storaged-0"]);
    assert!(cluster.plan().needs.contains(&Need::Live));

    cluster.data_claim(Storaged, 0).terminating = true;
    assert_eq!(cluster.stops(), [""; 0]);
}

#[test]
fn no_eviction_is_tried_while_the_budget_guards_a_deleted_claim() {
    let mut cluster = Cluster::running(json!({}), 3);
    change(&mut cluster, Storaged, more_memory());
    cluster.data_claim(Storaged, 0).terminating = true;
    assert_eq!(cluster.stops(), [""; 0]);
    cluster.assert_says(Degraded, "ClaimsTerminating", &["n-storaged-0"]);

    change(&mut cluster, Graphd, more_memory());
    assert_eq!(cluster.stops(), ["graphd-2"]);
}
