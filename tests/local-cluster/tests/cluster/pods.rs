//! Pods that the simulated kubelet runs on the stand-in.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::DeleteParams;
use kube::{Api, ResourceExt};
use nebula_local_cluster::{LocalCluster, NodeSpec, wait_for};
use serde_json::json;

use crate::workloads::{self, NAMESPACE, PATIENCE, container, first_host, pod_in_state, pods};

const METAD: &str = "metad-0";

#[tokio::test]
async fn a_pod_goes_through_every_fault_and_recovers() -> Result<()> {
    let cluster = workloads::start().await?;
    let nebula = cluster.nebula(NAMESPACE, "nebula");
    let metad_runs = || nebula.with_model(|model| model.is_running(&first_host("metad")));
    cluster.add_node(NodeSpec::new("a")).await?;

    cluster.make_unpullable("metad");
    workloads::create_set(&cluster, "metad", 1).await?;
    pod_in_state(&cluster, METAD, "ContainerCreating").await?;
    workloads::create_config(&cluster).await?;
    pod_in_state(&cluster, METAD, "ImagePullBackOff").await?;
    cluster.make_pullable("metad");
    pod_in_state(&cluster, METAD, "Ready").await?;

    cluster.kill_container(NAMESPACE, METAD);
    wait_for("one restart", PATIENCE, || async {
        let pod = pod_in_state(&cluster, METAD, "Ready").await?;
        let status = container(&pod).context("no status")?;
        let last_exit = status.last_state.as_ref().and_then(|state| state.terminated.as_ref());
        let seen = (status.restart_count, last_exit.map(|exit| exit.exit_code));
        ensure!(seen == (1, Some(137)), "{status:?}");
        Ok(())
    })
    .await?;

    cluster.start_crash_loop(NAMESPACE, METAD);
    pod_in_state(&cluster, METAD, "CrashLoopBackOff").await?;
    replace_metad(&cluster).await?;
    pod_in_state(&cluster, METAD, "CrashLoopBackOff").await?;
    assert!(!metad_runs());
    cluster.end_crash_loop(NAMESPACE, METAD);
    let before_failure = pod_in_state(&cluster, METAD, "Ready").await?;

    cluster.fail_node("a").await?;
    assert!(!metad_runs());
    pods(&cluster).delete(METAD, &DeleteParams::default()).await?;
    assert_eq!(pod_in_state(&cluster, METAD, "Running").await?.uid(), before_failure.uid());
    cluster.restore_node("a").await?;
    assert_ne!(pod_in_state(&cluster, METAD, "Ready").await?.uid(), before_failure.uid());
    Ok(())
}

#[tokio::test]
async fn readiness_follows_the_daemon_and_data_follows_the_claim() -> Result<()> {
    let cluster = workloads::start().await?;
    let nebula = cluster.nebula(NAMESPACE, "nebula");
    let (metad, storaged) = (first_host("metad"), first_host("storaged"));
    let is_registered = || nebula.with_model(|model| model.is_registered(&storaged));
    cluster.add_node(NodeSpec::new("a")).await?;
    workloads::create_config(&cluster).await?;
    workloads::create_set(&cluster, "metad", 1).await?;
    workloads::create_set(&cluster, "storaged", 1).await?;

    pod_in_state(&cluster, METAD, "Ready").await?;
    pod_in_state(&cluster, "storaged-0", "Running").await?;
    nebula.with_model(|model| model.add_hosts(&metad, std::slice::from_ref(&storaged))).unwrap();
    pod_in_state(&cluster, "storaged-0", "Ready").await?;

    replace_metad(&cluster).await?;
    pod_in_state(&cluster, METAD, "Ready").await?;
    assert!(is_registered());

    workloads::scale(&cluster, "metad", 0).await?;
    let claims = Api::<PersistentVolumeClaim>::namespaced(cluster.client(), NAMESPACE);
    claims.delete("data-metad-0", &DeleteParams::default()).await?;
    wait_for("the claim to go", PATIENCE, || async {
        ensure!(claims.get_opt("data-metad-0").await?.is_none(), "it exists");
        Ok(())
    })
    .await?;
    workloads::scale(&cluster, "metad", 1).await?;
    pod_in_state(&cluster, METAD, "Ready").await?;
    assert!(!is_registered());
    Ok(())
}

#[tokio::test]
async fn add_ons_just_run_and_only_official_pods_may_use_a_shell() -> Result<()> {
    let cluster = workloads::start().await?;
    cluster.add_node(NodeSpec::new("a")).await?;
    let script = "exec /usr/local/nebula/bin/nebula-metad --local_ip=$(hostname) --log_dir=logs \
                  --data_path=data --license_manager_url=manager:9119";
    let shell = json!({ "containers": [{
        "name": "metad",
        "image": "metad",
        "command": ["/bin/sh", "-ecx", script],
        "readinessProbe": { "httpGet": { "path": "/status", "port": 11000 } },
    }] });
    let official = json!({ "name": "official", "annotations": { "nebula-graph.io/cm-hash": "1" } });
    let add_on =
        json!({ "name": "add-on", "labels": { "app.kubernetes.io/component": "exporter" } });
    let entrypoint = json!({ "containers": [{ "name": "exporter", "image": "exporter" }] });

    workloads::create_pod(&cluster, official, shell.clone()).await?;
    workloads::create_pod(&cluster, json!({ "name": "other" }), shell).await?;
    workloads::create_pod(&cluster, add_on, entrypoint).await?;

    pod_in_state(&cluster, "official", "Ready").await?;
    pod_in_state(&cluster, "add-on", "Ready").await?;
    pod_in_state(&cluster, "other", "CrashLoopBackOff").await.map(drop)
}

async fn replace_metad(cluster: &LocalCluster) -> Result<()> {
    let old = pods(cluster).get(METAD).await?.uid();
    pods(cluster).delete(METAD, &DeleteParams::default()).await?;
    wait_for("a new metad pod", PATIENCE, || async {
        ensure!(pods(cluster).get(METAD).await?.uid() != old, "the old one");
        Ok(())
    })
    .await
}
