//! Which evictions the disruption budgets allow.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use nebula_crds::Component::{self, Graphd, Metad, Storaged};
use nebula_scenarios::{Cluster, Stage};
use serde_json::json;

use crate::{
    checker::{Checker, SLOW_CATCH_UP},
    play,
    setup::{own_budget, small, with_data},
    user::{User, until},
};

#[tokio::test]
async fn budgets_keep_majorities() -> Result<()> {
    let stage = Stage::with_room(3).await?;
    play!(
        a_second_eviction_waits_until_the_first_member_has_caught_up(&stage, "stores", Storaged),
        a_second_eviction_waits_until_the_first_member_has_caught_up(&stage, "metas", Metad),
        a_broken_pod_stays_evictable(&stage),
        budgets_yield_and_can_be_switched_off(&stage),
        crashing_sidecars_open_no_budget_and_can_be_rolled_away(&stage),
        one_graphd_goes_at_a_time(&stage),
    )
}

async fn a_second_eviction_waits_until_the_first_member_has_caught_up(
    stage: &Stage,
    name: &str,
    component: Component,
) -> Result<()> {
    let cluster = with_data(stage, &small(name, 3).three_metads()).await?;
    cluster.wait_budget(component, 2, 1).await?;
    let (pods, checker) = (cluster.pods(component).await?, Checker::start(&cluster).await?);
    cluster.model(|model| model.timing.catch_up = Duration::from_hours(1));

    let granted =
        tokio::try_join!(cluster.evict(stage, component, 0), cluster.evict(stage, component, 1))?;
    ensure!(granted.0 != granted.1, "of two evictions at once, these were granted: {granted:?}");
    let (first, second) = if granted.0 { (0, 1) } else { (1, 0) };
    cluster.wait_successor(&pods[&first]).await?;
    cluster.wait_reason("CatchingUp", &[&cluster.pod_name(component, first)]).await?;
    cluster.let_operator_look().await?;
    ensure!(!cluster.evict(stage, component, second).await?, "a Ready pod that is behind counted");
    ensure!(!cluster.evict(stage, component, first).await?, "a Ready pod without the label went");

    // A lag keeps its length, so a shorter one takes another start.
    cluster.model(|model| model.timing.catch_up = SLOW_CATCH_UP);
    stage.local.kill_container("default", &cluster.pod_name(component, first));
    until("the second eviction", || async {
        ensure!(cluster.evict(stage, component, second).await?);
        Ok(())
    })
    .await?;
    cluster.wait_successor(&pods[&second]).await?;
    cluster.wait_budget(component, 2, 1).await?;
    checker.majorities_held().map(drop)
}

async fn a_broken_pod_stays_evictable(stage: &Stage) -> Result<()> {
    let cluster = with_data(stage, &small("broken", 3)).await?;
    let checker = Checker::start(&cluster).await?;
    stage.local.start_crash_loop("default", "broken-storaged-1");
    cluster.wait_reason("PodsCrashing", &["broken-storaged-1"]).await?;
    cluster.wait_budget(Storaged, 2, 0).await?;

    ensure!(!cluster.evict(stage, Storaged, 0).await?, "a healthy pod went beside a broken one");
    ensure!(cluster.evict(stage, Storaged, 1).await?, "the broken pod could not be evicted");
    stage.local.end_crash_loop("default", "broken-storaged-1");
    cluster.settle_on(3).await?;
    checker.majorities_held().map(drop)
}

async fn crashing_sidecars_open_no_budget_and_can_be_rolled_away(stage: &Stage) -> Result<()> {
    let sidecar = |image| json!({ "storaged": { "sidecarContainers": [{ "name": "shipper", "image": image }] } });
    let cluster = with_data(stage, &small("sidecars", 3).spec(sidecar("broken"))).await?;
    let checker = Checker::start(&cluster).await?;
    let crash = json!({ "metadata": { "annotations": { "local-cluster.test/crashing-sidecar": "shipper" } } });
    for ordinal in 0..3 {
        cluster.patch::<Pod>(&cluster.pod_name(Storaged, ordinal), crash.clone()).await?;
    }
    let pods = "sidecars-storaged-[0-2]";
    cluster.wait_reason("SidecarCrashing", &[pods, "shipper exited with status 1"]).await?;
    cluster.wait_budget(Storaged, 2, 0).await?;
    ensure!(cluster.status().await?.is("Available"));
    ensure!(!cluster.evict(stage, Storaged, 0).await?, "a working member left the budget");

    cluster.edit(sidecar("fixed")).await?;
    cluster.settle_on(3).await?;
    ensure!(checker.roll_was_clean()?.len() == 3);
    Ok(())
}

async fn one_graphd_goes_at_a_time(stage: &Stage) -> Result<()> {
    let cluster =
        stage.ready(&small("queries", 1).spec(json!({ "graphd": { "replicas": 2 } }))).await?;
    cluster.wait_budget(Graphd, 1, 1).await?;
    stage.local.start_crash_loop("default", "queries-graphd-0");
    cluster.wait_budget(Graphd, 1, 0).await?;
    ensure!(!cluster.evict(stage, Graphd, 1).await?, "the last graphd that serves was evicted");
    ensure!(cluster.evict(stage, Graphd, 0).await?, "the broken graphd could not be evicted");
    stage.local.end_crash_loop("default", "queries-graphd-0");
    cluster.wait_budget(Graphd, 1, 1).await
}

async fn budgets_yield_and_can_be_switched_off(stage: &Stage) -> Result<()> {
    let cluster = stage.ready(&small("optional", 3)).await?;
    wait_budgets(&cluster, &[Metad, Storaged, Graphd]).await?;

    stage.apply(&own_budget(&cluster, 1)).await?;
    cluster.wait_reason("BudgetYielded", &["`own`", "storaged"]).await?;
    wait_budgets(&cluster, &[Metad, Graphd]).await?;
    // The API server refuses to evict a pod that two budgets cover.
    until("an eviction under the user's budget", || async {
        ensure!(cluster.evict(stage, Storaged, 0).await?);
        Ok(())
    })
    .await?;
    cluster.api::<PodDisruptionBudget>().delete("own", &Default::default()).await?;
    wait_budgets(&cluster, &[Metad, Storaged, Graphd]).await?;

    cluster.edit(json!({ "enableDisruptionBudgets": false })).await?;
    wait_budgets(&cluster, &[]).await?;
    ensure!(cluster.evict(stage, Storaged, 1).await? && cluster.evict(stage, Storaged, 2).await?);
    Ok(())
}

/// Waits until the operator keeps budgets for exactly these components.
async fn wait_budgets(cluster: &Cluster, wanted: &[Component]) -> Result<()> {
    until(&format!("budgets for {wanted:?}"), || async {
        for component in Component::ALL {
            let kept = cluster.list::<PodDisruptionBudget>(component).await?.len();
            let budgets = if component == Graphd { 1 } else { 2 };
            let expected = if wanted.contains(&component) { budgets } else { 0 };
            ensure!(kept == expected, "{component} has {kept}");
        }
        Ok(())
    })
    .await
}
