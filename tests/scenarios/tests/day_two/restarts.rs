//! Restarts on request, and only on request.

use anyhow::{Result, ensure};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kube::ResourceExt;
use nebula_crds::Component::{Graphd, Storaged};
use nebula_scenarios::{Cluster, Stage};
use serde_json::json;

use crate::{
    checker::Checker,
    setup::{small, with_data},
    user::{User, annotation, until},
};

const STORAGED: [&str; 3] = ["storaged-0", "storaged-1", "storaged-2"];

#[tokio::test]
async fn each_request_is_met_exactly_once() -> Result<()> {
    let mut stage = Stage::with_room(3).await?;
    let cluster = with_data(&stage, &small("nebula", 3)).await?;
    let (workload, checker) = (cluster.workload(Storaged), Checker::start(&cluster).await?);
    let annotate = |key, value| cluster.patch::<StatefulSet>(&workload, annotation(key, value));
    let mut seen = 0;

    annotate("restart-ordinal", Some("3")).await?;
    cluster.wait_reason("BadRestartOrdinal", &["`3`", "storaged"]).await?;
    annotate("restart-ordinal", Some("1")).await?;
    expect(&mut stage, &cluster, &mut seen, &["storaged-1"]).await?;
    let live = cluster.api::<StatefulSet>().get(&workload).await?;
    ensure!(!live.annotations().contains_key("nebula-graph.io/restart-ordinal"));

    annotate("restart-timestamp", Some("1700000000")).await?;
    expect(&mut stage, &cluster, &mut seen, &STORAGED).await?;

    cluster.annotate("restart-timestamp", Some("monday")).await?;
    let all = [&["graphd-0", "metad-0"][..], &STORAGED].concat();
    expect(&mut stage, &cluster, &mut seen, &all).await?;

    // What `kubectl rollout restart statefulset` writes.
    let annotations = json!({ "kubectl.kubernetes.io/restartedAt": "2026-01-01T00:00:00Z" });
    let rollout = json!({ "spec": { "template": { "metadata": { "annotations": annotations } } } });
    cluster.patch::<StatefulSet>(&workload, rollout).await?;
    expect(&mut stage, &cluster, &mut seen, &STORAGED).await?;

    // Taking a request back is no request, and a pod can be asked by itself.
    annotate("restart-timestamp", None).await?;
    cluster.annotate("restart-timestamp", None).await?;
    cluster.patch::<Pod>("nebula-graphd-0", annotation("restart", Some("true"))).await?;
    expect(&mut stage, &cluster, &mut seen, &["graphd-0"]).await?;

    ensure!(checker.roll_was_clean()?.len() == 11);
    an_operator_that_renders_pods_differently_restarts_none(&mut stage, &cluster).await
}

/// Fails unless exactly `pods` restart. The operator is replaced as soon as the first has gone.
async fn expect(
    stage: &mut Stage,
    cluster: &Cluster,
    seen: &mut usize,
    pods: &[&str],
) -> Result<()> {
    cluster.evictions(stage, *seen + 1).await?;
    stage.start_operator(&[])?;
    cluster.evictions(stage, *seen + pods.len()).await?;
    cluster.let_operator_look().await?;
    cluster.wait_ready().await?;
    let mut evicted = cluster.evictions(stage, 0).await?.split_off(*seen);
    evicted.sort();
    ensure!(evicted == pods, "{evicted:?} restarted, rather than {pods:?}");
    *seen += pods.len();
    Ok(())
}

async fn an_operator_that_renders_pods_differently_restarts_none(
    stage: &mut Stage,
    cluster: &Cluster,
) -> Result<()> {
    stage.operator = None;
    let workload = cluster.workload(Graphd);
    let older_template = json!({ "spec": { "template": {
        "metadata": { "annotations": { 
            "nebula-graph.io/applied-hash": "older",
            "nebula-graph.io/startup-flags": null,
        } },
        "spec": { "enableServiceLinks": true },
    } } });
    cluster.patch::<StatefulSet>(&workload, older_template).await?;
    let live = || async { anyhow::Ok(json!(cluster.api::<StatefulSet>().get(&workload).await?)) };
    until("the older template to be observed", || async {
        let live = live().await?;
        ensure!(live["status"]["observedGeneration"] == live["metadata"]["generation"]);
        Ok(())
    })
    .await?;
    ensure!(json!(cluster.replace_pod(Graphd, 0).await?)["spec"]["enableServiceLinks"] == true);
    let pods = cluster.pod_uids().await?;

    stage.start_operator(&[])?;
    cluster.let_operator_look().await?;
    cluster.wait_ready().await?;
    ensure!(live().await?["spec"]["template"]["spec"]["enableServiceLinks"] == false);
    ensure!(
        cluster.pod(Graphd, 0).await?.annotations().contains_key("nebula-graph.io/startup-flags")
    );
    cluster.ensure_replaced(&pods, &[]).await
}
