//! Both charts, from the first install to the uninstall.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::ListParams};
use nebula_crds::{Component::Metad, NebulaCluster};
use nebula_local_cluster::{NodeSpec, wait_for};
use nebula_scenarios::{Cluster, OPERATOR_NAMESPACE, merge, patience};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    helm::{config, output},
    site::Site,
    upgrades::no_pod_restarts_when_an_official_release_is_upgraded,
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

/// Installs or upgrades the default cluster, but for quicker heartbeats. It must be Ready when
/// `--wait` ends.
async fn release_cluster(site: &Site, cluster: &Cluster, storaged: u32) -> Result<()> {
    let quick = json!({ "heartbeat_interval_secs": 1 });
    let values = json!({ "nebula": {
        "graphd": { "config": quick },
        "metad": { "config": quick },
        "storaged": { "config": quick, "replicas": storaged },
    }});
    let mut command = site.helm().await?;
    command.args(["upgrade", "--install", "nebula"]).arg(config("helm/nebula-cluster"));
    command.args(["--namespace", &cluster.namespace, "--values=-", "--wait"]);
    output(&mut command, &values.to_string()).await?;
    let status = cluster.status().await?;
    ensure!(status.is("Ready"), "--wait ended early: {status:#?}");
    cluster.settle_on(storaged).await.map(drop)
}

/// Pod Security refuses a pod's creation, so one that exists was admitted.
pub(crate) async fn wait_pods(
    site: &Site,
    namespace: &str,
    label: &str,
    count: usize,
) -> Result<()> {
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

/// Step 3 of docs/switching.md, over a CRD that the official chart's `crds` folder made.
async fn take_over_the_crd(site: &Site, chart: &Path) -> Result<()> {
    let ours = fs::read_to_string(chart.join("files/crd.yaml"))?;
    let mut theirs: Value = serde_json::from_str(&ours)?;
    theirs["spec"]["versions"][0]["additionalPrinterColumns"] = json!([]);
    site.kubectl(&["create", "--field-manager=helm", "-f-"], &theirs.to_string()).await?;

    let manual = fs::read_to_string(config("../docs/switching.md"))?;
    let command = manual.lines().find_map(|line| line.strip_suffix(" -f config/crd.yaml"));
    let words = command.context("the manual does not apply the CRD")?.split_whitespace();
    site.kubectl(&words.skip(1).chain(["-f-"]).collect::<Vec<_>>(), &ours).await?;
    let mut install = site.helm().await?;
    install.args(["install", "nebula-operator"]).arg(chart);
    output(install.args(["--namespace", OPERATOR_NAMESPACE, "--take-ownership"]), "")
        .await
        .map(drop)
}

/// With no operator, the cluster has only the CRD's default for a status.
async fn waiting_fails_while_no_operator_runs(site: &Site) -> Result<()> {
    let chart = config("helm/nebula-cluster");
    let flags = ["--install", "--wait", "--timeout=3s"];
    let error = site.upgrade("early", &chart, &flags, &json!({})).await.err();
    let error = error.context("--wait succeeded with no pod")?.to_string();
    ensure!(error.contains("InProgress"), "{error}");
    ensure!(site.cluster("nebula-cluster").await?["status"] == json!({ "observedGeneration": -1 }));
    output(site.helm().await?.args(["uninstall", "early", "--namespace=default"]), "")
        .await
        .map(drop)
}

#[tokio::test]
async fn install_scale_upgrade_and_uninstall() -> Result<()> {
    let mut site = Site::start().await?;
    site.local.add_node(NodeSpec::new("node")).await?;
    site.restricted_namespace(OPERATOR_NAMESPACE).await?;
    site.restricted_namespace("graphs").await?;
    take_over_the_crd(&site, &older_chart(&site).await?).await?;
    wait_pods(&site, OPERATOR_NAMESPACE, "app.kubernetes.io/name=nebula-operator", 2).await?;
    site.wait_for_crds().await?;
    waiting_fails_while_no_operator_runs(&site).await?;
    site.run_deployment().await?;

    let cluster = Cluster::new(&site.local, "graphs", "nebula-cluster");
    release_cluster(&site, &cluster, 3).await?;
    wait_pods(&site, "graphs", "app.kubernetes.io/component=exporter", 1).await?;
    let metads = cluster.uids(Metad).await?;
    cluster.create_space("people", 6, 1).await?;
    for storaged in [4, 2] {
        release_cluster(&site, &cluster, storaged).await?;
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

    no_pod_restarts_when_an_official_release_is_upgraded(&site).await?;
    rights_are_narrow(&site).await?;

    let uninstall = ["uninstall", "nebula-operator", "--namespace", OPERATOR_NAMESPACE];
    output(site.helm().await?.args(uninstall), "").await?;
    wait_pods(&site, OPERATOR_NAMESPACE, "app.kubernetes.io/name=nebula-operator", 0).await?;
    let kept = cluster.api::<NebulaCluster>().get(&cluster.name).await?;
    ensure!(kept.metadata.deletion_timestamp.is_none(), "the uninstall deletes the cluster");
    ensure!(cluster.uids(Metad).await? == metads, "metad was restarted");
    Ok(())
}
