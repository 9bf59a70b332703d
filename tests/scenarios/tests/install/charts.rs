//! Both charts, from the first install to the uninstall.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::ListParams};
use nebula_crds::{Component::Metad, NebulaCluster};
use nebula_local_cluster::{NodeSpec, wait_for};
use nebula_scenarios::{Cluster, Manifest, OPERATOR_NAMESPACE, merge, patience};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    helm::{config, documents, output},
    site::Site,
};

/// The operator's chart as it would have been before `spec.networkPolicy`.
async fn older_chart(site: &Site) -> Result<PathBuf> {
    let (chart, folder) = (config("helm/nebula-operator"), site.local.folder());
    output(Command::new("cp").arg("-R").arg(chart).arg(folder), "").await?;
    let mut crd = nebula_crds::definition();
    let spec = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    merge(&mut spec["properties"], &json!({ "networkPolicy": null }));
    fs::write(folder.join("nebula-operator/files/crd.yaml"), crd.to_string())?;
    Ok(folder.join("nebula-operator"))
}

/// Installs or upgrades the default cluster, but for quicker heartbeats.
async fn release_cluster(site: &Site, storaged: u32) -> Result<String> {
    let quick = json!({ "heartbeat_interval_secs": 1 });
    let values = json!({ "nebula": {
        "graphd": { "config": quick },
        "metad": { "config": quick },
        "storaged": { "config": quick, "replicas": storaged },
    }});
    site.release(&config("helm/nebula-cluster"), "graphs", &values).await
}

/// Pod Security refuses a pod's creation, so one that exists was admitted.
async fn wait_pods(site: &Site, namespace: &str, label: &str, count: usize) -> Result<()> {
    let pods = Api::<Pod>::namespaced(site.local.client(), namespace);
    wait_for(&format!("{count} pods with {label}"), patience(), || async {
        let found = pods.list(&ListParams::default().labels(label)).await?.items.len();
        ensure!(found == count, "there are {found}");
        Ok(())
    })
    .await
}

async fn rights_are_narrow(site: &Site) -> Result<()> {
    ensure!(site.operator_may("get secrets -n graphs").await?);
    for request in [
        "list secrets -n graphs",
        "watch secrets -n graphs",
        "create leases -n graphs",
        "create clusterrolebindings",
        "update clusterroles",
        "patch persistentvolumes",
    ] {
        ensure!(!site.operator_may(request).await?, "it may {request}");
    }
    let forbidden = site.forbidden_requests()?;
    ensure!(forbidden.is_empty(), "{forbidden:#?}");
    Ok(())
}

async fn a_cluster_of_the_official_chart_keeps_its_defaults(site: &Site) -> Result<()> {
    let mut theirs =
        Manifest::with_hosts(1).named("nebula-cluster").spec(json!({ "paused": true }));
    let owned_by_helm = json!({
        "labels": { "app.kubernetes.io/managed-by": "Helm" },
        "annotations": { "meta.helm.sh/release-name": "old", "meta.helm.sh/release-namespace": "default" },
    });
    merge(&mut theirs.0["metadata"], &owned_by_helm);
    site.kubectl(&["create", "-f", "-"], &theirs.0.to_string()).await?;

    let mut command = site.helm().await?;
    command.args(["install", "old"]).arg(config("helm/nebula-cluster"));
    command.args(["--namespace=default", "--dry-run=server", "--output=json"]);
    let release: Value = serde_json::from_str(&output(&mut command, "").await?)?;
    let objects = documents(release["manifest"].as_str().context("no manifest")?)?;
    let spec = &objects[0]["spec"];
    ensure!(spec["metad"]["version"] == "v3.6.0", "{spec}");
    ensure!(spec["coredumpPreservation"].is_object(), "{spec}");
    Ok(())
}

#[tokio::test]
async fn install_scale_upgrade_and_uninstall() -> Result<()> {
    let mut site = Site::start().await?;
    site.local.add_node(NodeSpec::new("node")).await?;
    site.restricted_namespace(OPERATOR_NAMESPACE).await?;
    site.restricted_namespace("graphs").await?;
    site.release(&older_chart(&site).await?, OPERATOR_NAMESPACE, &json!({})).await?;
    wait_pods(&site, OPERATOR_NAMESPACE, "app.kubernetes.io/name=nebula-operator", 2).await?;
    site.kubectl(&["wait", "--for=condition=Established", "--timeout=2m", "crd", "--all"], "")
        .await?;
    site.run_deployment().await?;

    release_cluster(&site, 3).await?;
    let cluster = Cluster::new(&site.local, "graphs", "nebula-cluster");
    cluster.settle_on(3).await?;
    wait_pods(&site, "graphs", "app.kubernetes.io/component=exporter", 1).await?;
    let metads = cluster.uids(Metad).await?;
    cluster.create_space("people", 6, 1).await?;
    for storaged in [4, 2] {
        release_cluster(&site, storaged).await?;
        cluster.settle_on(storaged).await?;
    }

    let use_new_field = || cluster.edit(json!({ "networkPolicy": {} }));
    let refusal = use_new_field().await.err().context("the older CRD has the new field")?;
    ensure!(refusal.to_string().contains("unknown field"), "{refusal}");
    let official = json!({ "scheduler": { "create": true }, "syncPeriod": "0h30m0s" });
    let chart = config("helm/nebula-operator");
    let notes = site.release(&chart, OPERATOR_NAMESPACE, &official).await?;
    ensure!(notes.contains("scheduler is ignored") && notes.contains("syncPeriod is"), "{notes}");
    ensure!(!notes.contains("admissionWebhook"), "{notes}");
    wait_for("the new field to be accepted", patience(), use_new_field).await?;
    cluster.wait_ready().await?;

    rights_are_narrow(&site).await?;
    a_cluster_of_the_official_chart_keeps_its_defaults(&site).await?;

    let uninstall = ["uninstall", "nebula-operator", "--namespace", OPERATOR_NAMESPACE];
    output(site.helm().await?.args(uninstall), "").await?;
    wait_pods(&site, OPERATOR_NAMESPACE, "app.kubernetes.io/name=nebula-operator", 0).await?;
    let kept = cluster.api::<NebulaCluster>().get(&cluster.name).await?;
    ensure!(kept.metadata.deletion_timestamp.is_none(), "the uninstall deletes the cluster");
    ensure!(cluster.uids(Metad).await? == metads, "metad was restarted");
    Ok(())
}
