//! Which members are rebuilt on empty volumes, and which never are.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, Pod},
};
use nebula_crds::Component::{Metad, Storaged};
use nebula_scenarios::{Cluster, Manifest, Stage};
use serde_json::json;

use crate::{
    checker::Checker,
    play,
    setup::{add_pool, eager_failover, pool_node, small, with_data},
    user::{Uids, User, annotation, changed, until},
};

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// Long after the pod is Ready.
const SLOW_REFILL: Duration = Duration::from_secs(3);

#[tokio::test]
async fn a_lost_storaged_is_rebuilt() -> Result<()> {
    let stage = Stage::with_room(3).await?;
    play!(
        a_removed_node_is_waited_for_and_then_given_up(&stage),
        a_node_out_of_service_is_given_up_and_a_roll_waits_for_the_refill(&stage),
        two_lost_members_are_rebuilt_one_at_a_time(&stage),
        a_person_can_ask_for_a_rebuild(&stage),
    )
}

#[tokio::test]
async fn no_volume_that_may_be_needed_is_deleted() -> Result<()> {
    let stage = Stage::with_room(3).await?;
    play!(
        the_only_copy_is_never_rebuilt(&stage),
        a_crash_loop_is_not_a_loss(&stage),
        two_peers_that_are_unreachable_or_lost_are_waited_for(&stage),
        a_lost_metad_is_rebuilt_once_it_has_no_index_to_forget(&stage),
        a_pod_on_a_deleted_claim_is_stopped_only_by_a_rebuild(&stage),
    )
}

/// Each storaged on a local disk of a node of its own, with two nodes to spare.
async fn on_local_disks(stage: &Stage, name: &str, storaged: u32) -> Result<Manifest> {
    let placement = add_pool(stage, name, storaged + 2).await?;
    Ok(small(name, storaged).spec(json!({ "storaged": placement })).spec(eager_failover()))
}

/// Waits until exactly these members are on new claims, with all their data.
async fn wait_rebuilt(cluster: &Cluster, before: &Uids, ordinals: &[u32], of: u32) -> Result<()> {
    let names = |kind| {
        ordinals.iter().map(move |o| format!("storaged-{kind}-{}", cluster.pod_name(Storaged, *o)))
    };
    let expected: Vec<_> = names("data").chain(names("log")).collect();
    until("new claims", || async {
        let replaced = changed(before, &cluster.claim_uids().await?);
        ensure!(replaced == expected, "{replaced:?}, {:?}", cluster.status().await?.findings);
        Ok(())
    })
    .await?;
    cluster.let_operator_look().await?;
    cluster.settle_on(of).await?;
    ensure!(changed(before, &cluster.claim_uids().await?) == expected);
    Ok(())
}

async fn a_removed_node_is_waited_for_and_then_given_up(stage: &Stage) -> Result<()> {
    let defaults = json!({ "enableAutoFailover": null, "failoverPeriod": null });
    let cluster =
        with_data(stage, &on_local_disks(stage, "removed", 3).await?.spec(defaults)).await?;
    let (claims, checker) = (cluster.claim_uids().await?, Checker::start(&cluster).await?);
    stage.local.remove_node(&cluster.node_of(Storaged, 1).await?).await?;

    cluster.wait_reason("MemberLost", &["removed-storaged-1", "enableAutoFailover"]).await?;
    cluster.edit(json!({ "enableAutoFailover": true })).await?;
    cluster.wait_reason("Rebuilding", &["removed-storaged-1", "failoverPeriod"]).await?;
    cluster.let_operator_look().await?;
    cluster.ensure_claims_kept(&claims).await?;

    let earlier = stage.operator_requests()?.len();
    cluster.edit(json!({ "failoverPeriod": "1s" })).await?;
    wait_rebuilt(&cluster, &claims, &[1], 3).await?;
    let requests = stage.operator_requests()?.split_off(earlier);
    let mut before_deleting = requests
        .iter()
        .take_while(|r| !(r.verb == "delete" && r.name.ends_with("removed-storaged-1")));
    ensure!(
        before_deleting.any(|r| r.resource == "nodes" && r.verb != "watch"),
        "the nodes were not read again"
    );
    checker.majorities_held().map(drop)
}

async fn a_node_out_of_service_is_given_up_and_a_roll_waits_for_the_refill(
    stage: &Stage,
) -> Result<()> {
    let cluster = with_data(stage, &on_local_disks(stage, "off", 3).await?).await?;
    cluster.model(|model| model.timing.refill = SLOW_REFILL);
    // Having crashed and come back on this node must not count for or against it.
    stage.local.kill_container("default", "off-storaged-1");
    until("the container to restart", || async {
        let status =
            json!(cluster.pod(Storaged, 1).await?)["status"]["containerStatuses"][0].clone();
        ensure!(status["restartCount"] != 0 && cluster.is_caught_up(1));
        Ok(())
    })
    .await?;
    let (claims, checker) = (cluster.claim_uids().await?, Checker::start(&cluster).await?);
    let (node, other) = (cluster.node_of(Storaged, 1).await?, cluster.pod(Storaged, 0).await?);

    stage.local.fail_node(&node).await?;
    cluster.patch::<StatefulSet>("off-storaged", annotation("restart-ordinal", Some("0"))).await?;
    stage.local.add_taint(&node, OUT_OF_SERVICE, "nodeshutdown", "NoExecute").await?;
    wait_rebuilt(&cluster, &claims, &[1], 3).await?;

    cluster.wait_successor(&other).await?;
    ensure!(cluster.node_of(Storaged, 1).await? != node);
    checker.majorities_held().map(drop)
}

async fn two_lost_members_are_rebuilt_one_at_a_time(stage: &Stage) -> Result<()> {
    let cluster = stage.ready(&on_local_disks(stage, "pair", 6).await?).await?;
    cluster.create_space("people", 2, 3).await?;
    let share_nothing = |pair: &[u32; 2]| {
        let hosts = pair.map(|ordinal| cluster.host(ordinal));
        pair.iter().all(|ordinal| cluster.copies_on(*ordinal) > 0)
            && cluster.model(|model| {
                let mut partitions = model.spaces().flat_map(|space| &space.partitions);
                partitions.all(|p| !hosts.iter().all(|host| p.peers.contains(host)))
            })
    };
    let mut pairs = (0..6).flat_map(|low| (low + 1..6).map(move |high| [low, high]));
    let pair = pairs.find(share_nothing).context("all hosts share a partition")?;
    cluster.model(|model| model.timing.refill = SLOW_REFILL);
    let (claims, checker) = (cluster.claim_uids().await?, Checker::start(&cluster).await?);
    for ordinal in pair {
        stage.local.remove_node(&cluster.node_of(Storaged, ordinal).await?).await?;
    }

    until("the second rebuild to begin", || async {
        let replaced = changed(&claims, &cluster.claim_uids().await?);
        ensure!(replaced.len() > 2, "{replaced:?}, {:?}", cluster.status().await?.findings);
        Ok(())
    })
    .await?;
    ensure!(
        pair.iter().any(|ordinal| cluster.is_caught_up(*ordinal)),
        "the second rebuild began before the first member had caught up"
    );
    wait_rebuilt(&cluster, &claims, &pair, 6).await?;
    checker.majorities_held().map(drop)
}

async fn a_person_can_ask_for_a_rebuild(stage: &Stage) -> Result<()> {
    let cluster = with_data(stage, &small("asked", 3)).await?;
    let (claims, checker) = (cluster.claim_uids().await?, Checker::start(&cluster).await?);
    stage.local.start_crash_loop("default", "asked-storaged-2");
    cluster.wait_reason("PodsCrashing", &["asked-storaged-2"]).await?;

    cluster.patch::<Pod>("asked-storaged-0", annotation("rebuild", Some("true"))).await?;
    cluster
        .wait_reason("RebuildRefused", &["asked-storaged-0", "copy on asked-storaged-2"])
        .await?;
    cluster.let_operator_look().await?;
    cluster.ensure_claims_kept(&claims).await?;

    stage.local.end_crash_loop("default", "asked-storaged-2");
    wait_rebuilt(&cluster, &claims, &[0], 3).await?;
    let stops = checker.majorities_held()?;
    let asked: Vec<_> = stops.iter().filter(|stop| stop.addr == cluster.host(0)).collect();
    ensure!(matches!(asked[..], [stop] if stop.led_partitions == 0), "{asked:#?}");
    Ok(())
}

async fn a_pod_on_a_deleted_claim_is_stopped_only_by_a_rebuild(stage: &Stage) -> Result<()> {
    let cluster = with_data(stage, &small("doomed", 3)).await?;
    let (claims, pods) = (cluster.claim_uids().await?, cluster.pod_uids().await?);
    // A roll would begin with this one.
    let pod = "doomed-storaged-2";
    let claim = format!("storaged-data-{pod}");
    cluster.api::<PersistentVolumeClaim>().delete(&claim, &Default::default()).await?;
    cluster.wait_reason("ClaimsTerminating", &[pod]).await?;
    cluster.wait_budget(Storaged, 3, 0).await?;

    cluster.edit(json!({ "storaged": { "env": [{ "name": "TZ", "value": "UTC" }] } })).await?;
    cluster.wait_reason("Restarting", &[pod, "would lose its data"]).await?;
    cluster.edit(json!({ "suspend": true })).await?;
    cluster.wait_reason("Suspending", &[pod, "deleted data claim"]).await?;
    cluster.edit(json!({ "suspend": false })).await?;
    stage.local.start_crash_loop("default", pod);
    cluster.wait_reason("PodsCrashing", &[pod]).await?;
    cluster.let_operator_look().await?;
    cluster.ensure_replaced(&pods, &[]).await?;

    stage.local.end_crash_loop("default", pod);
    cluster.patch::<Pod>(pod, annotation("rebuild", Some("true"))).await?;
    wait_rebuilt(&cluster, &claims, &[2], 3).await
}

async fn the_only_copy_is_never_rebuilt(stage: &Stage) -> Result<()> {
    let cluster = with_data(stage, &on_local_disks(stage, "only", 3).await?).await?;
    cluster.create_space("single", 3, 1).await?;
    let (claims, node) = (cluster.claim_uids().await?, cluster.node_of(Storaged, 1).await?);

    stage.local.remove_node(&node).await?;
    cluster.patch::<Pod>("only-storaged-0", annotation("rebuild", Some("true"))).await?;
    for pod in ["only-storaged-0", "only-storaged-1"] {
        cluster.wait_reason("RebuildRefused", &[pod, "only copy", "`single`"]).await?;
    }
    cluster.patch::<Pod>("only-storaged-0", annotation("rebuild", None)).await?;
    stage.local.add_node(pool_node("only", &node)).await?;
    cluster.settle_on(3).await?;
    cluster.ensure_claims_kept(&claims).await
}

async fn wait_offline(cluster: &Cluster, ordinals: &[usize]) -> Result<()> {
    until("hosts to show as OFFLINE", || async {
        let hosts = cluster.status().await?.storaged.hosts;
        ensure!(
            ordinals.iter().all(|o| hosts.get(*o).is_some_and(|h| h.state == "OFFLINE")),
            "{hosts:?}"
        );
        Ok(())
    })
    .await?;
    cluster.let_operator_look().await
}

async fn a_crash_loop_is_not_a_loss(stage: &Stage) -> Result<()> {
    let cluster = with_data(stage, &on_local_disks(stage, "crash", 3).await?).await?;
    let claims = cluster.claim_uids().await?;
    stage.local.start_crash_loop("default", "crash-storaged-1");
    wait_offline(&cluster, &[1]).await?;
    stage.local.end_crash_loop("default", "crash-storaged-1");
    cluster.settle_on(3).await?;
    cluster.ensure_claims_kept(&claims).await
}

async fn two_peers_that_are_unreachable_or_lost_are_waited_for(stage: &Stage) -> Result<()> {
    let cluster = with_data(stage, &on_local_disks(stage, "peers", 3).await?).await?;
    let claims = cluster.claim_uids().await?;
    let nodes = [cluster.node_of(Storaged, 0).await?, cluster.node_of(Storaged, 1).await?];

    // Alone, this one would pass every other check.
    stage.local.fail_node(&nodes[0]).await?;
    wait_offline(&cluster, &[0]).await?;
    cluster.ensure_claims_kept(&claims).await?;

    stage.local.fail_node(&nodes[1]).await?;
    wait_offline(&cluster, &[0, 1]).await?;
    let status = cluster.status().await?;
    let available = status.condition("Available").context("no Available condition")?;
    ensure!(available.status == "False" && available.message.contains("people"), "{available:?}");

    for node in &nodes {
        stage.local.add_taint(node, OUT_OF_SERVICE, "nodeshutdown", "NoExecute").await?;
    }
    for pod in ["peers-storaged-0 is not", "peers-storaged-1 is not"] {
        cluster
            .wait_reason("RebuildRefused", &[pod, "`people` has no copy", "known to be caught up"])
            .await?;
    }
    for node in &nodes {
        stage.local.remove_taint(node, OUT_OF_SERVICE).await?;
    }
    for node in &nodes {
        stage.local.restore_node(node).await?;
    }
    cluster.settle_on(3).await?;
    cluster.ensure_claims_kept(&claims).await
}

async fn a_lost_metad_is_rebuilt_once_it_has_no_index_to_forget(stage: &Stage) -> Result<()> {
    let placement = json!({ "metad": add_pool(stage, "meta", 4).await? });
    let cluster = stage.ready(&small("meta", 1).three_metads().spec(placement)).await?;
    let (claims, node) = (cluster.claim_uids().await?, cluster.node_of(Metad, 1).await?);
    cluster.model(|model| model.create_text_index("names"));

    stage.local.remove_node(&node).await?;
    cluster.wait_reason("MemberLost", &["meta-metad-1", "enableAutoFailover"]).await?;
    cluster.edit(eager_failover()).await?;
    cluster.wait_reason("RebuildRefused", &["meta-metad-1", "full-text indexes `names`"]).await?;
    cluster.ensure_claims_kept(&claims).await?;

    cluster.model(|model| model.drop_text_indexes());
    until("a new claim", || async {
        ensure!(changed(&claims, &cluster.claim_uids().await?) == ["metad-data-meta-metad-1"]);
        cluster.wait_all_up().await
    })
    .await?;
    cluster.settle_on(1).await?;
    ensure!(cluster.model(|model| model.caught_up_metads().count()) == 3);
    Ok(())
}
