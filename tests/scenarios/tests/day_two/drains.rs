//! Node drains, on volumes that can follow their pods.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use nebula_crds::Component::{self, Storaged};
use nebula_local_cluster::ZONAL_STORAGE_CLASS;
use nebula_scenarios::{Cluster, Manifest, MetaWrite, Stage};
use serde_json::json;

use crate::{
    checker::Checker,
    play,
    setup::{add_pool, claim, everywhere, pool_node, small, with_data},
    user::{User, until},
};

#[tokio::test]
async fn a_drain_of_a_healthy_cluster_finishes() -> Result<()> {
    let stage = Stage::with_room(3).await?;
    play!(
        a_node_with_every_member_on_it_is_drained(&stage),
        single_replicas_do_not_hold_a_drain(&stage),
        leaders_leave_a_node_that_is_about_to_be_drained(&stage),
    )
}

/// Puts every pod on the node `<name>-0`, with volumes that suit any node of its pool.
async fn on_one_node(stage: &Stage, name: &str, storaged: u32) -> Result<Manifest> {
    let mut placement = add_pool(stage, name, 1).await?;
    placement["resources"] = json!({ "requests": { "cpu": "0" } });
    let zonal = claim("1Gi", Some(ZONAL_STORAGE_CLASS));
    Ok(small(name, storaged).spec(everywhere(placement)).spec(json!({
        "metad": { "dataVolumeClaim": zonal },
        "storaged": { "dataVolumeClaims": [zonal], "logVolumeClaim": null },
    })))
}

/// Moves every pod to a new node, asking for all evictions at once as `kubectl drain` does.
async fn drain(stage: &Stage, cluster: &Cluster) -> Result<()> {
    let pool = &cluster.name;
    stage.local.add_node(pool_node(pool, &format!("{pool}-new"))).await?;
    stage.local.cordon(&format!("{pool}-0")).await?;
    let mut pods = Vec::new();
    for component in Component::ALL {
        pods.extend(cluster.pods(component).await?.into_iter().map(|pod| (component, pod)));
    }
    try_join_all(pods.iter().map(|(component, (ordinal, pod))| async move {
        until(&format!("the eviction of {component}-{ordinal}"), || async {
            ensure!(
                cluster.evict(stage, *component, *ordinal).await?,
                "{:?}",
                cluster.status().await?.findings
            );
            Ok(())
        })
        .await?;
        cluster.wait_successor(pod).await?;
        ensure!(cluster.node_of(*component, *ordinal).await? == format!("{pool}-new"));
        Ok(())
    }))
    .await?;
    cluster.let_operator_look().await
}

async fn a_node_with_every_member_on_it_is_drained(stage: &Stage) -> Result<()> {
    let cluster = with_data(stage, &on_one_node(stage, "triple", 3).await?.three_metads()).await?;
    let checker = Checker::start(&cluster).await?;
    drain(stage, &cluster).await?;
    cluster.settle_on(3).await?;
    ensure!(checker.majorities_held()?.len() == 6);
    Ok(())
}

async fn single_replicas_do_not_hold_a_drain(stage: &Stage) -> Result<()> {
    let cluster = stage.ready(&on_one_node(stage, "single", 1).await?).await?;
    cluster.create_space("people", 4, 1).await?;
    drain(stage, &cluster).await?;
    cluster.settle_on(1).await
}

async fn leaders_leave_a_node_that_is_about_to_be_drained(stage: &Stage) -> Result<()> {
    let placement = json!({ "storaged": add_pool(stage, "leaders", 4).await? });
    let cluster = with_data(stage, &small("leaders", 3).spec(placement).auto_balance()).await?;
    let (pods, checker) = (cluster.pod_uids().await?, Checker::start(&cluster).await?);
    let wait_leads = async |ordinal: u32, any: bool| {
        until(&format!("host {ordinal} to lead or not: {any}"), || async {
            ensure!((cluster.leads(ordinal) > 0) == any, "{:?}", cluster.status().await?.findings);
            Ok(())
        })
        .await
    };

    for (ordinal, taint) in [(0, "ToBeDeletedByClusterAutoscaler"), (1, "karpenter.sh/disrupted")] {
        let node = cluster.node_of(Storaged, ordinal).await?;
        wait_leads(ordinal, true).await?;
        stage.local.add_taint(&node, taint, "", "NoSchedule").await?;
        wait_leads(ordinal, false).await?;
        stage.local.remove_taint(&node, taint).await?;
        wait_leads(ordinal, true).await?;
    }

    let node = cluster.node_of(Storaged, 2).await?;
    stage.local.cordon(&node).await?;
    wait_leads(2, false).await?;
    let earlier = cluster.meta_writes().len();
    cluster.scale(4).await?;
    cluster.wait_reason("BalanceWaits", &["leaders-storaged-2", "being drained"]).await?;
    cluster.let_operator_look().await?;
    let writes = cluster.meta_writes().split_off(earlier);
    ensure!(writes == [MetaWrite::Add], "a balance began during the drain: {writes:?}");

    stage.local.uncordon(&node).await?;
    cluster.settle_on(4).await?;
    ensure!(cluster.copies_on(3) == 9, "the balance was forgotten");
    wait_leads(2, true).await?;
    checker.majorities_held()?;
    cluster.ensure_replaced(&pods, &[]).await
}
