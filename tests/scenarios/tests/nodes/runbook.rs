//! The runbook's shell blocks, read from the page. Those that change a host or a volume run while the
//! cluster is in the state that their entry describes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use nebula_crds::Component::Storaged;
use nebula_scenarios::{Data, RealCluster};
use serde_json::json;

use crate::{
    clients::{connect, fill},
    pages,
    site::{Site, manifest, node_of},
};

/// Entries whose commands change nothing on a healthy cluster, and what they must print.
const HARMLESS: [(&str, &str); 6] = [
    ("Runbook", "Edit cancelled"),
    ("StaleCrd", "serverside-applied"),
    ("ShardOverlap", "patched"),
    ("Deleting", "patched"),
    ("MetadChangeRefused", "No resources found"),
    ("RebuildRefused", "Empty set"),
];

struct Runbook<'a> {
    site: &'a Site,
    real: RealCluster,
    data: Data,
    /// The entries with commands that have not run yet, by heading.
    entries: BTreeMap<String, String>,
}

pub(crate) async fn its_commands_work_as_written(site: &mut Site) -> Result<()> {
    site.namespace = "default".into();
    let storaged = json!({ "scaleInVolumePolicy": "Retain", "logVolumeClaim": null });
    let real = site.create(manifest(3).spec(json!({ "storaged": storaged }))).await?;
    let data = fill(&real, 3).await?;
    let mut runbook = Runbook { site, real, data, entries: entries_with_commands()? };

    for (heading, words) in HARMLESS {
        runbook.follow(heading, &[("SPACE_NAME", "people")], &[words]).await?;
    }
    runbook.register_a_dropped_host_again().await?;
    runbook.free_a_pod_from_its_old_volume().await?;
    runbook.keep_the_volume_of_a_deleted_claim().await?;
    runbook.destroy_a_space().await?;
    runbook.stop_storaged_by_hand().await?;
    let left: Vec<_> = runbook.entries.keys().collect();
    ensure!(left.is_empty(), "the commands of {left:?} were not run; add them to this story");
    Ok(())
}

fn entries_with_commands() -> Result<BTreeMap<String, String>> {
    let page = pages::read("docs/runbook.md")?;
    let entries = page.trim_start_matches("# ").split("\n### ");
    let entries = entries.filter(|entry| pages::blocks(entry, "sh").next().is_some());
    let entries = entries.filter_map(|entry| entry.split_once('\n'));
    Ok(entries.map(|(heading, text)| (heading.into(), text.into())).collect())
}

impl Runbook<'_> {
    /// Runs an entry's commands, with `names` in place of the words in capitals.
    async fn follow(
        &mut self,
        heading: &str,
        names: &[(&str, &str)],
        words: &[&str],
    ) -> Result<()> {
        println!("-- {heading}");
        let text = self.entries.remove(heading).with_context(|| format!("no entry {heading}"))?;
        let text = names.iter().fold(text, |text, (word, name)| text.replace(word, name));
        let outcome = pages::run(self.site, &text, tempfile::tempdir()?.path(), words).await;
        outcome.context(heading.to_owned())
    }

    async fn register_a_dropped_host_again(&mut self) -> Result<()> {
        self.real.cluster.scale(4).await?;
        self.real.settle_on(4, &self.data).await?;
        let empty = format!("\"{}\":9779", self.real.cluster.dns_name(Storaged, 3));
        self.follow("ForeignHostOffline", &[("\"HOST\":PORT", &empty)], &["ONLINE"]).await?;
        self.real.cluster.wait_reason("CatalogueMismatch", &["storaged-3"]).await?;
        let names = [("POD", "nebula-storaged-3")];
        self.follow("CatalogueMismatch", &names, &["\"people\"", "annotated"]).await?;
        self.real.settle_on(4, &self.data).await
    }

    async fn free_a_pod_from_its_old_volume(&mut self) -> Result<()> {
        let pods = self.real.cluster.pods(Storaged).await?;
        let node = pods.get(&3).and_then(node_of).context("the pod has no node")?;
        self.real.cluster.scale(3).await?;
        self.real.cluster.wait_ready().await?;
        self.real.cluster.wait_pods(3, 3).await?;
        self.site.run(&format!("kubectl cordon {node}")).await?;
        self.real.cluster.scale(4).await?;
        self.real.cluster.wait_reason("VolumeNodeUnavailable", &["storaged-3"]).await?;
        let names = [("CLAIM", "storaged-data-POD"), ("POD", "nebula-storaged-3")];
        self.follow("VolumeNodeUnavailable", &names, &["left"]).await?;
        self.real.cluster.wait_pods(4, 4).await?;
        self.site.run(&format!("kubectl uncordon {node}")).await?;
        self.real.settle_on(4, &self.data).await
    }

    async fn keep_the_volume_of_a_deleted_claim(&mut self) -> Result<()> {
        let claim = "storaged-data-nebula-storaged-1";
        let find = format!("kubectl get pvc {claim} -o jsonpath='{{.spec.volumeName}}'");
        let volume = self.site.run(&find).await?;
        self.site.run(&format!("kubectl delete pvc {claim} --wait=false")).await?;
        self.real.cluster.wait_reason("ClaimsTerminating", &["storaged-1"]).await?;
        self.follow("ClaimsTerminating", &[("CLAIM", claim)], &["patched"]).await?;
        self.site.run("timeout 10m kubectl nebula replace nebula-storaged-1 --wait --yes").await?;
        self.real.settle_on(4, &self.data).await?;
        let kept = format!("kubectl wait pv/{volume} --for=jsonpath='{{.status.phase}}'=Released");
        self.site.run(&format!("{kept}; kubectl delete pv {volume}")).await.map(drop)
    }

    async fn destroy_a_space(&mut self) -> Result<()> {
        self.real.graph.query_service().await?.create_keys("scratch", 1, 1).await?;
        self.follow("DrainBlocked", &[("SPACE_NAME", "scratch")], &["Got 1 rows"]).await?;
        let spaces = self.site.run("kubectl nebula console -e 'SHOW SPACES'").await?;
        ensure!(spaces.contains("people") && !spaces.contains("scratch"), "{spaces}");
        Ok(())
    }

    /// With metad frozen, a suspend cannot tell whether data moves, and waits.
    async fn stop_storaged_by_hand(&mut self) -> Result<()> {
        let metad = self.real.cluster.api::<Pod>().get("nebula-metad-0").await?;
        self.site.signal(&metad, "STOP").await?;
        self.real.cluster.edit(json!({ "suspend": true })).await?;
        self.real.cluster.wait_reason("Suspending", &["no data is moving"]).await?;
        self.follow("Suspending", &[], &["Bound", "deleted"]).await?;
        self.real.cluster.wait_reason("Suspended", &[]).await?;
        self.real.cluster.edit(json!({ "suspend": false })).await?;
        self.real.cluster.wait_ready().await?;
        self.data.keys = connect(&self.real, 3).await?;
        self.real.settle_on(4, &self.data).await
    }
}
