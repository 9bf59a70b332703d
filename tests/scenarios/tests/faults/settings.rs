//! The fields that steer a scale-in, the progress in status, and leaders after a restart.

use anyhow::{Result, ensure};
use nebula_crds::{
    Component::{Graphd, Storaged},
    Movement, NebulaCluster,
};
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Manifest, MetaWrite, Stage, patience};
use nebula_stand_in::{JobStatus, Model, SpaceId};
use serde_json::json;

use crate::scene::{Scene, moving_job, stage};

#[tokio::test]
async fn settings_are_obeyed_and_progress_is_shown() -> Result<()> {
    let stage = stage().await?;
    play!(
        claims_are_retained(&stage),
        paused(&stage),
        a_pause_stops_jobs_only_on_request(&stage),
        two_spaces_at_a_time(&stage),
        leaders_return_after_a_restart(&stage),
    )
}

async fn claims_are_retained(stage: &Stage) -> Result<()> {
    let manifest =
        Manifest::with_hosts(4).spec(json!({ "storaged": { "scaleInVolumePolicy": "Retain" } }));
    let (scene, _) = Scene::with_people(stage, "retain", manifest).await?;
    let before = scene.footprint().await?;

    scene.scale(3).await?;
    scene.wait_ready().await?;
    let after = scene.footprint().await?;
    ensure!(after.pods.len() == 3 && !scene.is_registered(3), "the host is still there");
    ensure!(after.claims == before.claims, "the claims are now {:#?}", after.claims);

    scene.scale(4).await?;
    scene.settle_on(4).await?;
    ensure!(scene.footprint().await?.claims == before.claims, "the pod got new claims");
    Ok(())
}

async fn paused(stage: &Stage) -> Result<()> {
    let (scene, _) = Scene::with_people(stage, "paused", Manifest::with_hosts(4)).await?;
    let before = scene.footprint().await?;

    let edit =
        json!({ "paused": true, "storaged": { "replicas": 3 }, "graphd": { "replicas": 2 } });
    scene.edit(edit).await?;
    scene.wait_reason("Paused", &[]).await?;
    scene.ensure_left_alone(&before).await?;
    ensure!(scene.pods(Graphd).await?.len() == 1, "graphd was scaled");

    scene.start_crash_loop(Storaged, 1);
    wait_for("status to follow the cluster", patience(), || async {
        let hosts = scene.status().await?.storaged.hosts;
        let offline = hosts.iter().filter(|host| host.state == "OFFLINE");
        ensure!(offline.map(|host| &host.name).eq(["nebula-storaged-1"]), "{hosts:?}");
        Ok(())
    })
    .await?;
    scene.end_crash_loop(Storaged, 1);
    scene.wait_pods(4, 4).await?;

    scene.edit(json!({ "paused": false })).await?;
    scene.settle_on(3).await?;
    ensure!(scene.pods(Graphd).await?.len() == 2, "graphd was not scaled");
    Ok(())
}

async fn a_pause_stops_jobs_only_on_request(stage: &Stage) -> Result<()> {
    let (scene, people) = Scene::with_people(stage, "stop", Manifest::with_hosts(4)).await?;
    scene.model(|model| model.hold_moves(people));
    scene.scale(3).await?;
    scene.wait_model("data to move", |model| moving_job(model, people)).await?;
    let stop_jobs = |value: Option<&str>| {
        let annotations = json!({ "nebula-graph.io/stop-jobs": value });
        scene
            .patch::<NebulaCluster>("nebula", json!({ "metadata": { "annotations": annotations } }))
    };

    scene.edit(json!({ "paused": true })).await?;
    scene.wait_reason("Paused", &[]).await?;
    ensure!(!scene.meta_writes().contains(&MetaWrite::Stop), "a mere pause stopped the job");

    stop_jobs(Some("true")).await?;
    let is_stopped = |model: &Model| model.jobs().any(|job| job.status == JobStatus::Stopped);
    scene.wait_model("the job to be stopped", |model| is_stopped(model).then_some(())).await?;

    scene.model(|model| model.release_moves(people));
    stop_jobs(None).await?;
    scene.edit(json!({ "paused": false })).await?;
    scene.settle_on(3).await
}

async fn wait_movement(scene: &Scene<'_>, moved: i32, left: i32) -> Result<()> {
    let figures = format!("{moved} partition copies moved, {left} left");
    scene.wait_reason("Draining", &["nebula-storaged-3", &figures]).await?;
    let status = scene.status().await?;
    ensure!(status.storaged.movement == Some(Movement { moved, left }), "{:?}", status.storaged);
    ensure!(status.is("Progressing") && !status.is("Degraded"), "{:#?}", status.conditions);
    Ok(())
}

async fn two_spaces_at_a_time(stage: &Stage) -> Result<()> {
    let manifest =
        Manifest::with_hosts(4).spec(json!({ "storaged": { "maxConcurrentSpaces": 2 } }));
    let scene = Scene::empty(stage, "bound", manifest).await?;
    let mut spaces = Vec::new();
    for name in ["first", "second", "third"] {
        let space = scene.create_space(name, 12, 3).await?;
        scene.model(|model| model.hold_moves(space));
        spaces.push(space);
    }
    let moving = |model: &Model| -> Vec<SpaceId> {
        spaces.iter().copied().filter(|space| moving_job(model, *space).is_some()).collect()
    };

    scene.scale(3).await?;
    scene
        .wait_model("two spaces to move", |model| (moving(model).len() >= 2).then_some(()))
        .await?;
    scene.let_operator_act().await?;
    let first_two = scene.model(|model| moving(model));
    ensure!(first_two.len() == 2, "spaces {first_two:?} move at once");
    wait_movement(&scene, 0, 27).await?;

    scene.model(|model| model.release_moves(first_two[0]));
    scene
        .wait_model("the third space to take its turn", |model| {
            moving(model).into_iter().find(|space| !first_two.contains(space))
        })
        .await?;
    wait_movement(&scene, 9, 18).await?;

    scene.model(|model| spaces.iter().for_each(|space| model.release_moves(*space)));
    scene.settle_on(3).await?;
    ensure!(scene.status().await?.storaged.movement.is_none(), "status still shows a movement");
    Ok(())
}

async fn leaders_return_after_a_restart(stage: &Stage) -> Result<()> {
    let (scene, _) = Scene::with_people(stage, "leaders", Manifest::with_hosts(4)).await?;
    scene.create_space("orders", 24, 3).await?;
    let host = scene.host(2);
    let leads = |model: &Model| {
        let partitions = model.spaces().flat_map(|space| &space.partitions);
        partitions.filter(|partition| partition.leader.as_ref() == Some(&host)).count()
    };
    let rounds = || {
        let writes = scene.meta_writes();
        writes.iter().filter(|write| matches!(write, MetaWrite::MoveLeaders(_))).count()
    };

    scene.start_crash_loop(Storaged, 2);
    scene.wait_reason("HostsOffline", &["nebula-storaged-2"]).await?;
    ensure!(scene.model(|model| leads(model)) == 0, "a dead host leads");
    ensure!(rounds() == 0, "leaders were balanced while the host was away");

    scene.end_crash_loop(Storaged, 2);
    scene.settle_on(4).await?;
    let led = scene.model(|model| leads(model));
    ensure!(led >= 7, "it leads {led} partitions, where its share is 9");
    let settled = scene.footprint().await?;
    ensure!((1..=3).contains(&rounds()), "{:?}", settled.meta_writes);
    scene.ensure_left_alone(&settled).await
}
