//! Rolling updates that go well.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use nebula_crds::Component::{self, Metad, Storaged};
use nebula_scenarios::{Cluster, MetaWrite, Stage};
use nebula_stand_in::Role;
use serde_json::json;

use crate::{
    checker::Checker,
    play,
    setup::{everywhere, highly_available, own_budget, restart_only_change, small, with_data},
    user::{User, until},
};

#[tokio::test]
async fn an_upgrade_goes_in_order_though_the_operator_restarts() -> Result<()> {
    let mut stage = Stage::with_room(3).await?;
    let cluster = with_data(&stage, &highly_available("nebula")).await?;
    // Neither the first nor the last by ordinal, so that it cannot go last by luck.
    elect_metad(&cluster, 1).await?;
    cluster.settle_on(3).await?;

    let checker = Checker::start(&cluster).await?;
    cluster.edit(everywhere(json!({ "version": "v3.8.1" }))).await?;
    for midway in [1, 4] {
        cluster.evictions(&stage, midway).await?;
        stage.start_operator(&[])?;
    }
    cluster.settle_on(3).await?;

    let stops = checker.roll_was_clean()?;
    let leaders: Vec<_> = stops.iter().map(|stop| stop.was_meta_leader).collect();
    ensure!(leaders == [false, false, true, false, false, false], "{stops:#?}");
    ensure!(stops[2].addr == cluster.daemon(Metad, 1), "{stops:#?}");
    let evicted = cluster.evictions(&stage, 8).await?;
    let order: Vec<_> = evicted.iter().filter_map(|pod| pod.split('-').next()).collect();
    ensure!(order == [&["metad"; 3][..], &["storaged"; 3], &["graphd"; 2]].concat(), "{evicted:?}");
    let status = cluster.status().await?;
    for component in Component::ALL {
        ensure!(status.component(component).version.as_deref() == Some("v3.8.1"), "{status:?}");
    }
    ensure_leaders_are_even(&cluster)?;
    let writes = cluster.meta_writes();
    let balances = writes.iter().filter(|write| matches!(write, MetaWrite::MoveLeaders(_))).count();
    ensure!((1..=3).contains(&balances), "leaders were balanced {balances} times");
    Ok(())
}

#[tokio::test]
async fn leaders_are_handed_over_and_back_unless_the_roll_is_forced() -> Result<()> {
    let mut stage = Stage::with_room(3).await?;
    let manifests = ["reverted", "forced", "thin"].map(|name| small(name, 3));
    let clusters = manifests.iter().map(|manifest| with_data(&stage, manifest));
    let clusters = futures::future::try_join_all(clusters).await?;
    play!(
        a_revert_after_the_handover_gives_the_leaders_back(&mut stage, &clusters[0]),
        a_forced_roll_skips_the_handover_but_keeps_majorities(&clusters[1]),
        thin_spaces_are_rolled_with_a_warning(&clusters[2]),
    )
}

async fn a_revert_after_the_handover_gives_the_leaders_back(
    stage: &mut Stage,
    cluster: &Cluster,
) -> Result<()> {
    // This holds the roll between the handover and the eviction.
    stage.apply(&own_budget(cluster, 0)).await?;
    cluster.wait_reason("BudgetYielded", &[]).await?;
    let pods = cluster.pod_uids().await?;
    cluster.edit(json!({ "storaged": restart_only_change() })).await?;
    until("the handover", || async {
        ensure!(cluster.leads(2) == 0);
        Ok(())
    })
    .await?;

    stage.operator = None;
    cluster.edit(json!({ "storaged": { "config": { "num_worker_threads": null } } })).await?;
    stage.start_operator(&[])?;
    let status = cluster.wait_ready().await?;
    cluster.api::<PodDisruptionBudget>().delete("own", &Default::default()).await?;

    ensure!(status.ledger.leaders.is_none(), "{:?}", status.ledger);
    ensure_leaders_are_even(cluster)?;
    cluster.wait_budget(Storaged, 2, 1).await?;
    cluster.ensure_replaced(&pods, &[]).await
}

async fn a_forced_roll_skips_the_handover_but_keeps_majorities(cluster: &Cluster) -> Result<()> {
    // With no budget, only the operator's own look at raft keeps the majorities.
    let forced =
        json!({ "enableDisruptionBudgets": false, "storaged": { "enableForceUpdate": true } });
    cluster.edit(forced).await?;
    let checker = Checker::start(cluster).await?;
    cluster.edit(json!({ "storaged": restart_only_change() })).await?;
    cluster.settle_on(3).await?;

    let stops = checker.majorities_held()?;
    ensure!(stops.len() == 3 && stops[0].led_partitions > 0, "{stops:#?}");
    Ok(())
}

async fn thin_spaces_are_rolled_with_a_warning(cluster: &Cluster) -> Result<()> {
    cluster.create_space("single", 3, 1).await?;
    cluster.create_space("double", 3, 2).await?;
    let checker = Checker::start(cluster).await?;
    cluster.edit(json!({ "storaged": restart_only_change() })).await?;

    let warning = cluster.wait_warning("RestartInterrupts", "`single`").await?;
    ensure!(warning.contains("`double`") && !warning.contains("`people`"), "{warning}");
    cluster.settle_on(3).await?;
    let stops = checker.roll_was_clean()?;
    ensure!(stops.iter().map(|stop| stop.role).eq([Role::Storage; 3]), "{stops:#?}");
    Ok(())
}

fn ensure_leaders_are_even(cluster: &Cluster) -> Result<()> {
    let leads = [0, 1, 2].map(|ordinal| cluster.leads(ordinal));
    ensure!(leads.iter().all(|count| (3..=5).contains(count)), "the hosts lead {leads:?}");
    Ok(())
}

/// Unseats one leader after another until that metad is elected.
async fn elect_metad(cluster: &Cluster, ordinal: u32) -> Result<()> {
    let leader = || cluster.model(|model| model.meta_leader().cloned()).context("no leader");
    loop {
        let present = until("a meta leader", || async { leader() }).await?;
        if present == cluster.daemon(Metad, ordinal) {
            return Ok(());
        }
        cluster.model(|model| model.freeze(&present));
        until("another meta leader", || async {
            ensure!(leader()? != present);
            Ok(())
        })
        .await?;
        cluster.model(|model| model.thaw(&present));
        until("all metads to catch up", || async {
            ensure!(cluster.model(|model| model.caught_up_metads().count()) == 3);
            Ok(())
        })
        .await?;
    }
}
