//! Jobs and hosts that the operator did not make.

use std::time::Duration;

use anyhow::{Result, ensure};
use nebula_crds::Component::Metad;
use nebula_scenarios::{Manifest, Stage};
use nebula_stand_in::{Addr, Daemon, JobKind, Role, Trap, VolumeId, Write};
use serde_json::json;

use crate::scene::{Scene, meta_leader, stage};

#[tokio::test]
async fn jobs_and_hosts_of_others_are_told_from_ours() -> Result<()> {
    let stage = stage().await?;
    play!(
        a_spinning_job(&stage, "spin-of-one", 1),
        a_spinning_job(&stage, "spin-of-three", 3),
        leftover_hosts(&stage),
        a_foreign_host(&stage),
        foreign_hosts_that_leave_no_safe_job(&stage),
    )
}

async fn a_spinning_job(stage: &Stage, name: &str, metads: u32) -> Result<()> {
    let manifest = Manifest::with_hosts(6).spec(json!({ "metad": { "replicas": metads } }));
    let scene = Scene::empty(stage, name, manifest).await?;
    let small = scene.create_space("small", 8, 3).await?;
    let before = scene.uids(Metad).await?;
    let job = scene.model(|model| {
        let removed = vec![scene.host(5).job_para()];
        anyhow::Ok(model.add_job(&meta_leader(model)?, small, JobKind::ZoneBalance, removed)?)
    })?;
    let hung = scene.wait_model("metad to spin", |model| model.spinning_metad().cloned()).await?;
    let pod = hung.host.split('.').next().unwrap_or_default();

    scene.scale(5).await?;
    let words = [&format!("job {job} "), "`small`", &format!("kubectl delete pod {pod} ")];
    scene.wait_degraded("PlannerSpinning", &words).await?;
    scene.let_operator_act().await?;
    ensure!(scene.uids(Metad).await? == before, "a metad was killed without enableAutoFailover");

    scene.edit(json!({ "enableAutoFailover": true })).await?;
    scene.wait_ready().await?;
    let after = scene.uids(Metad).await?;
    let replaced = before.keys().filter(|ordinal| before.get(ordinal) != after.get(ordinal));
    let replaced: Vec<_> = replaced.map(|ordinal| scene.pod_name(Metad, *ordinal)).collect();
    ensure!(replaced == [pod], "{pod} hung, but {replaced:?} were replaced");
    ensure!(!scene.is_registered(5), "the scale-in did not end");
    scene.model(|model| {
        let traps: Vec<_> = model.incidents().iter().map(|incident| &incident.trap).collect();
        ensure!(traps == [&Trap::PlannerSpun(small, job)], "{traps:?}");
        Ok(())
    })
}

/// Starts a storaged that is no pod, and waits until metad has it ONLINE.
async fn start_outside(scene: &Scene<'_>, host: &Addr) -> Result<()> {
    scene.model(|model| {
        let leader = meta_leader(model)?;
        model.start(Daemon {
            heartbeat: Duration::from_secs(1),
            volume: Some(VolumeId::new(host.host.clone())),
            ..Daemon::new(Role::Storage, host.clone(), vec![leader.clone()])
        })?;
        if !model.is_registered(host) {
            model.add_hosts(&leader, std::slice::from_ref(host))?;
        }
        anyhow::Ok(())
    })?;
    scene
        .wait_model("the host to be ONLINE", |model| {
            model.hosts().find(|known| known.addr == host && known.online).map(drop)
        })
        .await
}

/// The official operator leaves such hosts: one that holds data, and one that never started.
async fn leftover_hosts(stage: &Stage) -> Result<()> {
    let scene = Scene::empty(stage, "leftovers", Manifest::with_hosts(3)).await?;
    scene.edit(json!({ "paused": true })).await?;
    scene.wait_reason("Paused", &[]).await?;
    start_outside(&scene, &scene.host(3)).await?;
    scene.create_space("people", 12, 3).await?;
    ensure!(scene.copies_on(3) > 0, "the leftover host holds nothing");
    scene.model(|model| {
        model.stop(&scene.host(3));
        anyhow::Ok(model.add_hosts(&meta_leader(model)?, &[scene.host(7)])?)
    })?;

    scene.edit(json!({ "paused": false })).await?;

    scene.settle_on(3).await
}

async fn a_foreign_host(stage: &Stage) -> Result<()> {
    let scene = Scene::empty(stage, "foreign", Manifest::with_hosts(4)).await?;
    // Only its domain tells it from a leaving pod of ours.
    let foreign = Addr::new("nebula-storaged-5.elsewhere.invalid", 9779);
    start_outside(&scene, &foreign).await?;
    scene.create_space("people", 12, 3).await?;
    let before = scene.footprint().await?;
    scene.model(|model| model.stop(&foreign));
    scene
        .wait_model("the host to be OFFLINE", |model| {
            model.hosts().find(|known| *known.addr == foreign && !known.online).map(drop)
        })
        .await?;

    scene.scale(3).await?;
    scene.wait_degraded("ForeignHostOffline", &[&foreign.to_string(), "`people`"]).await?;
    scene.ensure_left_alone(&before).await?;

    start_outside(&scene, &foreign).await?;
    scene.wait_ready().await?;
    ensure!(!scene.is_registered(3), "the scale-in did not end");
    scene.model(|model| {
        let touched = model.calls().iter().find(|call| match &call.write {
            Write::DropHosts(hosts) => hosts.contains(&foreign),
            Write::AddJob { paras, .. } => paras.contains(&foreign.job_para()),
            _ => false,
        });
        ensure!(touched.is_none(), "the foreign host was named in {touched:?}");
        ensure!(model.incidents().is_empty(), "traps were sprung: {:?}", model.incidents());
        Ok(())
    })
}

/// 39 copies could hang the planner on five hosts and on four, and only ours may pad a job.
async fn foreign_hosts_that_leave_no_safe_job(stage: &Stage) -> Result<()> {
    let scene = Scene::empty(stage, "outnumbered", Manifest::with_hosts(2)).await?;
    for index in 0..4 {
        start_outside(&scene, &Addr::new(format!("host-{index}.elsewhere.invalid"), 9779)).await?;
    }
    scene.create_space("people", 13, 3).await?;
    let before = scene.footprint().await?;

    scene.scale(1).await?;

    scene.wait_degraded("NoSafeJob", &["`people`", "keep more hosts"]).await?;
    scene.ensure_left_alone(&before).await
}
