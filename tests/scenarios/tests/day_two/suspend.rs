//! Suspending and resuming.

use anyhow::{Context, Result, ensure};
use nebula_crds::Component::{self, Storaged};
use nebula_scenarios::{Cluster, Manifest, MetaWrite, Stage, ZONES};
use serde_json::json;

use crate::{
    play,
    setup::{small, with_data},
    user::User,
};

#[tokio::test]
async fn a_suspend_never_loses_data() -> Result<()> {
    let stage = Stage::with_room(6).await?;
    play!(
        data_and_zones_are_kept_and_a_new_size_waits_for_the_resume(&stage),
        a_cluster_without_volumes_is_not_suspended(&stage),
    )
}

async fn suspend(cluster: &Cluster) -> Result<()> {
    cluster.edit(json!({ "suspend": true })).await?;
    cluster.wait_reason("Suspended", &[]).await?;
    for component in Component::ALL {
        ensure!(cluster.pods(component).await?.is_empty(), "{component} still has pods");
    }
    Ok(())
}

async fn data_and_zones_are_kept_and_a_new_size_waits_for_the_resume(stage: &Stage) -> Result<()> {
    let cluster = with_data(stage, &Manifest::with_hosts(5).zones(&ZONES)).await?;
    let mut zones = cluster.zone_map(Storaged).await?.context("no zone map")?;
    let (claims, earlier) = (cluster.claim_uids().await?, cluster.meta_writes().len());
    ensure!(cluster.copies_on(4) > 0);

    suspend(&cluster).await?;
    cluster.scale(6).await?;
    cluster.let_operator_look().await?;
    ensure!(cluster.pod_uids().await?.is_empty() && cluster.claim_uids().await? == claims);
    cluster.edit(json!({ "suspend": false })).await?;
    cluster.settle_on(6).await?;
    zones.insert(5, "c".into());
    ensure!(cluster.zone_map(Storaged).await?.as_ref() == Some(&zones), "not {zones:?}");
    cluster.ensure_claims_kept(&claims).await?;

    suspend(&cluster).await?;
    cluster.scale(3).await?;
    cluster.let_operator_look().await?;
    cluster.ensure_claims_kept(&claims).await?;
    cluster.edit(json!({ "suspend": false })).await?;
    cluster.settle_on(3).await?;
    zones.retain(|ordinal, _| *ordinal < 3);
    ensure!(cluster.zone_map(Storaged).await?.as_ref() == Some(&zones), "not {zones:?}");

    let writes = cluster.meta_writes().split_off(earlier);
    let count = |kind| writes.iter().filter(|write| **write == kind).count();
    let drained = writes.iter().any(|write| matches!(write, MetaWrite::MoveData(_)));
    ensure!(drained && count(MetaWrite::Add) == 1 && count(MetaWrite::Drop) == 3, "{writes:?}");
    Ok(())
}

async fn a_cluster_without_volumes_is_not_suspended(stage: &Stage) -> Result<()> {
    let manifest = small("bare", 1).spec(json!({ "storaged": { "dataVolumeClaims": null } }));
    let cluster = stage.ready(&manifest).await?;
    let pods = cluster.pod_uids().await?;
    cluster.edit(json!({ "suspend": true })).await?;
    cluster.wait_reason("SuspendWouldLoseData", &["storaged"]).await?;
    cluster.let_operator_look().await?;
    cluster.ensure_replaced(&pods, &[]).await
}
