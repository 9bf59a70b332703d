//! Adoption from the real official operator, and the way back. See docs/switching.md.

#[path = "../compatibility/adoption.rs"]
mod adoption;
mod original;
#[path = "../compatibility/predecessor.rs"]
mod predecessor;
#[path = "../compatibility/shape.rs"]
mod shape;

use adoption::{claim_uids, consent, delete_pod, ensure_replaced, pod_uids, weightless};
use anyhow::{Result, ensure};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::ResourceExt;
use nebula_local_cluster::wait_for;
use nebula_operator::names::annotation;
use nebula_scenarios::patience;
use original::Original;
use predecessor::{Predecessor, fill};
use serde_json::json;

#[tokio::test]
async fn settled_clusters_are_adopted_once_annotated() -> Result<()> {
    let mut stage = Original::stage().await?;
    let original = Original::start(&stage)?;
    adoption::of_settled_clusters(&mut stage, original).await
}

#[tokio::test]
async fn clusters_in_mid_scale_and_mid_roll_are_adopted_with_adopt_all() -> Result<()> {
    let mut stage = Original::stage().await?;
    let original = Original::start(&stage)?;
    adoption::of_busy_clusters(&mut stage, original).await
}

#[tokio::test]
async fn the_way_back_restarts_only_pods_on_our_template() -> Result<()> {
    let mut stage = Original::stage().await?;
    stage.add_room(3).await?;
    let mut original = Original::start(&stage)?;
    let manifest = weightless("nebula").spec(json!({
        "exporter": { "image": "vesoft/nebula-stats-exporter", "replicas": 1 },
        "console": { "version": "v3.8.0" },
        "logRotate": {},
    }));
    let cluster = original.create(&stage, manifest).await?;
    fill(&cluster, 3).await?;
    let add_ons = || async {
        let exporter = cluster.api::<Deployment>().get("nebula-exporter").await?;
        anyhow::Ok((exporter.spec, cluster.api::<Pod>().get("nebula-console").await?.uid()))
    };
    let before = wait_for("the exporter and the console", patience(), add_ons).await?;
    original.leave(&stage).await?;
    stage.start_operator(&[])?;
    consent(&cluster).await?;
    ensure!(add_ons().await? == before, "adoption restarted the exporter or the console");
    delete_pod(&cluster, "nebula-storaged-2").await?;
    cluster.settle_on(3).await?;
    let (pods, claims) = (pod_uids(&cluster).await?, claim_uids(&cluster).await?);

    stage.operator = None;
    let budgets = cluster.api::<PodDisruptionBudget>();
    budgets.delete_collection(&Default::default(), &Default::default()).await?;
    Original::restore_crd(&stage).await?;
    let _original = Original::start(&stage)?;
    wait_for("the official template", patience(), || async {
        let pod = cluster.api::<Pod>().get("nebula-storaged-2").await?;
        ensure!(pod.annotations().contains_key(annotation::OFFICIAL_CONFIG_HASH), "it is on ours");
        Ok(())
    })
    .await?;
    Original::wait_running(&cluster).await?;

    ensure_replaced(&cluster, &pods, &["nebula-storaged-2"]).await?;
    ensure!(claim_uids(&cluster).await? == claims, "a claim changed");
    cluster.model(|model| {
        let copies: Vec<_> = model
            .spaces()
            .flat_map(|space| &space.partitions)
            .map(|p| model.live_copies(p))
            .collect();
        ensure!(copies == [3; 3], "the partitions have {copies:?} copies");
        Ok(())
    })
}
