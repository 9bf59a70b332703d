//! Growing claims, and mounting Secrets.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Secret};
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use nebula_local_cluster::{LocalCluster, NodeSpec, VolumeTopology, wait_for};
use serde_json::{from_value, json, to_value};

use crate::workloads::{self, NAMESPACE, PATIENCE, pod_in_state};

#[tokio::test]
async fn a_claim_grows_unless_its_class_forbids_it() -> Result<()> {
    let cluster = workloads::start().await?;
    cluster.add_node(NodeSpec::new("a")).await?;
    cluster.add_fixed_size_storage_class("fixed", VolumeTopology::Node).await?;
    let claims = Api::<PersistentVolumeClaim>::namespaced(cluster.client(), NAMESPACE);
    let fixed = from_value(json!({
        "metadata": { "name": "data-storaged-1" },
        "spec": {
            "storageClassName": "fixed",
            "accessModes": ["ReadWriteOnce"],
            "resources": { "requests": { "storage": "1Gi" } },
        },
    }))?;
    claims.create(&PostParams::default(), &fixed).await?;
    workloads::create_config(&cluster).await?;
    workloads::create_set(&cluster, "storaged", 2).await?;
    expect_capacity(&cluster, "data-storaged-0", "1Gi").await?;
    expect_capacity(&cluster, "data-storaged-1", "1Gi").await?;

    let grow =
        Patch::Merge(json!({ "spec": { "resources": { "requests": { "storage": "3Gi" } } } }));
    claims.patch("data-storaged-0", &PatchParams::default(), &grow).await?;
    let answer = claims.patch("data-storaged-1", &PatchParams::default(), &grow).await;

    assert!(matches!(&answer, Err(kube::Error::Api(it)) if it.is_forbidden()), "{answer:?}");
    expect_capacity(&cluster, "data-storaged-0", "3Gi").await
}

#[tokio::test]
async fn a_pod_waits_for_its_secret_and_then_reads_it() -> Result<()> {
    let cluster = workloads::start().await?;
    cluster.add_node(NodeSpec::new("a")).await?;
    let container = json!({
        "name": "metad",
        "image": "metad",
        "command": ["/usr/local/nebula/bin/nebula-metad", "--flagfile=/secret/flags"],
        "readinessProbe": { "httpGet": { "path": "/status", "port": 19501 } },
        "volumeMounts": [{ "name": "secret", "mountPath": "/secret" }],
    });
    let volume = json!({ "name": "secret", "secret": { "secretName": "flags" } });
    let spec = json!({ "containers": [container], "volumes": [volume] });
    workloads::create_pod(&cluster, json!({ "name": "metad" }), spec).await?;
    pod_in_state(&cluster, "metad", "ContainerCreating").await?;

    let flags = "--local_ip=metad\n--ws_http_port=19501\n--log_dir=logs\n--data_path=data";
    let secret: Secret =
        from_value(json!({ "metadata": { "name": "flags" }, "stringData": { "flags": flags } }))?;
    Api::namespaced(cluster.client(), NAMESPACE).create(&PostParams::default(), &secret).await?;

    pod_in_state(&cluster, "metad", "Ready").await.map(drop)
}

async fn expect_capacity(cluster: &LocalCluster, name: &str, size: &str) -> Result<()> {
    let claims = Api::<PersistentVolumeClaim>::namespaced(cluster.client(), NAMESPACE);
    let volumes = Api::<PersistentVolume>::all(cluster.client());
    wait_for(&format!("{name} to hold {size}"), PATIENCE, || async {
        let claim = to_value(claims.get(name).await?)?;
        let volume = claim["spec"]["volumeName"].as_str().context("it is not bound")?;
        let volume = to_value(volumes.get(volume).await?)?;
        let seen = [&claim["status"], &volume["spec"]].map(|it| &it["capacity"]["storage"]);
        ensure!(seen == [size, size], "{seen:?}");
        Ok(())
    })
    .await
}
