//! Clusters and nodes for stories that share a stage.

use anyhow::Result;
use nebula_local_cluster::NodeSpec;
use nebula_scenarios::{Cluster, Manifest, Stage};
use serde_json::{Value, json};

/// A cluster that asks for no CPU, so that a neighbour never takes the room of a restarting pod.
pub(crate) fn small(name: &str, storaged: u32) -> Manifest {
    Manifest::with_hosts(storaged).named(name).spec(json!({ "storaged": { "resources": null } }))
}

/// Three metads, three storaged and two graphd.
pub(crate) fn highly_available(name: &str) -> Manifest {
    small(name, 3).three_metads().spec(json!({ "graphd": { "replicas": 2 } }))
}

/// A Ready cluster with one space of twelve partitions in three copies.
pub(crate) async fn with_data(stage: &Stage, manifest: &Manifest) -> Result<Cluster> {
    let cluster = stage.ready(manifest).await?;
    cluster.create_space("people", 12, 3).await?;
    cluster.wait_ready().await?;
    Ok(cluster)
}

/// A node that only pods selecting `pool` suit, with room for one that asks for a CPU.
pub(crate) fn pool_node(pool: &str, name: &str) -> NodeSpec {
    NodeSpec::new(name).zone(pool).cpu("1.5").label("pool", pool).taint("pool", pool, "NoSchedule")
}

/// Adds nodes of one story's own. Returns the settings that put a component there, one pod a node.
pub(crate) async fn add_pool(stage: &Stage, pool: &str, nodes: u32) -> Result<Value> {
    for index in 0..nodes {
        stage.local.add_node(pool_node(pool, &format!("{pool}-{index}"))).await?;
    }
    Ok(json!({
        "nodeSelector": { "pool": pool },
        "tolerations": [{ "key": "pool", "value": pool }],
        "resources": { "requests": { "cpu": "1" } },
    }))
}

/// A volume claim, of the default class if none is given.
pub(crate) fn claim(size: &str, class: Option<&str>) -> Value {
    let mut claim = json!({ "resources": { "requests": { "storage": size } } });
    if let Some(class) = class {
        claim["storageClassName"] = json!(class);
    }
    claim
}

/// The same settings for all three components.
pub(crate) fn everywhere(settings: Value) -> Value {
    json!({ "metad": settings, "storaged": settings, "graphd": settings })
}

/// A change that only a restart brings about.
pub(crate) fn restart_only_change() -> Value {
    json!({ "config": { "num_worker_threads": "7" } })
}

/// Failover that waits for no time to speak of, so that a wrong rebuild would show at once.
pub(crate) fn eager_failover() -> Value {
    json!({ "enableAutoFailover": true, "failoverPeriod": "1ms" })
}

/// A user's own disruption budget over a cluster's storaged.
pub(crate) fn own_budget(cluster: &Cluster, max_unavailable: u32) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": { "name": "own", "namespace": cluster.namespace },
        "spec": {
            "maxUnavailable": max_unavailable,
            "selector": { "matchLabels": {
                "app.kubernetes.io/cluster": cluster.name,
                "app.kubernetes.io/component": "storaged",
            } },
        },
    })
}
