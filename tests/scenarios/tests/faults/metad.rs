//! metad does not answer, has no leader, or has lost its catalogue.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use nebula_crds::Component::Metad;
use nebula_scenarios::{Manifest, Stage};
use nebula_stand_in::Trap;

use crate::scene::{Scene, meta_leader, stage};

#[tokio::test]
async fn nothing_is_removed_on_the_word_of_a_broken_metad() -> Result<()> {
    let stage = stage().await?;
    play!(frozen(&stage), without_a_majority(&stage), fresh_beside_old_volumes(&stage))
}

/// The fourth host holds nothing, so only metad's word stands between it and its removal.
async fn with_an_empty_fourth<'a>(
    stage: &'a Stage,
    name: &str,
    three: Manifest,
) -> Result<Scene<'a>> {
    let (scene, _) = Scene::with_people(stage, name, three).await?;
    scene.scale(4).await?;
    scene.settle_on(4).await?;
    Ok(scene)
}

async fn frozen(stage: &Stage) -> Result<()> {
    let (scene, (neighbour, _)) = tokio::try_join!(
        with_an_empty_fourth(stage, "frozen", Manifest::with_hosts(3)),
        Scene::with_people(stage, "neighbour", Manifest::with_hosts(4)),
    )?;
    let before = scene.footprint().await?;
    let metad = scene.model(|model| meta_leader(model))?;
    scene.model(|model| model.freeze(&metad));

    scene.scale(3).await?;
    scene.wait_reason("MetaUnreachable", &["no host or data is touched"]).await?;
    let status = scene.status().await?;
    ensure!(!status.is("Ready") && !status.is("Available"), "{:#?}", status.conditions);
    neighbour.scale(3).await?;
    tokio::try_join!(neighbour.settle_on(3), scene.ensure_left_alone(&before))?;

    scene.model(|model| model.thaw(&metad));
    scene.settle_on(3).await
}

async fn without_a_majority(stage: &Stage) -> Result<()> {
    let manifest = Manifest::with_hosts(3).three_metads();
    let scene = with_an_empty_fourth(stage, "leaderless", manifest).await?;
    let before = scene.footprint().await?;
    (0..2).for_each(|ordinal| scene.start_crash_loop(Metad, ordinal));
    scene.wait_reason("MetaUnreachable", &[]).await?;
    scene.wait_degraded("PodsCrashing", &["nebula-metad-[0-1]"]).await?;

    scene.scale(3).await?;
    scene.ensure_left_alone(&before).await?;

    (0..2).for_each(|ordinal| scene.end_crash_loop(Metad, ordinal));
    scene.settle_on(3).await
}

/// To the new metad every host is unregistered and empty: fit both to join and to be removed.
async fn fresh_beside_old_volumes(stage: &Stage) -> Result<()> {
    let (scene, _) = Scene::with_people(stage, "fresh", Manifest::with_hosts(4)).await?;
    let before = scene.footprint().await?;
    let claims = scene.api::<PersistentVolumeClaim>();
    claims.delete("metad-data-nebula-metad-0", &Default::default()).await?;
    scene.delete_pod(Metad, 0).await?;
    let words = ["nebula-storaged-[0-3]", "Restore metad's volumes"];
    scene.wait_degraded("CatalogueMismatch", &words).await?;

    scene.scale(3).await?;

    scene.ensure_left_alone(&before).await?;
    scene.model(|model| {
        let traps: Vec<_> = model.incidents().iter().map(|incident| &incident.trap).collect();
        ensure!(traps == [&Trap::CatalogueReplaced], "{traps:?}");
        Ok(())
    })
}
