//! Each cause of a Pending pod is named in status, and its remedy works.

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use nebula_crds::Component::{self, Graphd, Metad, Storaged};
use nebula_local_cluster::DEFAULT_STORAGE_CLASS;
use nebula_scenarios::{Manifest, Stage};
use serde_json::json;

use crate::{
    claims::only_unused_claims_are_released,
    pool::{Pool, empty_stage, ensure_no_write_failed, storage_class},
};

async fn every_component_follows_a_toleration(stage: &Stage) -> Result<()> {
    let pool = Pool::new(stage, "tainted", &[]).await?;
    stage.local.add_node(pool.node("a", "a", 1).taint("for", "graphs", "NoSchedule")).await?;
    pool.create(Manifest::with_hosts(1)).await?;
    for component in Component::ALL {
        pool.wait_reason("NoRoom", &[&pool.pod_name(component, 0), "taint"]).await?;
    }

    pool.edit(json!({ "tolerations": [{ "key": "for", "operator": "Exists" }] })).await?;
    pool.settle_on(1).await
}

async fn metad_and_graphd_follow_a_node_selector(stage: &Stage) -> Result<()> {
    let pool = Pool::new(stage, "picky", &[("a", 1)]).await?;
    let disk = |kind: Option<&str>| {
        let selector = json!({ "nodeSelector": { "disk": kind } });
        json!({ "metad": selector, "graphd": selector })
    };
    pool.create(Manifest::with_hosts(1).spec(disk(Some("fast")))).await?;
    for component in [Metad, Graphd] {
        pool.wait_reason("NoRoom", &[&pool.pod_name(component, 0), "selector"]).await?;
    }

    pool.edit(disk(None)).await?;
    pool.settle_on(1).await
}

async fn lowered_requests_make_room(stage: &Stage) -> Result<()> {
    let pool = Pool::new(stage, "greedy", &[("a", 1)]).await?;
    pool.create(Manifest::with_hosts(2)).await?;
    pool.wait_reason("NoRoom", &["Insufficient cpu", "lower requests"]).await?;
    pool.wait_pods(1, 2).await?;

    pool.edit(json!({ "storaged": { "resources": { "requests": { "cpu": "500m" } } } })).await?;
    pool.settle_on(2).await
}

/// A node autoscaler acts only on a pod that stays.
async fn a_current_pod_waits_for_a_new_node(stage: &Stage) -> Result<()> {
    let pool = Pool::new(stage, "patient", &[("a", 1)]).await?;
    let overdue_soon = json!({ "storaged": { "pendingGracePeriod": "1s" } });
    pool.create(Manifest::with_hosts(2).spec(overdue_soon)).await?;
    pool.wait_pods(1, 2).await?;
    let before = pool.uids(Storaged).await?;
    pool.wait_reason("NoRoom", &["patient-storaged-", "add nodes"]).await?;

    pool.edit(json!({ "graphd": { "replicas": 2 } })).await?;
    pool.wait_up(Graphd, 1).await?;
    stage.local.add_node(pool.node("b", "b", 1)).await?;
    pool.settle_on(2).await?;
    ensure!(pool.uids(Storaged).await? == before, "a pod was replaced");
    Ok(())
}

async fn a_misspelt_storage_class_is_corrected(stage: &Stage) -> Result<()> {
    let pool = Pool::new(stage, "misspelt", &[("a", 2)]).await?;
    pool.create(Manifest::with_hosts(2).spec(storage_class("standrad"))).await?;
    let words = ["misspelt-storaged-[0-1]", "`standrad`", "storageClassName"];
    pool.wait_reason("UnknownStorageClass", &words).await?;
    ensure!(pool.status().await?.is("Degraded"));

    pool.edit(storage_class(DEFAULT_STORAGE_CLASS)).await?;
    pool.settle_on(2).await
}

async fn a_misspelt_zone_is_corrected(stage: &Stage) -> Result<()> {
    let pool = Pool::new(stage, "astray", &[("a", 1), ("b", 1)]).await?;
    pool.create(Manifest::with_hosts(2).zones(&["a", "bb"])).await?;
    pool.wait_reason("NoNodeInZone", &["zone bb", "astray-storaged-1", "zone_list"]).await?;

    pool.list_zones(Some("a,b")).await?;
    pool.settle_on(2).await?;
    assert_eq!(pool.zones_of(Storaged).await?, "ab");
    Ok(())
}

async fn a_misspelt_image_is_corrected(stage: &Stage) -> Result<()> {
    let pool = Pool::new(stage, "imageless", &[("a", 1)]).await?;
    let image = "vesoft/nebula-storaged:v3.8.99";
    stage.local.make_unpullable(image);
    let version = |version| json!({ "storaged": { "version": version } });
    pool.create(Manifest::with_hosts(1).spec(version("v3.8.99"))).await?;
    pool.wait_reason("ImagePullFailed", &[image, "imageless-storaged-0"]).await?;

    pool.edit(version("v3.8.0")).await?;
    pool.settle_on(1).await
}

async fn a_misspelt_priority_class_is_corrected(stage: &Stage) -> Result<()> {
    let pool = Pool::new(stage, "nameless", &[("a", 1)]).await?;
    let class = |name: Option<&str>| json!({ "storaged": { "priorityClassName": name } });
    pool.create(Manifest::with_hosts(1).spec(class(Some("urgnet")))).await?;
    pool.wait_reason("PodsRejected", &["nameless-storaged-0", "urgnet"]).await?;

    pool.edit(class(None)).await?;
    pool.settle_on(1).await
}

async fn a_running_pod_is_not_parted_from_its_volume(stage: &Stage) -> Result<()> {
    let pool = Pool::new(stage, "rooted", &[("a", 1)]).await?;
    pool.create(Manifest::with_hosts(1)).await?;
    pool.settle_on(1).await?;
    let before = pool.every_uid().await?;
    stage.local.add_node(pool.node("b", "b", 1).label("disk", "fast")).await?;
    let disk = |kind: Option<&str>| json!({ "storaged": { "nodeSelector": { "disk": kind } } });

    pool.edit(disk(Some("fast"))).await?;
    pool.wait_reason("VolumeCannotMove", &["rooted-storaged-0", "widen the placement"]).await?;

    pool.edit(disk(None)).await?;
    pool.settle_on(1).await?;
    ensure!(pool.every_uid().await? == before, "a pod was replaced");
    Ok(())
}

/// Plays stories side by side, and names every one that fails.
macro_rules! play {
    ($($story:ident),*) => {{
        let stage = empty_stage().await?;
        let stories = [$($story(&stage).map(|end| end.context(stringify!($story))).boxed_local()),*];
        let ends = futures::future::join_all(stories).await;
        let failures: Vec<_> = ends.into_iter().filter_map(Result::err).collect();
        ensure!(failures.is_empty(), "{failures:#?}");
        ensure_no_write_failed(&stage)
    }};
}

#[tokio::test]
async fn pending_pods_follow_the_spec_and_otherwise_stay() -> Result<()> {
    play!(
        every_component_follows_a_toleration,
        metad_and_graphd_follow_a_node_selector,
        lowered_requests_make_room,
        a_current_pod_waits_for_a_new_node,
        a_running_pod_is_not_parted_from_its_volume
    )
}

#[tokio::test]
async fn status_names_each_cause_and_its_remedy_works() -> Result<()> {
    play!(
        a_misspelt_storage_class_is_corrected,
        a_misspelt_zone_is_corrected,
        a_misspelt_image_is_corrected,
        a_misspelt_priority_class_is_corrected,
        only_unused_claims_are_released
    )
}
