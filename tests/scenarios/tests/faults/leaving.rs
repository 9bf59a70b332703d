//! The pod that leaves holds data, and does not run.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::PostParams;
use nebula_crds::Component::Storaged;
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Manifest, Stage, patience};
use serde_json::json;

use crate::scene::{Scene, stage};

#[tokio::test]
async fn a_leaving_pod_that_does_not_run_is_drained_from_its_peers_or_kept() -> Result<()> {
    let stage = stage().await?;
    play!(crashing(&stage), pending(&stage), missing(&stage), with_the_only_copy(&stage))
}

async fn drain_the_fourth(scene: &Scene<'_>) -> Result<()> {
    ensure!(scene.copies_on(3) > 0, "the leaving host holds nothing");
    scene.scale(3).await?;
    scene.settle_on(3).await
}

async fn crashing(stage: &Stage) -> Result<()> {
    let (scene, _) = Scene::with_people(stage, "crashing", Manifest::with_hosts(4)).await?;
    scene.start_crash_loop(Storaged, 3);
    scene.wait_degraded("PodsCrashing", &["nebula-storaged-3"]).await?;
    drain_the_fourth(&scene).await
}

async fn pending(stage: &Stage) -> Result<()> {
    let (scene, _) = Scene::with_people(stage, "pending", Manifest::with_hosts(4)).await?;
    scene.close_nodes().await?;
    scene.delete_pod(Storaged, 3).await?;
    wait_for("the pod to find no node", patience(), || async {
        let pod = scene.api::<Pod>().get("nebula-storaged-3").await?;
        let conditions = pod.status.and_then(|status| status.conditions).unwrap_or_default();
        ensure!(conditions.iter().any(|c| c.reason.as_deref() == Some("Unschedulable")));
        Ok(())
    })
    .await?;
    drain_the_fourth(&scene).await
}

async fn missing(stage: &Stage) -> Result<()> {
    let (scene, _) = Scene::with_people(stage, "missing", Manifest::with_hosts(4)).await?;
    let quota = json!({
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": { "name": "pods", "namespace": scene.namespace },
        "spec": { "hard": { "pods": "0" } },
    });
    stage.apply(&quota).await?;
    let trial: Pod = serde_json::from_value(json!({
        "metadata": { "name": "trial" },
        "spec": { "containers": [{ "name": "trial", "image": "trial" }] },
    }))?;
    wait_for("the quota to be in force", patience(), || async {
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        let refusal = scene.api::<Pod>().create(&dry_run, &trial).await.err();
        ensure!(format!("{refusal:?}").contains("exceeded quota"), "{refusal:?}");
        Ok(())
    })
    .await?;
    scene.delete_pod(Storaged, 3).await?;
    scene.wait_pods(3, 3).await?;
    drain_the_fourth(&scene).await
}

async fn with_the_only_copy(stage: &Stage) -> Result<()> {
    let scene = Scene::empty(stage, "only-copy", Manifest::with_hosts(4)).await?;
    scene.create_space("single", 12, 1).await?;
    let before = scene.footprint().await?;

    scene.start_crash_loop(Storaged, 3);
    scene.wait_degraded("PodsCrashing", &["nebula-storaged-3"]).await?;
    scene.scale(3).await?;
    scene.wait_degraded("DrainBlocked", &["`single`", "nebula-storaged-3"]).await?;
    scene.ensure_left_alone(&before).await?;

    scene.end_crash_loop(Storaged, 3);
    scene.settle_on(3).await
}
