//! The real scheduler and controllers, over simulated nodes and volumes.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::Api;
use kube::api::{DeleteParams, ListParams};
use nebula_local_cluster::{LocalCluster, NodeSpec, wait_for};

use crate::workloads::{self, NAMESPACE, PATIENCE, pods, state};

#[tokio::test]
async fn pods_beyond_the_nodes_capacity_stay_pending() -> Result<()> {
    let cluster = workloads::start().await?;
    cluster.add_node(NodeSpec::new("a").cpu(2)).await?;
    cluster.add_node(NodeSpec::new("b").cpu(2)).await?;
    cluster.add_node(NodeSpec::new("tainted").taint("reserved", "yes", "NoSchedule")).await?;
    cluster.add_node(NodeSpec::new("cordoned").cpu(1)).await?;
    cluster.cordon("cordoned").await?;
    workloads::create_config(&cluster).await?;

    workloads::create_set(&cluster, "storaged", 7).await?;
    expect(&cluster, Census { running: 4, unschedulable: 3, others: 0, volumes: 4 }).await?;

    cluster.uncordon("cordoned").await?;
    expect(&cluster, Census { running: 5, unschedulable: 2, others: 0, volumes: 5 }).await?;

    cluster.remove_node("a").await?;
    expect(&cluster, Census { running: 3, unschedulable: 4, others: 0, volumes: 5 }).await?;

    workloads::scale(&cluster, "storaged", 0).await?;
    expect(&cluster, Census { running: 0, unschedulable: 0, others: 0, volumes: 5 }).await?;

    let claims = Api::<PersistentVolumeClaim>::namespaced(cluster.client(), NAMESPACE);
    claims.delete_collection(&DeleteParams::default(), &ListParams::default()).await?;
    expect(&cluster, Census { running: 0, unschedulable: 0, others: 0, volumes: 0 }).await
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
