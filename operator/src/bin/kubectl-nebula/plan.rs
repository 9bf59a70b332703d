//! `plan`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use kube::ResourceExt;
use nebula_operator::cli::read_clusters;
use serde_json::json;

use crate::{
    Exit,
    kubernetes::{Kubernetes, object_name},
    preview::{Forecast, preview},
    scale::Counts,
    text::{Format, Page},
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The cluster. Default: the only one in the namespace. With no change, shows what is left to do.
    #[arg(value_parser = object_name)]
    name: Option<String>,
    /// A manifest with NebulaClusters, a folder of them, or - for standard input. It can be repeated.
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["name", "storaged", "graphd"])]
    filename: Vec<PathBuf>,
    #[command(flatten)]
    counts: Counts,
    /// Print for programs.
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

/// `chosen_namespace` is that of `-n`.
pub(crate) async fn run(
    kubernetes: &Kubernetes,
    arguments: Arguments,
    chosen_namespace: Option<String>,
) -> Result<Exit> {
    let forecasts = if arguments.filename.is_empty() {
        let cluster = kubernetes.cluster(arguments.name.as_deref()).await?;
        vec![arguments.counts.preview(kubernetes, &cluster).await?]
    } else {
        of_files(kubernetes, &arguments.filename, chosen_namespace.as_deref()).await?
    };
    match (arguments.output, &forecasts[..]) {
        (Some(format), [forecast]) => format.print(forecast)?,
        (Some(format), _) => format.print(&json!({ "items": forecasts }))?,
        (None, _) => {
            let mut page = Page::for_stdout();
            for forecast in &forecasts {
                if !page.text.is_empty() {
                    page.line("");
                }
                forecast.write(&mut page);
            }
            page.print()?;
        }
    }
    Ok(Exit::worst(forecasts.iter().map(Forecast::exit)))
}

async fn of_files(
    kubernetes: &Kubernetes,
    files: &[PathBuf],
    chosen: Option<&str>,
) -> Result<Vec<Forecast>> {
    let mut forecasts = Vec::new();
    for mut wanted in read_clusters(files, &kubernetes.namespace)? {
        let (namespace, name) = (wanted.namespace().unwrap_or_default(), wanted.name_any());
        ensure!(object_name(&namespace).is_ok(), "the namespace of {name} is not a valid name");
        ensure!(
            chosen.is_none_or(|chosen| chosen == namespace),
            "{name} is in namespace {namespace}; leave out -n, or make the two agree"
        );
        let live = kubernetes.get(&namespace, &name).await?.map(|cluster| cluster.read);
        if let Some(live) = &live {
            let own = std::mem::replace(&mut wanted.metadata, live.metadata.clone());
            wanted.annotations_mut().extend(own.annotations.unwrap_or_default());
        }
        forecasts.push(preview(kubernetes, live.as_ref(), wanted, |_| ()).await?);
    }
    Ok(forecasts)
}
