//! `status`: what a cluster is doing, why it waits, and what to do.

mod report;
mod screen;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1 as core;
use nebula_operator::{
    facts::{Node, Nodes, Objects},
    kind::Kind,
    live::fold::read_kind,
    load::{Load, read_usage},
};
use report::Report;

use crate::{
    Exit, backup,
    kubernetes::{Kubernetes, object_name},
    text::{Format, Page},
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The cluster. Default: those in the namespace.
    #[arg(value_parser = object_name)]
    name: Option<String>,
    /// List the clusters of all namespaces.
    #[arg(short = 'A', long, conflicts_with = "name")]
    all_namespaces: bool,
    /// `wide` gives every host a row, with its node's load.
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Output>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Json,
    Yaml,
    Wide,
}

pub(crate) async fn run(kubernetes: &Kubernetes, arguments: Arguments) -> Result<Exit> {
    let clusters = match &arguments.name {
        Some(name) => vec![kubernetes.cluster(Some(name)).await?],
        None => kubernetes.list(arguments.all_namespaces).await?,
    };
    let format = match arguments.output {
        Some(Output::Json) => Some(Format::Json),
        Some(Output::Yaml) => Some(Format::Yaml),
        _ => None,
    };
    if format.is_none() && clusters.is_empty() {
        ensure!(
            arguments.all_namespaces,
            "namespace {} has no NebulaCluster; try -A",
            kubernetes.namespace
        );
        anyhow::bail!("no namespace has a NebulaCluster");
    }

    let nodes = read_nodes(kubernetes).await;
    let mut reports = Vec::new();
    for cluster in &clusters {
        let mut objects = Objects::default();
        read_kind::<core::Pod>(&kubernetes.api, &cluster.names, Kind::Pod, &mut objects).await?;
        let backups = backup::summary(kubernetes, &cluster.names).await;
        reports.push(Report { backups, ..Report::of(cluster, &objects, &nodes) });
    }
    let mut page = Page::for_stdout();
    match (format, &reports[..]) {
        (Some(format), [report]) if arguments.name.is_some() => format.print(report)?,
        (Some(format), _) => format.print(&serde_json::json!({ "items": reports }))?,
        (None, [report]) if !arguments.all_namespaces => {
            let loads = match arguments.output {
                Some(Output::Wide) => Some(read_loads(kubernetes, &nodes).await),
                _ => None,
            };
            screen::one(&mut page, report, loads.as_ref());
        }
        (None, _) => screen::list(&mut page, &reports),
    }
    page.print()?;
    Ok(Exit::worst(reports.iter().map(Report::exit)))
}

/// Nodes only tell the zone of a host that has none in metad, and what its load is a share of, so a
/// user may lack the right.
async fn read_nodes(kubernetes: &Kubernetes) -> Nodes {
    let nodes = kubernetes.api.list::<core::Node>("/api/v1/nodes", &[]).await;
    nodes.iter().flatten().map(Node::of).map(|node| (node.name.clone(), node)).collect()
}

async fn read_loads(kubernetes: &Kubernetes, nodes: &Nodes) -> screen::Loads {
    let usage = read_usage(&kubernetes.api).await?;
    Ok(nodes.values().filter_map(|it| Some((it.name.clone(), Load::of(it, &usage)?))).collect())
}
