//! The production checklist's commands, with its sample.

use std::fs;

use anyhow::{Context, Result, ensure};
use nebula_local_cluster::real_nodes::BRIDGE_ADDRESS;
use nebula_scenarios::{Bucket, OPERATOR_NAMESPACE, apply, schemaless_crd};

use crate::{
    operator_images::{CURRENT_IMAGE, workspace},
    pages,
    site::Site,
};

/// The page tells readers to put in their own zones and sizes.
const OUR_OWN: [(&str, &str); 4] = [
    ("zone-a,zone-b,zone-c", "a,b,c"),
    ("cpu: 2,", "cpu: 200m,"),
    ("cpu: 500m,", "cpu: 100m,"),
    ("memory: 8Gi", "memory: 4Gi"),
];

pub(crate) async fn the_checklist_works_as_written(site: &mut Site) -> Result<()> {
    // The commands name no namespace, so this story shares the default one with the task pages.
    site.namespace = "default".into();
    site.run("kubectl delete secrets app s3-keys --ignore-not-found").await?;
    site.install_operator(&workspace(), CURRENT_IMAGE).await?;
    let rules = schemaless_crd("monitoring.coreos.com", "PrometheusRule", "prometheusrules");
    apply(site.nodes.client(), &rules).await?;
    let bucket = Bucket::start(site.nodes.folder(), (BRIDGE_ADDRESS, 9002).into(), None).await?;

    let outcome = follow_and_check(site, &bucket).await;
    // This cluster refuses to be deleted, and its schedule would back up the next story's.
    let cleaned = site.run(
        "kubectl annotate nc --all nebula-graph.io/delete-protection-
        kubectl delete nebulacronbackups,nebulabackups --all --timeout 2m",
    );
    outcome.and(cleaned.await.map(drop))
}

async fn follow_and_check(site: &Site, bucket: &Bucket) -> Result<()> {
    let folder = tempfile::tempdir()?;
    for path in ["config/samples/production.yaml", "config/monitoring/alerts.yaml"] {
        let text = pages::with_our_store(&pages::read(path)?, &bucket.endpoint)?;
        let text = OUR_OWN.iter().fold(text, |text, (theirs, ours)| text.replace(theirs, ours));
        let copy = folder.path().join(path);
        fs::create_dir_all(copy.parent().context("no folder")?)?;
        fs::write(copy, text)?;
    }
    let page = pages::read("docs/production.md")?;
    pages::run(site, &page, folder.path(), &["condition met", "nebula created"]).await?;

    let findings = site.watch().cluster.status().await?.findings;
    ensure!(findings.is_empty(), "the sample has notices: {findings:#?}");
    for (command, words) in [
        ("kubectl nebula console -e 'SHOW ROLES IN orders'", "\"DBA\""),
        ("kubectl nebula backup", "Complete: "),
        ("! kubectl delete nc nebula", "delete-protection"),
        ("! kubectl scale nc nebula --replicas=1", "ha-mode"),
        (&format!("kubectl get prometheusrules -n {OPERATOR_NAMESPACE} -o yaml"), "OperatorDown"),
    ] {
        let output = site.run(command).await?;
        ensure!(output.contains(words), "`{command}` did not print `{words}`:\n{output}");
    }
    Ok(())
}
