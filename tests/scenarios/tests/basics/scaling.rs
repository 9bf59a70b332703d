//! Scaling storage out and in, past pods that never get a node.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, ResourceQuota};
use kube::ResourceExt;
use nebula_crds::Component::Storaged;
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Cluster, Manifest, MetaWrite, Stage, ZONES, is_up, patience};
use serde_json::json;

async fn with_two_spaces(stage: &Stage, manifest: Manifest) -> Result<Cluster> {
    let cluster = stage.ready(&manifest).await?;
    cluster.create_space("people", 24, 3).await?;
    cluster.create_space("orders", 10, 3).await?;
    Ok(cluster)
}

/// Raises storaged beyond the room that there is, then lowers it to less.
async fn overshoot(from: u32, wanted: u32, room: u32, then: u32, zones: &[&str]) -> Result<()> {
    let stage = Stage::with_room(room).await?;
    let cluster =
        with_two_spaces(&stage, Manifest::with_hosts(from).zones(zones).auto_balance()).await?;

    cluster.scale(wanted).await?;
    cluster.wait_pods(room as usize, wanted as usize).await?;
    let pods = cluster.pods(Storaged).await?;
    let pending: Vec<_> =
        pods.values().filter(|pod| !is_up(pod)).map(ResourceExt::name_any).collect();
    let named = pending.iter().take(6).map(String::as_str);
    cluster.wait_reason("NoRoom", &named.chain(["Insufficient cpu"]).collect::<Vec<_>>()).await?;
    let status = cluster.status().await?;
    ensure!(!status.is("Ready") && status.is("Progressing"), "{:#?}", status.conditions);

    cluster.scale(then).await?;
    cluster.settle_on(then).await?;
    stage.ensure_clean_log()
}

#[tokio::test]
async fn from_3_to_30_of_which_26_fit_then_24() -> Result<()> {
    overshoot(3, 30, 26, 24, &[]).await
}

#[tokio::test]
async fn from_3_to_30_of_which_26_fit_then_24_in_zones() -> Result<()> {
    overshoot(3, 30, 26, 24, &ZONES).await
}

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
    cluster.wait_reason("NoRoom", &["nebula-storaged-4", "nebula-storaged-5"]).await?;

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

async fn out_and_back(zones: &[&str]) -> Result<()> {
    let stage = Stage::with_room(6).await?;
    let cluster =
        with_two_spaces(&stage, Manifest::with_hosts(3).zones(zones).auto_balance()).await?;

    cluster.scale(6).await?;
    cluster.settle_on(6).await?;
    let copies: Vec<_> = (0..6).map(|ordinal| cluster.copies_on(ordinal)).collect();
    ensure!(copies == [17; 6], "the hosts hold {copies:?}");

    let before = cluster.meta_writes().len();
    cluster.scale(3).await?;
    cluster.settle_on(3).await?;
    let mut writes = cluster.meta_writes().split_off(before);
    writes.retain(|write| *write != MetaWrite::Stop);
    use MetaWrite::{Drop, MoveData, MoveLeaders};
    ensure!(
        matches!(writes[..], [MoveData(_), MoveData(_), Drop, Drop, Drop, MoveLeaders(_)]),
        "{writes:?}"
    );
    stage.ensure_clean_log()
}

#[tokio::test]
async fn data_spreads_from_3_to_6_and_comes_back() -> Result<()> {
    out_and_back(&[]).await
}

#[tokio::test]
async fn data_spreads_from_3_to_6_and_comes_back_in_zones() -> Result<()> {
    out_and_back(&ZONES).await
}

#[tokio::test]
async fn leaving_hosts_that_hold_nothing_cause_no_job() -> Result<()> {
    let stage = Stage::with_room(6).await?;
    let cluster = with_two_spaces(&stage, Manifest::with_hosts(3)).await?;
    cluster.scale(6).await?;
    cluster.settle_on(6).await?;
    cluster.scale(3).await?;
    cluster.settle_on(3).await?;

    assert_eq!(cluster.model(|model| model.jobs().count()), 0);
    Ok(())
}

#[tokio::test]
async fn from_6_to_5_with_a_space_that_would_make_metad_spin() -> Result<()> {
    let stage = Stage::with_room(6).await?;
    let cluster = stage.ready(&Manifest::with_hosts(6)).await?;
    cluster.create_space("small", 8, 3).await?;

    cluster.scale(5).await?;
    cluster.settle_on(5).await?;
    let copies: Vec<_> = (0..5).map(|ordinal| cluster.copies_on(ordinal)).collect();
    ensure!(
        copies.iter().all(|count| (4..=5).contains(count)),
        "the padding host was not refilled: {copies:?}"
    );
    Ok(())
}

#[tokio::test]
async fn from_3_to_40_with_a_space_that_would_make_metad_spin() -> Result<()> {
    let stage = Stage::with_room(40).await?;
    let cluster = stage.ready(&Manifest::with_hosts(3).auto_balance()).await?;
    cluster.create_space("small", 12, 3).await?;

    cluster.scale(40).await?;
    cluster.settle_on(40).await?;
    assert_eq!((0..40).map(|ordinal| cluster.copies_on(ordinal)).max(), Some(1));
    Ok(())
}
