//! The real scheduler and controllers, over simulated nodes and volumes.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::Api;
use kube::api::{DeleteParams, ListParams, PostParams};
use nebula_local_cluster::{LocalCluster, NodeSpec, ZONAL_STORAGE_CLASS, wait_for};
use serde_json::{from_value, json};

use crate::workloads::{self, NAMESPACE, PATIENCE, pod_in_state, pods, state};

#[tokio::test]
async fn pods_beyond_the_nodes_capacity_stay_pending() -> Result<()> {
    let cluster = workloads::start().await?;
    cluster.add_node(NodeSpec::new("a").cpu(2)).await?;
    cluster.add_node(NodeSpec::new("b").cpu(2)).await?;
    cluster.add_node(NodeSpec::new("tainted").taint("reserved", "yes", "NoSchedule")).await?;
    cluster.add_node(NodeSpec::new("draining")).await?;
    cluster.add_taint("draining", "leaving", "soon", "NoSchedule").await?;
    cluster.add_node(NodeSpec::new("cordoned").cpu(1)).await?;
    cluster.cordon("cordoned").await?;
    workloads::create_config(&cluster).await?;

    workloads::create_set(&cluster, "storaged", 7).await?;
    expect(&cluster, Census { running: 4, unschedulable: 3, others: 0, volumes: 4 }).await?;

    cluster.uncordon("cordoned").await?;
    expect(&cluster, Census { running: 5, unschedulable: 2, others: 0, volumes: 5 }).await?;

    cluster.remove_node("a").await?;
    expect(&cluster, Census { running: 3, unschedulable: 4, others: 0, volumes: 5 }).await?;

    let late = json!({ "nodeName": "a", "containers": [{ "name": "late", "image": "late" }] });
    workloads::create_pod(&cluster, json!({ "name": "late" }), late).await?;
    workloads::scale(&cluster, "storaged", 0).await?;
    wait_for("the pods to go", PATIENCE, || async {
        ensure!(pods(&cluster).list(&ListParams::default()).await?.items.is_empty());
        Ok(())
    })
    .await?;
    // A pod that was Pending may get a volume too, in the room that the first to go leave.
    let volumes = Api::<PersistentVolume>::all(cluster.client()).list(&Default::default()).await?;
    ensure!(volumes.items.len() >= 5, "volumes went with their pods");

    let claims = Api::<PersistentVolumeClaim>::namespaced(cluster.client(), NAMESPACE);
    claims.delete_collection(&DeleteParams::default(), &ListParams::default()).await?;
    expect(&cluster, Census { running: 0, unschedulable: 0, others: 0, volumes: 0 }).await
}

#[tokio::test]
async fn a_zonal_volume_follows_its_pod_within_the_zone_only() -> Result<()> {
    let cluster = workloads::start().await?;
    cluster.add_node(NodeSpec::new("a1").zone("a")).await?;
    workloads::create_config(&cluster).await?;
    let claim: PersistentVolumeClaim = from_value(json!({
        "metadata": { "name": "data-storaged-0" },
        "spec": {
            "storageClassName": ZONAL_STORAGE_CLASS,
            "accessModes": ["ReadWriteOnce"],
            "resources": { "requests": { "storage": "1Gi" } },
        },
    }))?;
    Api::namespaced(cluster.client(), NAMESPACE).create(&PostParams::default(), &claim).await?;
    workloads::create_set(&cluster, "storaged", 1).await?;
    pod_in_state(&cluster, "storaged-0", "Running").await?;

    cluster.add_node(NodeSpec::new("b1").zone("b")).await?;
    cluster.remove_node("a1").await?;
    pod_in_state(&cluster, "storaged-0", "Unschedulable").await?;
    cluster.add_node(NodeSpec::new("a2").zone("a").taint("new", "", "NoSchedule")).await?;
    cluster.remove_taint("a2", "new").await?;

    let pod = pod_in_state(&cluster, "storaged-0", "Running").await?;
    assert_eq!(pod.spec.and_then(|spec| spec.node_name).as_deref(), Some("a2"));
    Ok(())
}

#[derive(Debug, PartialEq)]
struct Census {
    running: usize,
    unschedulable: usize,
    others: usize,
    volumes: usize,
}

async fn expect(cluster: &LocalCluster, wanted: Census) -> Result<()> {
    wait_for(&format!("{wanted:?}"), PATIENCE, || async {
        let all = ListParams::default();
        let pods = pods(cluster).list(&all).await?.items;
        let count = |wanted| pods.iter().filter(|pod| state(pod) == wanted).count();
        let (running, unschedulable) = (count("Running"), count("Unschedulable"));
        let volumes = Api::<PersistentVolume>::all(cluster.client()).list(&all).await?.items.len();
        let others = pods.len() - running - unschedulable;
        let seen = Census { running, unschedulable, others, volumes };
        ensure!(seen == wanted, "{seen:?}");
        Ok(())
    })
    .await
}
