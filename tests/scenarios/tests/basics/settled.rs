//! A settled cluster is polled without a pass, and the polls miss nothing that needs one.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Manifest, Stage, patience};
use nebula_stand_in::{FlagFault, JobKind};
use serde_json::json;

/// At their most frequent, passes come after 1, 2, 4, 8, 16 and 32 intervals of 2.5 s. This many polls lie before the fifth.
const POLLS_AT_REST: u64 = 12;
/// Less than the time until the sixth, so only a poll can notice a change this soon.
const NOTICED_WITHIN: Duration = Duration::from_secs(25);

async fn calls_of(stage: &Stage, method: &str) -> Result<u64> {
    let series = format!("nebula_operator_meta_calls_total{{method=\"{method}\",code=\"OK\"}} ");
    let metrics = stage.metrics().await?;
    let count = metrics.lines().find_map(|line| line.strip_prefix(&series));
    Ok(count.map_or(Ok(0), str::parse)?)
}

#[tokio::test]
async fn polls_notice_a_job_a_space_a_password_and_a_flag() -> Result<()> {
    let stage = Stage::with_room(6).await?;
    let flags = json!({ "storaged": { "config": { "snapshot_batch_size": "2" } } });
    let auth = json!({ "auth": { "users": [{ "name": "app", "passwordSecret": { "name": "app", "key": "password" } }] } });
    let with_job = stage.create(&Manifest::with_hosts(3).named("job")).await?;
    let with_space = stage.create(&Manifest::with_hosts(1).named("space")).await?;
    let with_flag = stage.create(&Manifest::with_hosts(1).named("flag")).await?;
    let with_user = stage.create(&Manifest::with_hosts(1).named("user").spec(auth)).await?;
    with_user.put_password("app", "first").await?;
    for cluster in [&with_job, &with_space, &with_flag, &with_user] {
        cluster.wait_ready().await?;
    }
    // The daemon started with another value, to which it will return.
    with_flag.edit(flags).await?;
    with_flag.wait_ready().await?;
    // It is the last of more spaces than one poll takes.
    let mut last = 0;
    for number in 0..6 {
        last = with_job.add_space(&format!("space{number}"), 3, 3)?;
    }

    let goal = calls_of(&stage, "get_digests").await? + POLLS_AT_REST * 4;
    wait_for("all four to be polled many times", patience(), || async {
        ensure!(calls_of(&stage, "get_digests").await? >= goal);
        Ok(())
    })
    .await?;

    with_job.model(|model| {
        model.timing.job_start = Duration::from_hours(1);
        let leader = model.meta_leader().cloned().context("no leader")?;
        anyhow::Ok(model.add_job(&leader, last, JobKind::ZoneBalance, Vec::new())?)
    })?;
    with_space.add_space("new", 2, 1)?;
    with_flag.model(|model| {
        let fault = Some(FlagFault::ResetAtHeartbeat);
        model.set_flag_fault(&with_flag.host(0), "snapshot_batch_size", fault);
    });
    with_user.put_password("app", "second").await?;

    wait_for("each change to be noticed", NOTICED_WITHIN, || async {
        let budget = with_job.api::<PodDisruptionBudget>().get("job-storaged").await?;
        ensure!(json!(budget)["spec"]["minAvailable"] == 3, "evictions are allowed during the job");
        ensure!(with_space.status().await?.storaged.hosts[0].partitions == 2, "no new space");
        let findings = with_flag.status().await?.findings;
        ensure!(findings.iter().any(|it| it.reason == "FlagDrift"), "{findings:?}");
        ensure!(with_user.model(|model| model.accounts().accepts("app", "second")), "old password");
        Ok(())
    })
    .await
}
