//! The shipped admission policies, on the real API server.

use anyhow::{Result, ensure};
use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use nebula_crds::NebulaCluster;
use nebula_scenarios::{Cluster, Manifest, Stage, merge};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    play,
    refusals::the_crd_refuses_at_apply,
    setup::{highly_available, small},
    user::{User, annotation, ensure_refused, until},
};

const POLICIES: &str = include_str!("../../../../config/admission-policy.yaml");

#[tokio::test]
async fn the_api_server_refuses_with_no_webhook() -> Result<()> {
    let mut stage = Stage::without_operator().await?;
    stage.add_room(3).await?;
    let older = small("older", 1).spec(json!({ "enablePVReclaim": true }));
    let older = stage.create(&marked(older, "ha-mode")).await?;
    let protected = stage.create(&marked(small("protected", 1), "delete-protection")).await?;
    for document in serde_yaml::Deserializer::from_str(POLICIES) {
        stage.apply(&Value::deserialize(document)?).await?;
    }
    until("the policies to be in force", || async {
        let (clusters, dry_run) = (older.api::<NebulaCluster>(), PatchParams::default().dry_run());
        let turn_on = Patch::Merge(annotation("ha-mode", Some("true")));
        let answer = clusters.patch("protected", &dry_run, &turn_on).await;
        ensure_refused(answer.map(drop).map_err(Into::into), &["ha-mode"])?;
        ensure_refused(delete(&protected, DeleteParams::default().dry_run()).await, &["protected"])
    })
    .await?;

    play!(the_crd_refuses_at_apply(&stage), ha_mode_keeps_the_least_sizes(&stage))?;
    stage.start_operator(&[])?;
    play!(
        a_cluster_that_predates_the_policy_is_still_served(&older),
        a_protected_cluster_cannot_be_deleted(&protected),
    )
}

fn marked(mut manifest: Manifest, key: &str) -> Manifest {
    merge(&mut manifest.0, &annotation(key, Some("true")));
    manifest
}

async fn delete(cluster: &Cluster, how: DeleteParams) -> Result<()> {
    cluster.api::<NebulaCluster>().delete(&cluster.name, &how).await?;
    Ok(())
}

async fn delete_and_wait(cluster: &Cluster) -> Result<()> {
    delete(cluster, DeleteParams::default()).await?;
    until("the finalizer to come off", || async {
        ensure!(cluster.api::<NebulaCluster>().get_opt(&cluster.name).await?.is_none());
        Ok(())
    })
    .await
}

async fn scale_graphd(cluster: &Cluster, replicas: u32, how: PatchParams) -> Result<()> {
    let patch = Patch::Merge(json!({ "spec": { "replicas": replicas } }));
    cluster.api::<NebulaCluster>().patch_scale(&cluster.name, &how, &patch).await?;
    Ok(())
}

async fn ha_mode_keeps_the_least_sizes(stage: &Stage) -> Result<()> {
    let sized = || highly_available("ha").spec(json!({ "paused": true }));
    for (component, count, least) in [("graphd", 1, 2), ("metad", 1, 3), ("storaged", 2, 3)] {
        let manifest = marked(sized().spec(json!({ component: { "replicas": count } })), "ha-mode");
        let remedy = format!("spec.{component}.replicas of {least} or more");
        ensure_refused(stage.apply(&manifest.0).await, &[&remedy])?;
    }

    let cluster = stage.create(&sized().spec(json!({ "graphd": { "replicas": 1 } }))).await?;
    ensure_refused(stage.apply(&marked(sized(), "ha-mode").0).await, &["scale it first"])?;
    stage.create(&sized()).await?;
    cluster.annotate("ha-mode", Some("true")).await?;
    ensure_refused(cluster.scale(2).await, &["spec.storaged.replicas of 3"])?;
    cluster.scale(4).await?;
    cluster.scale(3).await?;

    // This policy reads the annotation from a cache.
    until("the scale subresource to be guarded", || async {
        let answer = scale_graphd(&cluster, 1, PatchParams::default().dry_run()).await;
        ensure_refused(answer, &["spec.graphd.replicas of 2"])
    })
    .await?;
    scale_graphd(&cluster, 3, PatchParams::default()).await?;
    scale_graphd(&cluster, 2, PatchParams::default()).await?;
    let neighbour = stage.create(&sized().named("neighbour")).await?;
    scale_graphd(&neighbour, 1, PatchParams::default()).await?;

    cluster.annotate("ha-mode", None).await?;
    cluster.scale(2).await?;
    until("the guard to lift", || scale_graphd(&cluster, 1, PatchParams::default())).await
}

async fn a_cluster_that_predates_the_policy_is_still_served(cluster: &Cluster) -> Result<()> {
    cluster.wait_ready().await?;
    ensure!(!cluster.api::<NebulaCluster>().get(&cluster.name).await?.finalizers().is_empty());
    cluster.scale(2).await?;
    ensure_refused(cluster.scale(1).await, &["spec.storaged.replicas of 3"])?;
    delete_and_wait(cluster).await
}

async fn a_protected_cluster_cannot_be_deleted(cluster: &Cluster) -> Result<()> {
    cluster.wait_ready().await?;
    for how in [DeleteParams::background(), DeleteParams::foreground(), DeleteParams::orphan()] {
        let remedy = "-n default protected nebula-graph.io/delete-protection-";
        ensure_refused(delete(cluster, how).await, &[remedy])?;
    }
    cluster.annotate("delete-protection", None).await?;
    delete_and_wait(cluster).await
}
