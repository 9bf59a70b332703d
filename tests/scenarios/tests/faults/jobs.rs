//! The job that drains a host fails, is stopped, loses its metad or meets new spaces.

use anyhow::{Context, Result, ensure};
use nebula_crds::Component::Metad;
use nebula_scenarios::{Manifest, MetaWrite, Stage, ZONES};

use crate::scene::{Scene, meta_leader, stage};

#[tokio::test]
async fn a_drain_outlasts_what_befalls_its_job() -> Result<()> {
    let stage = stage().await?;
    play!(
        one_move_fails(&stage),
        every_move_fails(&stage),
        someone_stops_it(&stage),
        spaces_come_and_go(&stage),
        the_meta_leader_is_lost(&stage, "failover", &[]),
        the_meta_leader_is_lost(&stage, "zoned-failover", &ZONES),
    )
}

async fn one_move_fails(stage: &Stage) -> Result<()> {
    let (scene, people) = Scene::with_people(stage, "once", Manifest::with_hosts(4)).await?;
    scene.model(|model| model.fail_moves(people, 1));

    scene.scale(3).await?;

    scene.settle_on(3).await?;
    let writes = scene.meta_writes();
    ensure!(writes.contains(&MetaWrite::Recover), "the job was not recovered: {writes:?}");
    let log = stage.operator_log()?;
    let alarm = log.lines().find(|line| line.contains("once/") && line.contains("JobFailing"));
    ensure!(alarm.is_none(), "one failure raised an alarm: {alarm:?}");
    Ok(())
}

async fn every_move_fails(stage: &Stage) -> Result<()> {
    let (scene, people) = Scene::with_people(stage, "always", Manifest::with_hosts(4)).await?;
    let before = scene.footprint().await?;
    scene.model(|model| model.fail_all_moves(people));

    scene.scale(3).await?;

    let words = ["`people`", "tries", "failed to move partition", "from nebula-storaged-3"];
    let message = scene.wait_degraded("JobFailing", &words).await?.message;
    let names_a_job =
        scene.model(|model| model.jobs().any(|job| message.contains(&format!("job {} ", job.id))));
    ensure!(names_a_job, "{message}");
    let after = scene.footprint().await?;
    let is_try = |write: &&MetaWrite| matches!(write, MetaWrite::MoveData(_) | MetaWrite::Recover);
    let tries = after.meta_writes.iter().filter(is_try).count();
    ensure!((3..=5).contains(&tries), "Degraded came after {:?}", after.meta_writes);
    ensure!((after.pods, after.claims) == (before.pods, before.claims), "a pod or claim is gone");

    scene.model(|model| model.fail_moves(people, 0));
    scene.settle_on(3).await
}

async fn someone_stops_it(stage: &Stage) -> Result<()> {
    let scene = Scene::empty(stage, "stopped", Manifest::with_hosts(4)).await?;
    // More moves than metad runs at once, so that stopping the job skips some.
    let large = scene.create_space("large", 24, 3).await?;
    scene.model(|model| model.hold_moves(large));
    scene.scale(3).await?;
    let job = scene.wait_moving(large).await?;

    scene.model(|model| {
        model.stop_job(&meta_leader(model)?, large, job)?;
        model.release_moves(large);
        anyhow::Ok(())
    })?;

    scene.settle_on(3).await
}

async fn spaces_come_and_go(stage: &Stage) -> Result<()> {
    let (scene, people) = Scene::with_people(stage, "spaces", Manifest::with_hosts(4)).await?;
    scene.model(|model| model.hold_moves(people));
    scene.scale(3).await?;
    scene.wait_moving(people).await?;

    let late = scene.create_space("late", 8, 3).await?;
    scene.model(|model| anyhow::Ok(model.drop_space(&meta_leader(model)?, "people")?))?;

    scene.settle_on(3).await?;
    let writes = scene.meta_writes();
    ensure!(writes.contains(&MetaWrite::MoveData(late)), "the new space did not move: {writes:?}");
    Ok(())
}

/// The new leader never resumes the job, whose record says RUNNING for ever.
async fn the_meta_leader_is_lost(stage: &Stage, name: &str, zones: &[&str]) -> Result<()> {
    let manifest = Manifest::with_hosts(4).three_metads().zones(zones);
    let (scene, people) = Scene::with_people(stage, name, manifest).await?;
    scene.model(|model| model.hold_moves(people));
    scene.scale(3).await?;
    scene.wait_moving(people).await?;

    let lost = scene.model(|model| meta_leader(model))?;
    let ordinal = (0..3).find(|ordinal| lost.host.starts_with(&scene.pod_name(Metad, *ordinal)));
    let ordinal = ordinal.context("the leader is no pod")?;
    scene.start_crash_loop(Metad, ordinal);
    scene
        .wait_model("another meta leader", |model| meta_leader(model).ok().filter(|l| *l != lost))
        .await?;
    scene.model(|model| model.release_moves(people));

    scene.wait_pods(3, 3).await?;
    scene.end_crash_loop(Metad, ordinal);
    scene.settle_on(3).await
}
