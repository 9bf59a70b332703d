//! Runs the operator: wins the lease, fills the caches, and gives each cluster a task of its own,
//! so that a metad that never answers delays no other cluster.

mod autoscalers;
mod backup_summary;
mod backups;
pub mod election;
mod endpoints;
mod events;
pub mod metrics;
mod new_clusters;
mod optional;
mod pace;
mod samples;
mod watches;
mod worker;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use anyhow::Context;
use election::{Election, Leadership};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroupList;
use metrics::Metrics;
pub use new_clusters::let_events_gather;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    desired::{Settings, UserIds},
    job::ImageSource,
    live::{
        Selection, Shard, Shared,
        api::Api,
        cache::{Cache, Key},
    },
};

pub struct Options {
    pub settings: Settings,
    pub selection: Selection,
    pub election: Option<Election>,
    pub metrics_address: Option<SocketAddr>,
    pub probe_address: Option<SocketAddr>,
    /// The image of backup Jobs, if it is not that of the operator's own pod.
    pub backup_image: Option<String>,
    pub pod_name: String,
    /// Clusters whose gateway runs elsewhere.
    pub gateways: BTreeMap<Key, nebula_meta_client::Client>,
}

/// Returns when it is told to stop, or with an error when it loses the lease.
pub async fn run(client: kube::Client, options: Options) -> anyhow::Result<()> {
    let stop = stop_signal().context("cannot listen for signals")?;
    let (metrics, leadership) = (Arc::new(Metrics::default()), Leadership::default());
    let endpoints = endpoints::bind(&options, metrics.clone()).await?;
    let lead = async {
        let may_read_nodes = watches::check_access(&client, &options).await?;
        endpoints.set_ready();
        let Some(election) = &options.election else {
            return act(&client, &options, may_read_nodes, &metrics, Box::new(|| true)).await;
        };
        election.acquire(&client, &leadership).await?;
        let fence = leadership.clone();
        tokio::select! {
            biased;
            lost = election.keep(&client, &leadership) => Err(lost),
            ended = act(&client, &options, may_read_nodes, &metrics, Box::new(move || fence.holds())) => ended,
        }
    };
    // Dropping `lead` cancels every pass at once. That is safe, because a pass may end after any
    // write.
    tokio::select! {
        ended = lead => return ended,
        () = stop => tracing::info!("stopping"),
    }
    if let Some(election) = &options.election {
        election.release(&client, &leadership).await;
    }
    Ok(())
}

async fn act(
    client: &kube::Client,
    options: &Options,
    may_read_nodes: bool,
    metrics: &Arc<Metrics>,
    may_write: Box<dyn Fn() -> bool + Send + Sync>,
) -> anyhow::Result<()> {
    metrics.set_leader();
    let (api, mut settings) = (Api::new(client.clone()), options.settings.clone());
    if settings.user_ids == UserIds::Auto && !is_openshift(&api).await? {
        settings.user_ids = UserIds::Fixed;
    }
    let shared = Shared {
        api,
        cache: Cache::default(),
        job_image: match &options.backup_image {
            Some(image) => ImageSource::Given(image.clone()),
            None => ImageSource::OwnPod {
                namespace: settings.operator_namespace.clone(),
                name: options.pod_name.clone(),
            },
        },
        settings,
        shard: options
            .election
            .as_ref()
            .map(|it| Shard::new(&it.namespace, &it.name, it.lease_duration)),
        may_write,
    };
    watches::run(client, options, may_read_nodes, Arc::new(shared), metrics).await
}

/// The list of groups is read, and not the group itself, whose server may be down.
async fn is_openshift(api: &Api) -> anyhow::Result<bool> {
    let groups = api.get("/apis").await.and_then(|answer| answer.parse::<APIGroupList>());
    let groups = groups.context("cannot list the API groups; try again, or set --pod-user-ids")?;
    Ok(groups.groups.iter().any(|group| group.name == "security.openshift.io"))
}

fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
