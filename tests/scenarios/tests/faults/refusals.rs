//! Scale-ins that cannot work are refused before anything is touched.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use nebula_scenarios::{Manifest, Stage, ZONES};
use serde_json::json;

use crate::scene::{Scene, stage};

#[tokio::test]
async fn a_scale_in_that_cannot_work_is_refused_until_it_can() -> Result<()> {
    let stage = stage().await?;
    play!(
        too_few_hosts(&stage),
        too_few_zones(&stage),
        a_zone_would_empty(&stage),
        too_little_room(&stage),
        an_unknown_size_is_no_refusal(&stage),
    )
}

async fn too_few_hosts(stage: &Stage) -> Result<()> {
    let (scene, _) = Scene::with_people(stage, "hosts", Manifest::with_hosts(3)).await?;
    // The fourth holds nothing, and must stay all the same.
    scene.scale(4).await?;
    scene.settle_on(4).await?;
    let before = scene.footprint().await?;

    scene.scale(1).await?;
    let words = ["`people`", "3 copies", "1 live host would", "replicas to 3 or more"];
    scene.wait_degraded("TooFewHosts", &words).await?;
    scene.ensure_left_alone(&before).await?;

    scene.scale(3).await?;
    scene.settle_on(3).await
}

async fn too_few_zones(stage: &Stage) -> Result<()> {
    let (scene, _) =
        Scene::with_people(stage, "zones", Manifest::with_hosts(4).zones(&ZONES)).await?;
    let before = scene.footprint().await?;

    scene.scale(2).await?;
    let words = ["`people`", "2 live zones", "replicas to 3 or more"];
    scene.wait_degraded("TooFewHosts", &words).await?;
    scene.ensure_left_alone(&before).await?;

    scene.scale(4).await?;
    scene.settle_on(4).await?;
    ensure!(scene.footprint().await? == before, "taking the edit back left a trace");
    Ok(())
}

async fn a_zone_would_empty(stage: &Stage) -> Result<()> {
    let scene = Scene::empty(stage, "empty-zone", Manifest::with_hosts(3).zones(&ZONES)).await?;
    scene.create_space("single", 6, 1).await?;
    let before = scene.footprint().await?;

    scene.scale(2).await?;
    scene.wait_degraded("ZoneWouldEmpty", &["`single`", "zone c", "replicas to 3 or more"]).await?;
    scene.ensure_left_alone(&before).await?;

    scene.scale(4).await?;
    scene.settle_on(4).await
}

async fn too_little_room(stage: &Stage) -> Result<()> {
    let scene = Scene::empty(stage, "room", Manifest::with_hosts(4)).await?;
    // storaged does not decode the name that it is asked for.
    let people = scene.create_space("人々+é", 12, 3).await?;
    scene.model(|model| model.set_partition_bytes(people, 1 << 30));
    let before = scene.footprint().await?;

    scene.scale(3).await?;
    let words = ["nebula-storaged-", "about 12Gi", "volumes of 10Gi"];
    scene.wait_degraded("NotEnoughRoom", &words).await?;
    scene.ensure_left_alone(&before).await?;

    let larger = json!({ "resources": { "requests": { "storage": "20Gi" } } });
    scene.edit(json!({ "storaged": { "dataVolumeClaims": [larger] } })).await?;
    scene.settle_on(3).await
}

async fn an_unknown_size_is_no_refusal(stage: &Stage) -> Result<()> {
    let (scene, people) = Scene::with_people(stage, "unsized", Manifest::with_hosts(4)).await?;
    scene.model(|model| {
        model.set_partition_bytes(people, 1 << 30);
        model.hide_size(people);
    });

    scene.scale(3).await?;
    scene.settle_on(3).await?;

    let events =
        scene.api::<Event>().list(&ListParams::default().fields("reason=SizeUnknown")).await?;
    let notes: Vec<_> = events.into_iter().filter_map(|event| event.message).collect();
    ensure!(notes.iter().any(|note| note.contains("`people`")), "{notes:?}");
    Ok(())
}
