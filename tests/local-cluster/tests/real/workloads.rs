//! StatefulSets shaped like the operator's.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::Api;
use kube::api::PostParams;
use nebula_local_cluster::{LocalCluster, quick_flags, wait_for};
use nebula_stand_in::{Addr, Role};
use serde_json::{Value, from_value, json, to_value};

pub(crate) const NAMESPACE: &str = "graphs";
pub(crate) const CLUSTER: &str = "nebula";
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
const HOME: &str = "/usr/local/nebula";

fn name_and_port(role: Role) -> (&'static str, u16) {
    match role {
        Role::Meta => ("metad", 9559),
        Role::Storage => ("storaged", 9779),
        Role::Graph => ("graphd", 9669),
    }
}

fn domain(daemon: &str) -> String {
    format!("{daemon}-headless.{NAMESPACE}.svc.cluster.local")
}

pub(crate) fn three_hosts(role: Role) -> [Addr; 3] {
    let (daemon, port) = name_and_port(role);
    [0, 1, 2].map(|ordinal| Addr::new(format!("{daemon}-{ordinal}.{}", domain(daemon)), port))
}

fn flag_file(role: Role) -> String {
    let (daemon, port) = name_and_port(role);
    let quick = quick_flags(role).into_iter().map(|(name, value)| format!("--{name}={value}\n"));
    format!(
        "--port={port}\n--ws_http_port=1{port}\n--ws_ip=0.0.0.0\n--pid_file=pids/{daemon}.pid\n\
         --log_dir=logs\n--logtostderr=true\n--redirect_stdout=false\n--local_config=true\n\
         --containerized=true\n--data_path=data/db\n--cluster_id_path=data/db/cluster.id\n{}",
        quick.collect::<String>()
    )
}

pub(crate) async fn create(cluster: &LocalCluster, role: Role, replicas: i32) -> Result<()> {
    let (daemon, port) = name_and_port(role);
    let config: ConfigMap = from_value(
        json!({ "metadata": { "name": daemon }, "data": { "flags": flag_file(role) } }),
    )?;
    Api::namespaced(cluster.client(), NAMESPACE).create(&PostParams::default(), &config).await?;

    let metads = three_hosts(Role::Meta).map(|addr| addr.to_string()).join(",");
    let container = json!({
        "name": daemon,
        "image": daemon,
        "command": [format!("{HOME}/bin/nebula-{daemon}")],
        "args": [
            format!("--flagfile={HOME}/etc/nebula.conf"),
            format!("--meta_server_addrs={metads}"),
            format!("--local_ip=$(POD).{}", domain(daemon)),
            "--daemonize=false",
        ],
        "workingDir": HOME,
        "env": [{ "name": "POD", "valueFrom": { "fieldRef": { "fieldPath": "metadata.name" } } }],
        "ports": [{ "name": "thrift", "containerPort": port }],
        "readinessProbe": { "tcpSocket": { "port": port }, "timeoutSeconds": 5 },
        "volumeMounts": [
            { "name": "data", "mountPath": format!("{HOME}/data"), "subPath": "data" },
            { "name": "logs", "mountPath": format!("{HOME}/logs") },
            { "name": "pids", "mountPath": format!("{HOME}/pids") },
            { "name": "config", "mountPath": format!("{HOME}/etc/nebula.conf"), "subPath": "flags" },
        ],
    });
    let labels =
        json!({ "app.kubernetes.io/cluster": CLUSTER, "app.kubernetes.io/component": daemon });
    let set: StatefulSet = from_value(json!({
        "metadata": { "name": daemon },
        "spec": {
            "replicas": replicas,
            "serviceName": format!("{daemon}-headless"),
            "podManagementPolicy": "Parallel",
            "selector": { "matchLabels": labels },
            "template": {
                "metadata": { "labels": labels },
                "spec": {
                    "securityContext": { "runAsUser": 999, "runAsGroup": 998 },
                    "containers": [container],
                    "volumes": [
                        { "name": "config", "configMap": { "name": daemon } },
                        { "name": "logs", "emptyDir": {} },
                        { "name": "pids", "emptyDir": {} },
                    ],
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

pub(crate) fn pods(cluster: &LocalCluster) -> Api<Pod> {
    Api::namespaced(cluster.client(), NAMESPACE)
}

/// Waits until the pod, as JSON, passes `check`.
pub(crate) async fn pod_where(
    cluster: &LocalCluster,
    name: &str,
    check: impl Fn(&Value) -> bool,
) -> Result<Value> {
    wait_for(&format!("the pod {name}"), PATIENCE, || async {
        let pod = to_value(pods(cluster).get(name).await?)?;
        ensure!(check(&pod), "{}", container(&pod));
        Ok(pod)
    })
    .await
}

pub(crate) fn container(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

pub(crate) fn is_ready(pod: &Value) -> bool {
    container(pod)["ready"] == true
}
