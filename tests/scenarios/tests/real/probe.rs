//! What the operator assumes of the job with which it asks whether another is still in flight.

use anyhow::{Context, Result, ensure};
use nebula_local_cluster::wait_for;
use nebula_meta_client::{
    Host,
    proto::{BalanceDataRequest, Job, JobRef, JobState},
};
use nebula_operator::plan::probe_host;
use nebula_scenarios::{Data, ZONES, patience};
use serde_json::json;

use crate::rig::{Rig, manifest};

async fn submit(rig: &Rig, data: &Data, across_zones: bool, removes: Host) -> Result<JobRef> {
    let request = BalanceDataRequest { space: data.id, across_zones, removes: vec![removes] };
    Ok(rig.meta_admin().await?.balance_data(request).await?)
}

async fn wait_state(rig: &Rig, wanted: JobRef, state: JobState) -> Result<Job> {
    wait_for(&format!("job {} to be {state:?}", wanted.job), patience(), || async {
        let jobs = rig.topology().await?.spaces.remove(0).jobs;
        let job = jobs.into_iter().find(|job| job.id == wanted.job).context("no such job")?;
        ensure!(job.state() == state, "{job:?}");
        Ok(job)
    })
    .await
}

/// A job that empties the fourth host is of type 6 in zone mode, and of type 10 outside it.
async fn probe_idle_then_busy(zones: &[&str]) -> Result<()> {
    let rig = Rig::start(manifest(4).zones(zones)).await?;
    let data = rig.fill("people", 8).await?;
    rig.cluster.edit(json!({ "paused": true })).await?;
    rig.cluster.wait_reason("Paused", &[]).await?;

    for across_zones in [false, true] {
        let probe = submit(&rig, &data, across_zones, probe_host()).await?;
        let job = wait_state(&rig, probe, JobState::Failed).await?;
        println!("in an idle space: {job:?}");
        ensure!(job.moves.is_empty() && job.started_at != 0 && job.removes == [probe_host()]);
        rig.meta_admin().await?.stop_job(probe).await?;
        let stopped = wait_state(&rig, probe, JobState::Stopped).await?;
        ensure!(stopped.started_at != 0, "stopping it erased its start time");
    }

    let across_zones = zones.is_empty();
    let drain = submit(&rig, &data, across_zones, rig.host(3)).await?;
    assert_eq!(rig.wait_moving().await?.id, drain.job);
    assert_eq!(submit(&rig, &data, across_zones, probe_host()).await?, drain);
    assert_eq!(rig.topology().await?.spaces[0].jobs.len(), 3, "the probe added a job");
    data.ensure_intact().await
}

#[tokio::test]
async fn a_probe_fails_when_idle_and_names_a_type_10_job_in_flight() -> Result<()> {
    probe_idle_then_busy(&[]).await
}

#[tokio::test]
async fn a_probe_fails_when_idle_and_names_a_type_6_job_in_flight() -> Result<()> {
    probe_idle_then_busy(&ZONES).await
}
