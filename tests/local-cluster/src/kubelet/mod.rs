//! One simulated kubelet for all nodes: a worker for each pod that has been given a node.
//!
//! A pod's first container is really run and probed. Its init containers are reported as completed
//! and its other containers as sharing the first one's state, without being run.

mod container;
mod environment;
mod faults;
pub(crate) mod light;
pub(crate) mod logs;
mod probe;
mod status;
mod volumes;
mod worker;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{DeleteParams, Preconditions};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub(crate) use faults::{Faults, PodName};

use crate::addresses::AddressBlock;
use crate::journal::Journal;
use crate::runtime::Runtime;

#[derive(Clone)]
pub(crate) struct Kubelet {
    pub(crate) client: Client,
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) addresses: Arc<AddressBlock>,
    pub(crate) faults: watch::Receiver<Faults>,
    pub(crate) journal: Journal,
}

/// Dropping it ends the worker, and with it the pod's container.
struct WorkerHandle {
    pod: watch::Sender<Arc<Pod>>,
    task: JoinSet<()>,
}

impl Kubelet {
    /// Runs pods until dropped.
    pub(crate) async fn run(self) {
        let bound = watcher::Config::default().fields("spec.nodeName!=");
        let pods = Api::<Pod>::all(self.client.clone());
        let mut events = watcher::watcher(pods, bound).default_backoff().boxed();
        let mut workers = HashMap::new();
        let mut listed = HashSet::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(pod)) => self.hand_over(pod, &mut workers).await,
                Ok(Event::Delete(pod)) => stop(workers.remove(&PodName::of(&pod))).await,
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(pod)) => {
                    listed.insert(PodName::of(&pod));
                    self.hand_over(pod, &mut workers).await;
                }
                Ok(Event::InitDone) => workers.retain(|name, _| listed.contains(name)),
                Err(error) => self.journal.note("watching pods", error),
            }
        }
    }

    async fn hand_over(&self, pod: Pod, workers: &mut HashMap<PodName, WorkerHandle>) {
        let (name, pod) = (PodName::of(&pod), Arc::new(pod));
        if let Some(worker) = workers.get(&name).filter(|it| it.pod.borrow().uid() == pod.uid()) {
            worker.pod.send_replace(pod);
            return;
        }
        stop(workers.remove(&name)).await;
        let (pod, updates) = watch::channel(pod);
        let mut task = JoinSet::new();
        task.spawn(worker::run(self.clone(), updates));
        workers.insert(name, WorkerHandle { pod, task });
    }
}

/// Returns once the container is dead, so that it never overlaps with a successor of its name.
async fn stop(worker: Option<WorkerHandle>) {
    if let Some(mut worker) = worker {
        worker.task.shutdown().await;
    }
}

/// Removes this very pod from the API, and never a successor of the same name.
pub(crate) async fn finish_deletion(client: &Client, pod: &Pod) -> Result<()> {
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    let params = DeleteParams {
        grace_period_seconds: Some(0),
        preconditions: Some(Preconditions { uid: pod.uid(), resource_version: None }),
        ..DeleteParams::default()
    };
    match pods.delete_opt(&pod.name_any(), &params).await {
        Err(kube::Error::Api(status)) if status.is_conflict() => Ok(()),
        result => Ok(result.map(drop)?),
    }
}

pub(crate) fn now() -> Time {
    Time(jiff::Timestamp::now())
}
