//! `pause` and `resume`. Neither asks, for they are used in a hurry and undo each other.

use anyhow::{Context, Result};
use nebula_operator::names::annotation;
use serde_json::json;

use crate::{
    Exit, confirm,
    kubernetes::{Kubernetes, object_name},
    text::print,
};

#[derive(clap::Args)]
pub(crate) struct PauseArguments {
    /// The cluster. Default: the only one in the namespace.
    #[arg(value_parser = object_name)]
    name: Option<String>,
    /// Also stop the jobs that move data.
    #[arg(long)]
    stop_jobs: bool,
}

#[derive(clap::Args)]
pub(crate) struct ResumeArguments {
    /// The cluster. Default: the only one in the namespace.
    #[arg(value_parser = object_name)]
    name: Option<String>,
}

pub(crate) async fn pause(kubernetes: &Kubernetes, arguments: PauseArguments) -> Result<Exit> {
    let cluster = kubernetes.cluster(arguments.name.as_deref()).await?;
    let mut patch = json!({ "spec": { "paused": true } });
    if arguments.stop_jobs {
        patch["metadata"]["annotations"][annotation::STOP_JOBS] = json!("true");
    }
    confirm::warn_of_gitops(&cluster);
    kubernetes
        .patch(&cluster.path(), &patch)
        .await
        .with_context(|| format!("cannot pause {cluster}"))?;
    let jobs = match (arguments.stop_jobs, cluster.read.status.storaged.movement) {
        (true, _) => " The operator stops its data jobs; a move that has begun still ends.",
        (false, Some(_)) => " A running job goes on moving data; --stop-jobs stops it.",
        (false, None) => "",
    };
    print(&format!("Paused {cluster}.{jobs}\n")).map(|()| Exit::Done)
}

pub(crate) async fn resume(kubernetes: &Kubernetes, arguments: ResumeArguments) -> Result<Exit> {
    let cluster = kubernetes.cluster(arguments.name.as_deref()).await?;
    let patch = json!({
        "metadata": { "annotations": { annotation::STOP_JOBS: null } },
        "spec": { "paused": null },
    });
    confirm::warn_of_gitops(&cluster);
    kubernetes
        .patch(&cluster.path(), &patch)
        .await
        .with_context(|| format!("cannot resume {cluster}"))?;
    let done = if cluster.is_paused() {
        format!("Resumed {cluster}.\n")
    } else {
        format!("{cluster} was not paused.\n")
    };
    print(&done).map(|()| Exit::Done)
}
