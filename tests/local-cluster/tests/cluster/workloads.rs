//! NebulaGraph workloads written by hand, and ways to watch them.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, ContainerStatus, Pod};
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use nebula_local_cluster::{LocalCluster, wait_for};
use nebula_stand_in::Addr;
use serde_json::{Value, from_value, json};

pub(crate) const NAMESPACE: &str = "graphs";
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) async fn start() -> Result<LocalCluster> {
    let cluster = LocalCluster::start().await?;
    cluster.create_namespace(NAMESPACE).await?;
    Ok(cluster)
}

pub(crate) fn first_host(daemon: &str) -> Addr {
    Addr::new(format!("{daemon}-0.{daemon}.{NAMESPACE}.svc.cluster.local"), 9500)
}

pub(crate) async fn create_config(cluster: &LocalCluster) -> Result<()> {
    let flags = format!(
        "--port=9500\n--ws_http_port=19500\n--heartbeat_interval_secs=1\n--log_dir=logs\n\
         --data_path=data/db\n--meta_server_addrs={}\n--zone_list=ignored\n",
        first_host("metad")
    );
    let config: ConfigMap =
        from_value(json!({ "metadata": { "name": "config" }, "data": { "flags": flags } }))?;
    Api::namespaced(cluster.client(), NAMESPACE).create(&PostParams::default(), &config).await?;
    Ok(())
}

/// Each pod asks for one processor and has one claim. The image is named after the daemon.
pub(crate) async fn create_set(cluster: &LocalCluster, daemon: &str, replicas: i32) -> Result<()> {
    let labels = json!({ "app.kubernetes.io/cluster": "nebula", "daemon": daemon });
    let container = json!({
        "name": daemon,
        "image": daemon,
        "command": [format!("/usr/local/nebula/bin/nebula-{daemon}")],
        "args": [
            "--flagfile=etc/nebula.conf",
            format!("--local_ip=$(POD).{daemon}.{NAMESPACE}.svc.cluster.local"),
        ],
        "env": [{ "name": "POD", "valueFrom": { "fieldRef": { "fieldPath": "metadata.name" } } }],
        "ports": [{ "name": "http", "containerPort": 19500 }],
        "readinessProbe": { "httpGet": { "path": "/status", "port": "http" }, "periodSeconds": 600 },
        "resources": { "requests": { "cpu": "1" } },
        "volumeMounts": [
            { "name": "data", "mountPath": "/usr/local/nebula/data", "subPath": "data" },
            { "name": "config", "mountPath": "/usr/local/nebula/etc/nebula.conf", "subPath": "a" },
        ],
    });
    let config = json!({ "name": "config", "items": [{ "key": "flags", "path": "a" }] });
    let set: StatefulSet = from_value(json!({
        "metadata": { "name": daemon },
        "spec": {
            "replicas": replicas,
            "serviceName": daemon,
            "podManagementPolicy": "Parallel",
            "selector": { "matchLabels": labels },
            "template": {
                "metadata": { "labels": labels },
                "spec": {
                    "containers": [container],
                    "volumes": [{ "name": "config", "configMap": config }],
                },
            },
            "volumeClaimTemplates": [{
                "metadata": { "name": "data" },
                "spec": {
                    "accessModes": ["ReadWriteOnce"],
                    "resources": { "requests": { "storage": "1Gi" } },
                },
            }],
        },
    }))?;
    Api::namespaced(cluster.client(), NAMESPACE).create(&PostParams::default(), &set).await?;
    Ok(())
}

/// Unless `metadata` has labels, the pod belongs to the NebulaGraph cluster `nebula`.
pub(crate) async fn create_pod(
    cluster: &LocalCluster,
    mut metadata: Value,
    spec: Value,
) -> Result<()> {
    if metadata["labels"].is_null() {
        metadata["labels"] = json!({ "app.kubernetes.io/cluster": "nebula" });
    }
    let pod = from_value(json!({ "metadata": metadata, "spec": spec }))?;
    pods(cluster).create(&PostParams::default(), &pod).await?;
    Ok(())
}

pub(crate) async fn scale(cluster: &LocalCluster, daemon: &str, replicas: i32) -> Result<()> {
    let sets = Api::<StatefulSet>::namespaced(cluster.client(), NAMESPACE);
    let patch = Patch::Merge(json!({ "spec": { "replicas": replicas } }));
    sets.patch(daemon, &PatchParams::default(), &patch).await?;
    Ok(())
}

pub(crate) fn pods(cluster: &LocalCluster) -> Api<Pod> {
    Api::namespaced(cluster.client(), NAMESPACE)
}

pub(crate) fn container(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.first()
}

/// `Ready`, `Running`, or the reason why the pod is neither.
pub(crate) fn state(pod: &Pod) -> &str {
    let conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    for condition in conditions {
        match (condition.type_.as_str(), condition.status.as_str()) {
            ("Ready", "True") => return "Ready",
            ("PodScheduled", "False") => return condition.reason.as_deref().unwrap_or_default(),
            _ => {}
        }
    }
    match container(pod).and_then(|container| container.state.as_ref()) {
        Some(state) if state.running.is_some() => "Running",
        Some(state) => state.waiting.as_ref().and_then(|it| it.reason.as_deref()).unwrap_or("Over"),
        None => "New",
    }
}

pub(crate) async fn pod_in_state(cluster: &LocalCluster, name: &str, wanted: &str) -> Result<Pod> {
    wait_for(&format!("{name} to be {wanted}"), PATIENCE, || async {
        let pod = pods(cluster).get(name).await?;
        ensure!(state(&pod) == wanted, "{}: {:?}", state(&pod), container(&pod));
        Ok(pod)
    })
    .await
}
