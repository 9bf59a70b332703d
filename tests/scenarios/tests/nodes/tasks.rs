//! The commands of the manual's task pages, read from the pages and run in their order.

use std::{fs, time::Instant};

use anyhow::{Context, Result, ensure};
use nebula_local_cluster::{NETWORK_STORAGE_CLASS, real_nodes::BRIDGE_ADDRESS};
use nebula_scenarios::{Bucket, Data, Manifest};
use serde_json::json;

use crate::{
    clients::{connect, fill},
    pages,
    site::{Site, claim, manifest},
};

/// A page, and what its commands must print.
type Task = (&'static str, &'static [&'static str]);

const ON_PODS: [Task; 5] = [
    ("scaling", &["unregister nebula-storaged-[3-4]", "nebula scaled"]),
    ("updates", &["restart nebula-storaged-1", "default/nebula is Ready"]),
    ("configuration", &["nebula patched"]),
    ("node-maintenance", &["pod/nebula-storaged-0 evicted", "uncordoned"]),
    ("replacing-members", &["nebula patched\n", "condition met"]),
];
const ON_DATA: [Task; 5] = [
    ("volumes", &["200Gi"]),
    ("suspend", &["condition met"]),
    ("failover", &["rebuild nebula-storaged-1", "default/nebula is Ready"]),
    ("accounts", &["Empty set", "secret/app configured"]),
    ("backup", &["Complete: ", "\"people\""]),
];

/// The cluster that the pages assume, as a user of the README would have it.
fn three_hosts() -> Manifest {
    // A drained pod can start on another node only if its volumes can follow it.
    let movable = claim(NETWORK_STORAGE_CLASS);
    manifest(3).spec(json!({
        "auth": {},
        "metad": { "dataVolumeClaim": movable },
        "storaged": { "dataVolumeClaims": [movable], "logVolumeClaim": null },
    }))
}

pub(crate) async fn those_on_pods_work_as_written(site: &mut Site) -> Result<()> {
    follow_pages(site, &ON_PODS, "").await.map(drop)
}

pub(crate) async fn those_on_data_work_as_written(site: &mut Site) -> Result<()> {
    let bucket = Bucket::start(site.nodes.folder(), (BRIDGE_ADDRESS, 9001).into(), None).await?;
    let data = follow_pages(site, &ON_DATA, &bucket.endpoint).await?;
    let restored = site.watch_named("recovered");
    restored.settle_on(3, &Data { keys: connect(&restored, 3).await?, ..data }).await?;
    site.run("kubectl delete nebularestores,nebulabackups --all --timeout 2m").await.map(drop)
}

/// A page that fails does not keep the later ones from being tried. Every row is read back after each.
async fn follow_pages(site: &mut Site, tasks: &[Task], endpoint: &str) -> Result<Data> {
    site.namespace = "default".into();
    let real = site.create(three_hosts()).await?;
    let data = fill(&real, 3).await?;
    let mut failed = Vec::new();
    for (page, words) in tasks {
        let start = Instant::now();
        if let Err(error) = follow(site, page, words, endpoint).await {
            println!("{page}.md failed: {error:#}");
            failed.push(page);
        }
        real.settle_on(3, &data).await.context(*page)?;
        println!("{page}.md took {} s", start.elapsed().as_secs());
    }
    ensure!(failed.is_empty(), "the commands of {failed:?} do not work as written");
    Ok(data)
}

async fn follow(site: &Site, page: &str, words: &[&str], endpoint: &str) -> Result<()> {
    let text = pages::with_our_store(&pages::read(&format!("docs/{page}.md"))?, endpoint)?;
    // A manifest whose first line is a comment is a file of that name.
    let folder = tempfile::tempdir()?;
    for manifest in pages::blocks(&text, "yaml") {
        if let Some((name, _)) = manifest.strip_prefix("# ").and_then(|it| it.split_once('\n')) {
            fs::write(folder.path().join(name), manifest)?;
        }
    }
    pages::run(site, &text, folder.path(), words).await
}
