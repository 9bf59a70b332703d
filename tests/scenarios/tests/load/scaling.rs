//! What a NebulaAutoscaler does to its cluster, and what it says.

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, future::ready};
use k8s_openapi::api::{
    autoscaling::v2::HorizontalPodAutoscaler,
    core::v1::{Event, Pod, Service},
};
use kube::{
    ResourceExt,
    api::ListParams,
    runtime::{WatchStreamExt, watcher},
};
use nebula_crds::{
    Component::{Graphd, Storaged},
    NebulaCluster,
};
use nebula_local_cluster::{MetricsApi, NodeSpec, wait_for};
use nebula_operator::autoscaler::Obstacle;
use nebula_scenarios::{Cluster, Manifest, MetaWrite, Stage, patience};
use serde_json::json;
use strum::VariantNames;
use tokio::time::timeout;

use crate::autoscaler::{Autoscaler, with_requests};

#[tokio::test]
async fn graphd_follows_its_load() -> Result<()> {
    let mut stage = Stage::with_all_crds().await?;
    stage.local.add_node(NodeSpec::new("node")).await?;
    stage.start_operator(&[Stage::BACKUP_IMAGE])?;
    let metrics = MetricsApi::start(&stage.local).await?;
    let (settled, ..) = tokio::try_join!(
        out_and_in(&stage, &metrics),
        what_is_missing_is_named(&stage, &metrics),
        only_one_acts(&stage, &metrics),
        the_cluster_can_hold_it_back(&stage, &metrics),
        a_drain_and_a_roll_go_on(&stage, &metrics),
    )?;
    a_changing_reading_costs_no_request(&stage, &metrics, &settled).await
}

async fn out_and_in(stage: &Stage, metrics: &MetricsApi) -> Result<Autoscaler> {
    let cluster = stage.ready(&with_requests("plain", 1)).await?;
    metrics.set_workload("plain-graphd", 150);
    let scaler = Autoscaler::create(stage, "plain", &cluster, json!({})).await?;
    scaler.wait_graphd(3).await?;
    scaler.wait("Active=True", "ValidMetricFound", "cpu").await?;
    scaler.wait("AbleToScale=True", "ReadyForNewScale", "").await?;
    let graphd = scaler.wait("Ready=True", "NebulaClusterReady", "").await?.graphd_status;
    ensure!((graphd.current_replicas, graphd.desired_replicas) == (3, 3), "{graphd:?}");
    let reading = graphd.current_metrics.first().context("no metrics")?.json();
    ensure!(reading["resource"]["current"]["averageUtilization"].is_number(), "{reading}");
    ensure!(graphd.last_scale_time.is_some());

    metrics.set_workload("plain-graphd", 1000);
    scaler.wait_graphd(4).await?;
    scaler.wait("Limited=True", "TooManyReplicas", "").await?;

    // A faulty edit is named, and the earlier policy goes on.
    scaler.edit_policy(json!({ "minReplicas": 5 })).await?;
    scaler.wait("Ready=False", "InvalidSpec", "minReplicas (5)").await?;
    scaler.edit_policy(json!({ "minReplicas": 2, "behavior": { "scaleDwon": {} } })).await?;
    scaler.wait("Ready=False", "WriteRefused", "scaleDwon").await?;
    ensure!(json!(scaler.hpa().await?)["spec"]["minReplicas"] == 1);
    scaler.edit_policy(json!({ "behavior": { "scaleDwon": null } })).await?;
    scaler.wait("Ready=True", "NebulaClusterReady", "").await?;

    let last = watcher::Config::default().fields("metadata.name=plain-graphd-3");
    let mut changes = watcher::watcher(cluster.api::<Pod>(), last).applied_objects().boxed();
    changes.try_next().await?;
    metrics.set_workload("plain-graphd", 10);
    let mut deleted = changes.try_filter(|pod| ready(pod.metadata.deletion_timestamp.is_some()));
    let leaving = timeout(patience(), deleted.try_next()).await??.context("the watch ended")?;
    it_serves_on_while_it_leaves_the_service(&cluster, leaving).await?;
    scaler.wait_graphd(2).await?;
    scaler.wait("Limited=True", "TooFewReplicas", "").await?;
    Ok(scaler)
}

/// The local cluster has no endpoints. So this checks what makes Kubernetes take a pod out of a
/// Service before it signals the daemon.
async fn it_serves_on_while_it_leaves_the_service(cluster: &Cluster, pod: Pod) -> Result<()> {
    let (pod, service) = (json!(pod), cluster.api::<Service>().get("plain-graphd-svc").await?);
    let pause = pod["spec"]["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"].as_i64();
    let grace = pod["metadata"]["deletionGracePeriodSeconds"].as_i64();
    ensure!(pause >= Some(5) && grace > pause, "a pause of {pause:?} within {grace:?}");
    ensure!(json!(service)["spec"]["publishNotReadyAddresses"] != true);
    Ok(())
}

async fn what_is_missing_is_named(stage: &Stage, metrics: &MetricsApi) -> Result<()> {
    let cluster = Cluster::new(&stage.local, "default", "late");
    let scaler = Autoscaler::create(stage, "late", &cluster, json!({ "metrics": null })).await?;
    scaler.wait("AbleToScale=False", "ClusterNotFound", "`late`").await?;
    ensure!(scaler.hpa().await?.is_none());
    wait_for("a warning", patience(), || async {
        let about = "involvedObject.apiVersion=autoscaling.nebula-graph.io/v1alpha1";
        let warnings = format!("{about},reason=ClusterNotFound,type=Warning");
        let events = cluster.api::<Event>().list(&ListParams::default().fields(&warnings)).await?;
        ensure!(events.items.len() == 1, "there are {}", events.items.len());
        Ok(())
    })
    .await?;

    let manifest = Manifest::with_hosts(1).named("late");
    let kruise = json!({ "reference": { "name": "statefulsets.apps.kruise.io" } });
    stage.create(&manifest.clone().spec(kruise)).await?.wait_reason("InvalidSpec", &[]).await?;
    scaler.wait("Active=False", "ClusterNotManaged", "").await?;

    stage.ready(&manifest).await?;
    scaler.wait("Active=False", "MissingMetrics", "metrics-server").await?;
    metrics.set_workload("late-graphd", 160);
    scaler.wait("Ready=False", "MissingRequests", "cpu in container graphd; set").await?;
    ensure!(scaler.count().await? == 1);

    // With no metrics in the policy, the target is 80% of the request.
    cluster.edit(json!({ "graphd": { "resources": { "requests": { "cpu": "100m" } } } })).await?;
    scaler.wait_graphd(2).await?;
    scaler.wait("Ready=True", "NebulaClusterReady", "").await.map(drop)
}

async fn only_one_acts(stage: &Stage, metrics: &MetricsApi) -> Result<()> {
    let cluster = stage.ready(&with_requests("twice", 1)).await?;
    metrics.set_workload("twice-graphd", 1000);
    let first = Autoscaler::create(stage, "first", &cluster, json!({ "maxReplicas": 2 })).await?;
    let second = Autoscaler::create(stage, "second", &cluster, json!({ "maxReplicas": 3 })).await?;
    second.wait("Active=False", "AnotherAutoscaler", "NebulaAutoscaler first").await?;
    first.wait_graphd(2).await?;
    first.wait("Ready=True", "NebulaClusterReady", "").await?;
    ensure!(second.hpa().await?.is_none());

    first.delete().await?;
    second.wait_graphd(3).await?;
    ensure!(first.hpa().await?.is_none(), "the HPA has outlived its autoscaler");

    let mut own = json!(second.hpa().await?);
    own["metadata"] = json!({ "name": "second-graphd-2", "namespace": "default" });
    (own["spec"]["maxReplicas"], own["status"]) = (json!(4), json!(null));
    stage.apply(&own).await?;
    second
        .wait("Ready=False", "AnotherAutoscaler", "HorizontalPodAutoscaler second-graphd-2")
        .await?;
    second.wait_graphd(4).await?;

    // An HPA that merely has the name is left alone.
    own["metadata"]["name"] = json!("second-graphd");
    own["spec"]["scaleTargetRef"] =
        json!({ "apiVersion": "apps/v1", "kind": "Deployment", "name": "web" });
    stage.apply(&own).await?;
    let hpas = cluster.api::<HorizontalPodAutoscaler>();
    hpas.delete("second-graphd-2", &Default::default()).await?;
    second.wait("Ready=False", "WriteRefused", "the name second-graphd is taken").await?;
    hpas.delete("second-graphd", &Default::default()).await?;
    second.wait_graphd(3).await
}

async fn the_cluster_can_hold_it_back(stage: &Stage, metrics: &MetricsApi) -> Result<()> {
    let cluster = stage.ready(&with_requests("held", 1)).await?;
    metrics.set_workload("held-graphd", 10);
    let scaler = Autoscaler::create(stage, "held", &cluster, json!({})).await?;
    scaler.wait("Ready=True", "NebulaClusterReady", "").await?;
    let ha_mode = json!({ "metadata": { "annotations": { "nebula-graph.io/ha-mode": "true" } } });
    cluster.patch::<NebulaCluster>("held", ha_mode).await?;
    scaler.wait_graphd(2).await?;
    scaler.wait("Limited=True", "TooFewReplicas", "ha-mode").await?;

    // Even a limit that the count is outside of has no effect meanwhile.
    for (field, reason, fewest) in
        [("paused", "ClusterPaused", 3), ("suspend", "ClusterSuspended", 4)]
    {
        cluster.edit(json!({ field: true })).await?;
        scaler.wait("Active=False", reason, field).await?;
        scaler.edit_policy(json!({ "minReplicas": fewest })).await?;
        let status = scaler.wait("Ready=False", reason, field).await?;
        ensure!(scaler.hpa().await?.is_none() && scaler.count().await? == fewest - 1);
        ensure!(status.graphd_status.last_scale_time.is_some(), "{status:?}");
        cluster.edit(json!({ field: null })).await?;
        scaler.wait_graphd(fewest).await?;
    }
    Ok(())
}

async fn a_drain_and_a_roll_go_on(stage: &Stage, metrics: &MetricsApi) -> Result<()> {
    let cluster = stage.ready(&with_requests("busy", 4)).await?;
    let space = cluster.create_space("people", 6, 3).await?;
    let scaler = Autoscaler::create(stage, "busy", &cluster, json!({})).await?;
    let (before, graphd) = (cluster.uids(Storaged).await?, cluster.uids(Graphd).await?);
    cluster.model(|model| model.hold_moves(space));
    cluster.scale(3).await?;
    wait_for("moves", patience(), || async {
        ensure!(cluster.model(|model| !model.pending_moves().is_empty()));
        Ok(())
    })
    .await?;
    let jobs = || cluster.model(|model| Vec::from_iter(model.jobs_in_flight(space)));
    let drain = jobs();
    for (load, count) in [(150, 3), (100, 2)] {
        metrics.set_workload("busy-graphd", load);
        scaler.wait_graphd(count).await?;
    }
    cluster.wait_reason("Draining", &[]).await?;
    ensure!(drain.len() == 1 && jobs() == drain, "the job {drain:?} became {:?}", jobs());
    ensure!(!cluster.meta_writes().contains(&MetaWrite::Stop), "the job was stopped");

    // The roll waits for the drain, so it is certain to be under way when the load changes again.
    cluster.edit(json!({ "storaged": { "env": [{ "name": "TZ", "value": "UTC" }] } })).await?;
    cluster.model(|model| model.release_moves(space));
    wait_for("the first restart", patience(), || async {
        ensure!(cluster.uids(Storaged).await?.get(&2) != before.get(&2));
        Ok(())
    })
    .await?;
    metrics.set_workload("busy-graphd", 200);
    scaler.wait_graphd(4).await?;
    cluster.settle_on(3).await?;
    let stops = stage.operator_requests()?.into_iter().filter(|it| {
        let stops = it.subresource == "eviction" || (it.verb == "delete" && it.resource == "pods");
        stops && it.code < 300 && it.name.starts_with("busy-")
    });
    let stops: Vec<_> = stops.map(|it| it.name).collect();
    ensure!(stops == ["busy-storaged-2", "busy-storaged-1", "busy-storaged-0"], "{stops:?}");
    ensure!(cluster.pods(Graphd).await?[&0].uid().as_ref() == graphd.get(&0));
    Ok(())
}

async fn a_changing_reading_costs_no_request(
    stage: &Stage,
    metrics: &MetricsApi,
    scaler: &Autoscaler,
) -> Result<()> {
    // This edit has status written, so the minute in which readings are not begins now.
    scaler.edit_policy(json!({ "maxReplicas": 5 })).await?;
    scaler.wait("Ready=True", "NebulaClusterReady", "").await?;
    let requests = || {
        let mut all = stage.operator_requests()?;
        all.retain(|it| it.verb != "watch" && (it.name.is_empty() || it.name.starts_with("plain")));
        all.retain(|it| it.resource.ends_with("autoscalers"));
        anyhow::Ok(all.len())
    };
    let mut counts = Vec::new();
    for load in [20, 30, 40, 50] {
        metrics.set_workload("plain-graphd", load);
        wait_for("the HPA to read it", patience(), || async {
            let reading = &json!(scaler.hpa().await?)["status"]["currentMetrics"][0]["resource"];
            ensure!(reading["current"]["averageUtilization"] == load / 2, "{reading}");
            Ok(())
        })
        .await?;
        counts.push(requests()?);
    }
    ensure!(counts.iter().all(|count| *count == counts[0]), "{counts:?}");
    Ok(())
}

#[test]
fn the_manual_has_every_reason_of_an_autoscaler() {
    let manual = include_str!("../../../../docs/load.md");
    for reason in Obstacle::VARIANTS {
        assert!(manual.contains(&format!("`{reason}`")), "docs/load.md lacks {reason}");
    }
}
