//! Updates that must stop, or not begin.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Pod, PodSpec},
};
use nebula_crds::Component::{self, Storaged};
use nebula_scenarios::{Cluster, Stage};
use serde_json::json;

use crate::{
    checker::Checker,
    play,
    setup::{eager_failover, everywhere, small, with_data},
    user::{User, until},
};

#[tokio::test]
async fn a_bad_update_breaks_at_most_one_pod() -> Result<()> {
    let stage = Stage::with_room(3).await?;
    play!(
        a_bad_image_stops_the_roll_and_a_revert_replaces_only_its_pod(&stage),
        a_bad_flag_starts_no_failover_and_its_pod_is_mended_first(&stage),
        a_downgrade_and_a_major_jump_each_need_the_override(&stage),
    )
}

async fn a_bad_image_stops_the_roll_and_a_revert_replaces_only_its_pod(
    stage: &Stage,
) -> Result<()> {
    let cluster = with_data(stage, &small("image", 3)).await?;
    let versions = |tag| json!({ "storaged": { "version": tag }, "graphd": { "version": tag } });
    stage.local.make_unpullable("vesoft/nebula-storaged:v3.8.9");
    let pods = cluster.pod_uids().await?;

    let checker = Checker::start(&cluster).await?;
    cluster.edit(versions("v3.8.9")).await?;
    cluster.wait_reason("ImagePullFailed", &["image-storaged-2", "v3.8.9"]).await?;
    cluster.let_operator_look().await?;
    cluster.ensure_replaced(&pods, &["image-storaged-2"]).await?;
    checker.roll_was_clean()?;

    let returned = lose_another_pod(&cluster).await?;
    ensure!(tag(returned.spec)? == "v3.8.0");

    let (pods, checker) = (cluster.pod_uids().await?, Checker::start(&cluster).await?);
    cluster.edit(versions("v3.8.0")).await?;
    cluster.settle_on(3).await?;
    checker.roll_was_clean()?;
    cluster.ensure_replaced(&pods, &["image-storaged-2"]).await
}

async fn a_bad_flag_starts_no_failover_and_its_pod_is_mended_first(stage: &Stage) -> Result<()> {
    let threads = |value| json!({ "storaged": { "config": { "num_io_threads": value } } });
    let manifest = small("flag", 3).spec(eager_failover()).spec(threads("5"));
    let cluster = with_data(stage, &manifest).await?;
    let (pods, claims) = (cluster.pod_uids().await?, cluster.claim_uids().await?);

    let checker = Checker::start(&cluster).await?;
    cluster.edit(threads("many")).await?;
    cluster.wait_reason("PodsCrashing", &["flag-storaged-2"]).await?;
    until("the broken host to be OFFLINE", || async {
        ensure!(!cluster.model(|model| model.is_online(&cluster.host(2))));
        Ok(())
    })
    .await?;
    cluster.let_operator_look().await?;
    cluster.ensure_replaced(&pods, &["flag-storaged-2"]).await?;
    checker.roll_was_clean()?;

    lose_another_pod(&cluster).await?;
    ensure!(cluster.flag(Storaged, 0, "num_io_threads")? == "5");

    // All three are now due, and any but the broken one would take the majority with it.
    let checker = Checker::start(&cluster).await?;
    cluster.edit(threads("6")).await?;
    cluster.settle_on(3).await?;
    ensure!(checker.roll_was_clean()?.len() == 2);
    for ordinal in 0..3 {
        ensure!(cluster.flag(Storaged, ordinal, "num_io_threads")? == "6");
    }
    cluster.ensure_claims_kept(&claims).await
}

/// Deletes the first storaged while the last is broken. Returns its successor, caught up.
async fn lose_another_pod(cluster: &Cluster) -> Result<Pod> {
    let hash = "nebula-graph.io/restart-hash";
    let good = json!(cluster.pod(Storaged, 0).await?)["metadata"]["annotations"][hash].clone();
    until("the last good template", || async {
        let live = json!(cluster.api::<StatefulSet>().get(&cluster.workload(Storaged)).await?);
        ensure!(live["spec"]["template"]["metadata"]["annotations"][hash] == good);
        ensure!(live["status"]["observedGeneration"] == live["metadata"]["generation"]);
        Ok(())
    })
    .await?;
    let returned = cluster.replace_pod(Storaged, 0).await?;
    until("it to catch up", || async {
        ensure!(cluster.is_caught_up(0));
        Ok(())
    })
    .await?;
    Ok(returned)
}

async fn a_downgrade_and_a_major_jump_each_need_the_override(stage: &Stage) -> Result<()> {
    let cluster = stage.ready(&small("version", 1)).await?;
    // The override of the first change is still there for the second.
    for (from, to, what) in [("v3.8.0", "v3.6.0", "a downgrade"), ("v3.6.0", "v4.0.0", "major")] {
        let pods = cluster.pod_uids().await?;
        cluster.edit(everywhere(json!({ "version": to }))).await?;
        let remedy = format!("nebula-graph.io/allow-version={to}");
        for component in Component::ALL {
            cluster.wait_reason("VersionRefused", &[component.name(), what, &remedy]).await?;
        }
        cluster.let_operator_look().await?;
        ensure!(cluster.status().await?.is("Degraded"));
        cluster.ensure_replaced(&pods, &[]).await?;
        ensure!(tag(cluster.replace_pod(Storaged, 0).await?.spec)? == from);

        cluster.annotate("allow-version", Some(to)).await?;
        cluster.wait_ready().await?;
        for component in Component::ALL {
            ensure!(
                tag(cluster.pod(component, 0).await?.spec)? == to,
                "{component} is not on {to}"
            );
        }
    }
    Ok(())
}

fn tag(pod: Option<PodSpec>) -> Result<String> {
    let image = pod.and_then(|pod| pod.containers.into_iter().next()?.image).context("no image")?;
    Ok(image.rsplit_once(':').context("no tag")?.1.to_owned())
}
