//! What every change goes through: its plan, a warning about GitOps, the question, and the wait.

use std::{io::IsTerminal, time::Duration};

use anyhow::{Result, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use nebula_crds::GoDuration;

use crate::{
    Exit,
    kubernetes::{Cluster, Kubernetes},
    preview::{Forecast, is_refusal},
    text::{Page, print},
    wait::{self, Replaced},
};

/// Parts of the labels, annotations and field managers by which each tool is known.
const GITOPS_MARKS: [(&str, &str); 5] = [
    ("argocd", "Argo CD"),
    ("toolkit.fluxcd.io/", "Flux"),
    ("configmanagement.gke.io/managed", "Config Sync"),
    ("objectset.rio.cattle.io/", "Fleet"),
    ("meta.helm.sh/release-name", "Helm"),
];

#[derive(clap::Args)]
pub(crate) struct Consent {
    /// Do not ask.
    #[arg(short, long)]
    yes: bool,
    /// Show progress until the cluster is Ready.
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long, such as 90s or 1h. Default: never.
    #[arg(long, requires = "wait", value_parser = duration, value_name = "DURATION")]
    timeout: Option<Duration>,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    GoDuration(text.into()).get().ok_or("write a duration such as 90s, 5m or 1h30m")
}

fn manager(meta: &ObjectMeta) -> Option<&'static str> {
    let keys = meta.labels.iter().chain(&meta.annotations).flat_map(|map| map.keys());
    let managers = meta.managed_fields.iter().flatten().filter_map(|entry| entry.manager.as_ref());
    let marks: Vec<_> = keys.chain(managers).collect();
    let found =
        GITOPS_MARKS.into_iter().find(|(part, _)| marks.iter().any(|mark| mark.contains(part)));
    found.map(|(_, tool)| tool)
}

pub(crate) fn warn_of_gitops(cluster: &Cluster) {
    if let Some(tool) = manager(&cluster.whole.metadata) {
        eprintln!(
            "Warning: {tool} manages {cluster} and may undo this. Make the change in its source too."
        );
    }
}

/// Shows the plan. Returns false if the operator would refuse for a reason that it does not have yet.
pub(crate) fn show(cluster: &Cluster, forecast: &Forecast) -> Result<bool> {
    let mut page = Page::for_stdout();
    forecast.write(&mut page);
    page.line("");
    let mut refusals = forecast.findings.iter().filter(|finding| is_refusal(&finding.reason));
    let is_acceptable = refusals.all(|refusal| cluster.read.status.findings.contains(refusal));
    if !is_acceptable {
        page.line("Nothing was changed.");
    }
    page.print().map(|()| is_acceptable)
}

impl Consent {
    pub(crate) fn ask(&self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        let input = std::io::stdin();
        ensure!(
            input.is_terminal(),
            "nothing was changed, as there is no terminal to ask on; pass --yes"
        );
        eprint!("{question} [y/N] ");
        let mut answer = String::new();
        input.read_line(&mut answer)?;
        ensure!(
            ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()),
            "nothing was changed"
        );
        Ok(())
    }

    /// Says what was `done`, and waits for its effect if that was asked for.
    pub(crate) async fn follow(
        &self,
        kubernetes: &Kubernetes,
        cluster: &Cluster,
        done: &str,
        replaced: &Replaced,
    ) -> Result<Exit> {
        print(&format!("{done}\n"))?;
        if self.wait {
            return wait::until_ready(kubernetes, &cluster.names, replaced, self.timeout).await;
        }
        let names = &cluster.names;
        print(&format!(
            "Follow it with: kubectl nebula status {} -n {}\n",
            names.cluster, names.namespace
        ))?;
        Ok(Exit::Done)
    }
}
