//! Restarts and evictions that meet a change of size.

use anyhow::{Result, ensure};
use nebula_crds::Component::{Metad, Storaged};
use nebula_scenarios::{Cluster, Stage};
use nebula_stand_in::{JobStatus, SpaceId};
use serde_json::json;

use crate::{
    checker::Checker,
    play,
    setup::{restart_only_change, small, with_data},
    user::{User, until},
};

#[tokio::test]
async fn a_roll_and_a_change_of_size_take_turns() -> Result<()> {
    let stage = Stage::with_room(3).await?;
    play!(
        nothing_is_restarted_or_evicted_while_data_moves(&stage),
        scale_and_roll_in_one_edit(&stage, "out", 3, 4),
        scale_and_roll_in_one_edit(&stage, "in", 4, 3),
    )
}

async fn nothing_is_restarted_or_evicted_while_data_moves(stage: &Stage) -> Result<()> {
    let cluster = stage.ready(&small("moving", 4).three_metads()).await?;
    let space = cluster.create_space("people", 12, 3).await?;
    cluster.model(|model| model.hold_moves(space));
    let (pods, checker) = (cluster.pod_uids().await?, Checker::start(&cluster).await?);
    cluster.scale(3).await?;
    until("moves", || async {
        ensure!(cluster.model(|model| !model.pending_moves().is_empty()));
        Ok(())
    })
    .await?;

    for (component, members) in [(Metad, 3), (Storaged, 4)] {
        cluster.wait_budget(component, members, 0).await?;
        ensure!(
            !cluster.evict(stage, component, 0).await?,
            "{component} was evicted while data moved"
        );
    }

    // From here on only the operator's own judgement holds the roll.
    cluster
        .edit(json!({ "enableDisruptionBudgets": false, "metad": restart_only_change() }))
        .await?;
    cluster.wait_reason("Restarting", &["metad", "data must stop moving"]).await?;
    stop_the_job_but_not_its_moves(&cluster, space)?;
    cluster.let_operator_look().await?;
    cluster.wait_reason("Restarting", &["metad", "data must stop moving"]).await?;
    cluster.ensure_replaced(&pods, &[]).await?;

    cluster.model(|model| model.release_moves(space));
    cluster.settle_on(3).await?;
    checker.majorities_held()?;
    let replaced = ["moving-metad-0", "moving-metad-1", "moving-metad-2", "moving-storaged-3"];
    cluster.ensure_replaced(&pods, &replaced).await
}

fn stop_the_job_but_not_its_moves(cluster: &Cluster, space: SpaceId) -> Result<()> {
    cluster.model(|model| {
        let metad = anyhow::Context::context(model.meta_leader().cloned(), "no meta leader")?;
        for job in model.jobs_in_flight(space).collect::<Vec<_>>() {
            model.stop_job(&metad, space, job)?;
        }
        ensure!(model.jobs().all(|job| job.status != JobStatus::Running), "a job still shows");
        ensure!(!model.pending_moves().is_empty(), "the moves ended with their job");
        Ok(())
    })
}

async fn scale_and_roll_in_one_edit(stage: &Stage, name: &str, from: u32, to: u32) -> Result<()> {
    let cluster = with_data(stage, &small(name, from).auto_balance()).await?;
    let checker = Checker::start(&cluster).await?;
    let mut storaged = restart_only_change();
    storaged["replicas"] = json!(to);
    cluster.edit(json!({ "storaged": storaged })).await?;
    cluster.settle_on(to).await?;

    // Three restarts, and a leaving host's one stop. A new pod starts on the new template.
    let stops = checker.roll_was_clean()?;
    ensure!(stops.len() == from as usize, "{stops:#?}");
    for ordinal in 0..to {
        ensure!(cluster.flag(Storaged, ordinal, "num_worker_threads")? == "7");
        ensure!(cluster.copies_on(ordinal) == 36 / to as usize, "host {ordinal} lacks its share");
    }
    Ok(())
}
