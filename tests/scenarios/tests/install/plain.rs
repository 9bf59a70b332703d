//! Installing with kubectl alone, and our own samples.

use std::fs;

use anyhow::{Context, Result, ensure};
use nebula_local_cluster::{NodeSpec, wait_for};
use nebula_scenarios::{Cluster, Manifest, patience};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    helm::{config, output},
    site::{FREE_PORTS, PROGRAM, Site},
};

async fn without_the_crd_the_operator_says_what_to_do(site: &Site) -> Result<()> {
    let mut command = Command::new(PROGRAM);
    command.env("KUBECONFIG", site.local.admin_kubeconfig()).args(FREE_PORTS);
    let ended = tokio::time::timeout(patience(), output(&mut command, "")).await?;
    let complaint = ended.err().context("it ended with success")?.to_string();
    ensure!(complaint.contains("nebula-operator crds | kubectl apply -f -"), "{complaint}");
    Ok(())
}

/// Both ways: kubectl reads YAML 1.1, in which many words are not text.
async fn render_and_kubectl_read_alike(site: &Site) -> Result<()> {
    let words = ["on", "y", "No", "null", "0644", "1_000", "1e3", "2024-01-01", "\ta\nb", "a\n\n"];
    let annotations: Value = words.into_iter().map(|word| (word, word)).collect();
    let manifest = Manifest::with_hosts(1).spec(json!({ "metad": { "annotations": annotations } }));
    let yaml =
        output(Command::new(PROGRAM).args(["render", "-f-"]), &manifest.0.to_string()).await?;
    let reread = ["create", "--dry-run=client", "--validate=false", "-f-", "-o=json"];
    let reread = site.kubectl(&reread, &yaml).await?;
    let objects = serde_json::Deserializer::from_str(&reread).into_iter::<Value>();
    let objects = objects.collect::<Result<Vec<_>, _>>()?;
    let metad = objects.iter().find(|object| object["kind"] == "StatefulSet").context("none")?;
    let found = &metad["spec"]["template"]["metadata"]["annotations"];
    ensure!(words.iter().all(|word| found[word] == *word), "{found}");

    let typed = fs::read_to_string(config("samples/minimal.yaml"))?
        + "    config: {a: on, b: 0644, c: 1e3, d: 0.80, e: 1_000, f: 'no'}\n";
    let stored = site.kubectl(&["create", "--dry-run=server", "-f-", "-o=json"], &typed).await?;
    let mut stored: Value = serde_json::from_str(&stored)?;
    stored["metadata"] = json!({ "name": "nebula" });
    let render =
        async |text: &str| output(Command::new(PROGRAM).args(["render", "-f-"]), text).await;
    let rendered = render(&typed).await?;
    ensure!(rendered == render(&stored.to_string()).await?, "{stored}\n{rendered}");
    site.kubectl(&["create", "--dry-run=server", "-f-"], &rendered).await.map(drop)
}

/// A CRD that drops part of the status is not this operator's.
async fn a_stale_crd_is_named_until_it_is_replaced(site: &Site, cluster: &Cluster) -> Result<()> {
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/metaLeader";
    let older = json!([{ "op": "remove", "path": field }]).to_string();
    let crd = "crd/nebulaclusters.apps.nebula-graph.io";
    site.kubectl(&["patch", crd, "--type=json", "--patch", &older], "").await?;
    cluster.edit(json!({ "graphd": { "replicas": 2 } })).await?;
    cluster.wait_reason("StaleCrd", &["nebula-operator crds"]).await?;

    site.kubectl(&["apply", "-f", "-"], &fs::read_to_string(config("crd.yaml"))?).await?;
    cluster.wait_ready().await.map(drop)
}

#[tokio::test]
async fn the_manifest_applies_twice_and_runs_the_samples() -> Result<()> {
    let mut site = Site::start().await?;
    without_the_crd_the_operator_says_what_to_do(&site).await?;
    for file in ["crd.yaml", "crd.yaml", "install.yaml", "install.yaml"] {
        site.kubectl(&["apply", "-f", "-"], &fs::read_to_string(config(file))?).await?;
    }
    site.wait_for_crds().await?;
    for zone in ["zone-a", "zone-b", "zone-c"] {
        site.local.add_node(NodeSpec::new(zone).zone(zone)).await?;
    }
    site.run_deployment().await?;

    let mut clusters = Vec::new();
    for sample in ["minimal", "production"] {
        site.restricted_namespace(sample).await?;
        let yaml = fs::read_to_string(config(&format!("samples/{sample}.yaml")))?;
        site.kubectl(&["apply", "-n", sample, "-f", "-"], &yaml).await?;
        clusters.push(Cluster::new(&site.local, sample, "nebula"));
    }
    clusters[1].put_password("app", "secret").await?;
    let even = Manifest::with_hosts(1).spec(json!({ "metad": { "replicas": 2 } }));
    let refusal = site.kubectl(&["apply", "-f", "-"], &even.0.to_string()).await.err();
    ensure!(refusal.context("two metads are accepted")?.to_string().contains("must be odd"));
    render_and_kubectl_read_alike(&site).await?;

    for cluster in &clusters {
        cluster.wait_ready().await.with_context(|| cluster.namespace.clone())?;
    }
    wait_for("the shipped admission policy to protect a cluster", patience(), || async {
        let delete = ["delete", "--dry-run=server", "-n", "production", "nebulacluster/nebula"];
        let refusal = site.kubectl(&delete, "").await.err().context("it can be deleted")?;
        ensure!(refusal.to_string().contains("protected"), "{refusal}");
        Ok(())
    })
    .await?;
    a_stale_crd_is_named_until_it_is_replaced(&site, &clusters[0]).await?;
    let forbidden = site.forbidden_requests()?;
    ensure!(forbidden.is_empty(), "{forbidden:#?}");
    Ok(())
}
