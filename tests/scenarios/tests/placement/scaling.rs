//! Scaling storage out and in, past pods that never get a node.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, ResourceQuota};
use kube::ResourceExt;
use nebula_crds::Component::Storaged;
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Manifest, Stage, ZONES, patience};
use serde_json::json;

use crate::overshoot::{overshoot, with_two_spaces};

#[tokio::test]
async fn from_24_to_30_of_which_26_fit_then_24() -> Result<()> {
    overshoot(24, 30, 26, 24, &[]).await
}

#[tokio::test]
async fn from_24_to_30_of_which_26_fit_then_24_in_zones() -> Result<()> {
    overshoot(24, 30, 26, 24, &ZONES).await
}

#[tokio::test]
async fn to_300_of_which_40_fit_then_36() -> Result<()> {
    overshoot(3, 300, 40, 36, &[]).await
}

#[tokio::test]
async fn to_300_of_which_40_fit_then_36_in_zones() -> Result<()> {
    overshoot(3, 300, 40, 36, &ZONES).await
}

#[tokio::test]
async fn a_scale_in_ends_though_the_leaving_claims_are_missing() -> Result<()> {
    let stage = Stage::with_room(4).await?;
    let cluster = with_two_spaces(&stage, Manifest::with_hosts(4)).await?;
    cluster.scale(6).await?;
    cluster.wait_reason("NoRoom", &["nebula-storaged-[4-5]"]).await?;

    cluster.edit(json!({ "paused": true })).await?;
    cluster.wait_reason("Paused", &[]).await?;
    for claim in cluster.claims(Storaged).await?.split_off(&4).into_values().flatten() {
        cluster
            .api::<PersistentVolumeClaim>()
            .delete(&claim.name_any(), &Default::default())
            .await?;
    }
    cluster.edit(json!({ "paused": false, "storaged": { "replicas": 3 } })).await?;

    cluster.settle_on(3).await?;
    stage.ensure_clean_log()
}

#[tokio::test]
async fn a_scale_in_ends_though_a_quota_kept_leaving_pods_from_being_created() -> Result<()> {
    let stage = Stage::with_room(9).await?;
    let cluster = with_two_spaces(&stage, Manifest::with_hosts(3)).await?;
    let quota = json!({
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": { "name": "pods", "namespace": "default" },
        "spec": { "hard": { "pods": "6" } },
    });
    stage.apply(&quota).await?;
    wait_for("the quota to be in force", patience(), || async {
        ensure!(
            cluster
                .api::<ResourceQuota>()
                .get("pods")
                .await?
                .status
                .is_some_and(|status| status.used.is_some())
        );
        Ok(())
    })
    .await?;

    cluster.scale(7).await?;
    cluster.wait_reason("QuotaExceeded", &["exceeded quota", "nebula-storaged-"]).await?;
    cluster.wait_pods(4, 4).await?;
    cluster.scale(3).await?;

    cluster.settle_on(3).await
}
