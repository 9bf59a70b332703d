//! The story that the plugin and the alerts exist for: 30 wanted, 26 fit, then 24.

use std::time::Duration;

use anyhow::{Result, ensure};
use nebula_local_cluster::wait_for;
use nebula_observability_tests::{Bookmark, User, stage, targets};
use nebula_scenarios::{Manifest, MetaWrite, ZONES, patience};
use serde_json::json;

use crate::{server::Prometheus, telemetry};

const STUCK_ALERT: &str = r#"ALERTS{alertname="NebulaPodsStuck", component="storaged"}"#;

#[tokio::test]
async fn stuck_at_26_of_30_is_foreseen_explained_alerted_and_resolved() -> Result<()> {
    let stage = stage(26, &["--log-format=json"]).await?;
    let (user, prometheus) = (User::admin(&stage).await?, Prometheus::scraping(&stage).await?);
    let cluster = stage
        .ready(&Manifest::with_hosts(3).zones(&ZONES).auto_balance().without_notices())
        .await?;
    cluster.create_space("people", 24, 3).await?;
    cluster.create_space("orders", 10, 3).await?;
    cluster.wait_ready().await?;
    user.run("status", 0, &["default/nebula Ready", "serving queries", "storaged 3/3"]).await?;

    let estimate = ["Estimate: 26 of 30 storaged pods fit", "zone c lacks CPU", "wait up to 5m"];
    user.run("plan nebula --storaged 30", 4, &estimate).await?;
    let plan = user.json("plan nebula --storaged 30", 4).await?;
    ensure!(user.writes(&stage)?.is_empty(), "status or plan wrote something");
    let bookmark = Bookmark::now(&stage, &cluster)?;
    // Among pods that appear together, the scheduler picks which stay Pending.
    cluster.scale(26).await?;
    cluster.wait_pods(26, 26).await?;
    user.run("scale nebula --storaged 30 --yes --wait --timeout 1s", 4, &["is not Ready yet"])
        .await?;
    cluster.wait_pods(26, 30).await?;
    cluster.wait_reason("NoRoom", &["storaged-[26-29]"]).await?;
    user.run("status nebula", 4, &["Progressing", "NoRoom"]).await?;

    let told = telemetry::logged(&stage, "NoRoom")?;
    stage.wait_passes(2).await?;
    ensure!(told == 1 && telemetry::logged(&stage, "NoRoom")? == 1, "{}", stage.operator_log()?);
    prometheus.wait_for(&STUCK_ALERT.replace('}', r#", alertstate="pending"}"#), true).await?;
    telemetry::metrics_are_clean_and_complete(&stage, &prometheus).await?;

    // Pending pods need a person only once this has passed.
    cluster.edit(json!({ "storaged": { "pendingGracePeriod": "1s" } })).await?;
    wait_for("the data to be spread over 26 hosts", patience(), || async {
        let status = cluster.status().await?;
        let loaded = status.storaged.hosts.iter().filter(|host| host.partitions > 0).count();
        ensure!(
            loaded == 26 && status.is("Degraded") && !status.is("Progressing"),
            "{:?}",
            status.findings
        );
        Ok(())
    })
    .await?;
    bookmark.ensure_followed(&stage, &cluster, &plan)?;

    let explanation = [
        "Degraded",
        "26/30",
        "4 Pending",
        "26-29",
        "Insufficient cpu",
        "add nodes",
        "runbook.md#noroom",
    ];
    let screen = user.run("status", 3, &explanation).await?;
    ensure!(
        screen.lines().count() <= 24 && screen.lines().all(|l| l.chars().count() <= 100),
        "{screen}"
    );
    ensure!(user.json("status nebula", 3).await?["hosts"][25]["node"] == "node-b");

    let writes = user.writes(&stage)?.len();
    user.run("plan --storaged 24", 0, &["drain nebula-storaged-[24-25]", "Room on disk"]).await?;
    let plan = user.json("plan --storaged 24", 0).await?;
    ensure!(user.writes(&stage)?.len() == writes, "plan wrote something");
    let steps = plan["steps"].as_array().cloned().unwrap_or_default();
    let place = |action: &str| steps.iter().rposition(|step| step["action"] == action);
    let order = ["MoveData", "DropHost", "ScaleWorkload", "DeleteClaim"].map(place);
    ensure!(
        order[0].is_some() && order.is_sorted() && targets(&plan, "DeleteClaim").len() == 12,
        "{plan:#}"
    );
    let held = cluster.copies_on(24) + cluster.copies_on(25);
    let to_move: u64 = steps.iter().filter_map(|step| step["copies"].as_u64()).sum();
    ensure!(to_move == held as u64, "the leaving hosts hold {held}, and the plan moves {to_move}");

    cluster.model(|model| model.timing.move_duration = Duration::from_secs(2));
    let (bookmark, before) = (Bookmark::now(&stage, &cluster)?, cluster.meta_writes().len());
    let end = [&format!("{held} of {held} partition copies moved"), "default/nebula is Ready"];
    user.run("scale --storaged 24 --yes --wait", 0, &end).await?;
    ensure!(cluster.status().await?.is("Ready"), "--wait ended early");
    cluster.settle_on(24).await?;
    bookmark.ensure_followed(&stage, &cluster, &plan)?;
    let balanced =
        cluster.meta_writes()[before..].iter().any(|w| matches!(w, MetaWrite::MoveLeaders(_)));
    ensure!(balanced && place("BalanceLeaders").is_some(), "{plan:#}");

    prometheus
        .wait_for(r#"nebula_cluster_pods{component="storaged", state="pending"} == 0"#, true)
        .await?;
    prometheus.wait_for(STUCK_ALERT, false).await?;
    ensure!(telemetry::logged(&stage, "Draining")? == 1, "{}", stage.operator_log()?);
    telemetry::series_go_with_their_cluster(&stage, &cluster).await
}
