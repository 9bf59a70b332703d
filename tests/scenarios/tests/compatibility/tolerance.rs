//! Manifests as people type them, and what the operator does not support.

use anyhow::{Result, ensure};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Event, Pod, Service},
};
use kube::api::{Api, ApiResource, DynamicObject, ListParams, Patch};
use nebula_crds::{Component::Graphd, NebulaCluster, NebulaClusterStatus};
use nebula_local_cluster::{LocalCluster, wait_for};
use nebula_scenarios::{Cluster, Manifest, Stage, patience};
use serde_json::{Value, json};

use crate::{
    adoption::{ensure_replaced, pod_uids},
    shape::ensure_shape,
};

const UNSUPPORTED: [(&str, &str); 4] = [
    ("apps.nebula-graph.io", "NebulaBackup"),
    ("apps.nebula-graph.io", "NebulaCronBackup"),
    ("apps.nebula-graph.io", "NebulaRestore"),
    ("autoscaling.nebula-graph.io", "NebulaAutoscaler"),
];

fn definition_of(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    json!({
        "metadata": { "name": format!("{plural}.{group}") },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": { "kind": kind, "plural": plural },
            "versions": [{
                "name": "v1alpha1",
                "served": true,
                "storage": true,
                "schema": { "openAPIV3Schema": { "type": "object" } },
            }],
        },
    })
}

#[tokio::test]
async fn odd_manifests_work_or_are_explained_and_stop_no_other() -> Result<()> {
    let mut crds = vec![Stage::crd()?];
    for (group, kind) in UNSUPPORTED {
        crds.push(serde_json::from_value(definition_of(group, kind))?);
    }
    let mut stage = Stage::on(LocalCluster::start_with_crds(&crds).await?).await?;
    stage.add_room(3).await?;
    for (group, kind) in UNSUPPORTED {
        let metadata = json!({ "name": "nightly", "namespace": "default" });
        let version = format!("{group}/v1alpha1");
        stage.apply(&json!({ "apiVersion": version, "kind": kind, "metadata": metadata })).await?;
    }
    // All exist before the operator starts, so that its first list has them.
    let named = |name, spec| Manifest::with_hosts(1).named(name).spec(spec);
    let unreadable = json!({ "graphd": { "resources": { "limits": { "cpu": true } } } });
    let unreadable = stage.create(&named("an-unreadable", unreadable)).await?;
    let kruise =
        json!({ "reference": { "name": "statefulsets.apps.kruise.io", "version": "v1beta1" } });
    let kruise = stage.create(&named("kruise", kruise)).await?;
    let sidecar = json!({ "name": "shipper", "image": "shipper", "comand": ["ship"] });
    let misspelt = json!({ "graphd": { "sidecarContainers": [sidecar] } });
    let misspelt = stage.create(&named("misspelt", misspelt)).await?;
    let config = json!({ "port": 3669, "enable_authorize": true, "slow_query_threshold_us": 5_000_000, "memory_tracker_limit_ratio": 0.7 });
    let cluster = stage.create(&named("nebula", json!({ "graphd": { "config": config } }))).await?;
    stage.start_operator(&[])?;

    cluster.wait_ready().await?;
    wait_degraded(&stage, &unreadable, "spec.graphd: true is not a quantity").await?;
    kruise.wait_reason("InvalidSpec", &["spec.reference.name", "OpenKruise"]).await?;
    ensure!(kruise.list::<StatefulSet>(Graphd).await?.is_empty(), "OpenKruise was ignored");
    wait_degraded(&stage, &kruise, "OpenKruise").await?;
    wait_degraded(&stage, &misspelt, "comand").await?;

    quotes_change_nothing(&cluster).await?;
    graphd_scales_through_the_subresource(&cluster).await?;
    other_kinds_are_warned_of(&cluster).await
}

/// Reads the status alone, since the spec may be unreadable.
async fn wait_degraded(stage: &Stage, cluster: &Cluster, word: &str) -> Result<()> {
    let resource = ApiResource::erase::<NebulaCluster>(&());
    let clusters =
        Api::<DynamicObject>::namespaced_with(stage.local.client(), &cluster.namespace, &resource);
    wait_for(&format!("Degraded over {word}"), patience(), || async {
        let status = clusters.get(&cluster.name).await?.data["status"].take();
        let status: NebulaClusterStatus = serde_json::from_value(status)?;
        let says_so = status.condition("Degraded").is_some_and(|c| c.message.contains(word));
        ensure!(status.is("Degraded") && says_so, "{:#?}", status.conditions);
        Ok(())
    })
    .await
}

async fn quotes_change_nothing(cluster: &Cluster) -> Result<()> {
    let port = json!({ "spec": { "ports": [{ "name": "thrift", "port": 3669 }] } });
    ensure_shape::<Service>(cluster, "nebula-graphd-svc", port).await?;
    let pods = pod_uids(cluster).await?;
    let generation = || async {
        anyhow::Ok(cluster.api::<StatefulSet>().get("nebula-graphd").await?.metadata.generation)
    };
    let unquoted = generation().await?;

    let config = json!({ "port": "3669", "enable_authorize": "true", "slow_query_threshold_us": "5000000", "memory_tracker_limit_ratio": "0.7" });
    cluster.edit(json!({ "graphd": { "config": config } })).await?;
    cluster.wait_ready().await?;
    ensure!(generation().await? == unquoted, "quotes changed the template");
    ensure_replaced(cluster, &pods, &[]).await
}

async fn graphd_scales_through_the_subresource(cluster: &Cluster) -> Result<()> {
    let clusters = cluster.api::<NebulaCluster>();
    let three = Patch::Merge(json!({ "spec": { "replicas": 3 } }));
    clusters.patch_scale("nebula", &Default::default(), &three).await?;
    cluster.wait_ready().await?;

    let scale = clusters.get_scale("nebula").await?.status.unwrap_or_default();
    let selector = ListParams::default().labels(scale.selector.as_deref().unwrap_or_default());
    let selected = cluster.api::<Pod>().list(&selector).await?.items;
    let names: Vec<_> = selected.iter().filter_map(|pod| pod.metadata.name.as_deref()).collect();
    ensure!(scale.replicas == 3, "{scale:?}");
    ensure!(names == ["nebula-graphd-0", "nebula-graphd-1", "nebula-graphd-2"], "{names:?}");
    Ok(())
}

async fn other_kinds_are_warned_of(cluster: &Cluster) -> Result<()> {
    for (_, kind) in UNSUPPORTED {
        cluster.wait_reason("Unsupported", &[kind]).await?;
    }
    wait_for("a warning event", patience(), || async {
        let warnings = "involvedObject.name=nebula,reason=Unsupported,type=Warning";
        let events = cluster.api::<Event>().list(&ListParams::default().fields(warnings)).await?;
        ensure!(!events.items.is_empty(), "there is none");
        Ok(())
    })
    .await
}
