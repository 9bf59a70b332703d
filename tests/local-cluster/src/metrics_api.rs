//! `metrics.k8s.io`, served behind the real API server as metrics-server would, with a test's figures.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, from_value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::control_plane::PATIENCE;
use crate::{LocalCluster, https, lock, wait_for};

const VERSION: &str = "metrics.k8s.io/v1beta1";

/// What can be wrong with the metrics of nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricsFault {
    /// They are an hour old.
    Stale,
    /// A request for them is never answered.
    Silent,
}

#[derive(Default)]
struct Figures {
    /// Millicores and MiB, by node.
    nodes: BTreeMap<String, (u64, u64)>,
    /// Millicores, by the StatefulSet whose pods share them.
    workloads: BTreeMap<String, u64>,
    fault: Option<MetricsFault>,
}

/// It serves until it is dropped. A node or a pod that was given no figures has no metrics.
pub struct MetricsApi {
    figures: Arc<Mutex<Figures>>,
    _server: JoinSet<()>,
}

impl MetricsApi {
    /// Registers the API, and returns when the API server forwards to it.
    pub async fn start(local: &LocalCluster) -> Result<Self> {
        let listener = TcpListener::bind((local.api_address().ip(), 0)).await?;
        let (address, client) = (listener.local_addr()?, local.client());
        let (figures, mut server) = (Arc::<Mutex<Figures>>::default(), JoinSet::new());
        let state = (client.clone(), figures.clone());
        server.spawn(https::serve(listener, "application/json", move |target| {
            let (client, figures) = state.clone();
            async move { Some(answer(client, &figures, &target).await?.to_string()) }
        })?);

        // Endpoints refuse loopback addresses, and an ExternalName needs none.
        let service: Service = from_value(json!({
            "metadata": { "name": "metrics-server" },
            "spec": { "type": "ExternalName", "externalName": address.ip() },
        }))?;
        Api::namespaced(client.clone(), "default").create(&PostParams::default(), &service).await?;
        let registration: APIService = from_value(json!({
            "metadata": { "name": "v1beta1.metrics.k8s.io" },
            "spec": {
                "group": "metrics.k8s.io",
                "version": "v1beta1",
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
                "insecureSkipTLSVerify": true,
                "service": { "namespace": "default", "name": "metrics-server", "port": address.port() },
            },
        }))?;
        Api::all(client.clone()).create(&PostParams::default(), &registration).await?;
        wait_for("the metrics API", PATIENCE, || async {
            Ok(client.list_api_group_resources(VERSION).await?)
        })
        .await?;
        Ok(Self { figures, _server: server })
    }

    /// Sets what a node uses.
    pub fn set_node(&self, node: &str, millicores: u64, mebibytes: u64) {
        lock(&self.figures).nodes.insert(node.into(), (millicores, mebibytes));
    }

    /// Sets what the pods of a StatefulSet use together. They share it evenly, as graphd share queries.
    pub fn set_workload(&self, stateful_set: &str, millicores: u64) {
        lock(&self.figures).workloads.insert(stateful_set.into(), millicores);
    }

    /// Sets or ends a fault.
    pub fn set_fault(&self, fault: Option<MetricsFault>) {
        lock(&self.figures).fault = fault;
    }
}

async fn answer(client: Client, figures: &Mutex<Figures>, target: &str) -> Option<Value> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let path: Vec<_> = path.strip_prefix(&format!("/apis/{VERSION}"))?.split('/').collect();
    let (kind, items) = match path[1..] {
        [] => return Some(discovery()),
        ["nodes"] => ("NodeMetricsList", nodes(figures).await),
        ["namespaces", namespace, "pods"] => {
            let mut query = form_urlencoded::parse(query.as_bytes());
            let selector = query.find(|(key, _)| key == "labelSelector")?.1.into_owned();
            let (api, selected) = (Api::namespaced(client, namespace), ListParams::default());
            (
                "PodMetricsList",
                pods(figures, api.list(&selected.labels(&selector)).await.ok()?.items),
            )
        }
        _ => return None,
    };
    Some(json!({ "apiVersion": VERSION, "kind": kind, "metadata": {}, "items": items }))
}

fn discovery() -> Value {
    let resources = [("nodes", "NodeMetrics"), ("pods", "PodMetrics")].map(|(name, kind)| {
        json!({ "name": name, "singularName": "", "kind": kind, "namespaced": name == "pods", "verbs": ["list"] })
    });
    json!({ "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": VERSION, "resources": resources })
}

/// In the units that metrics-server uses.
fn usage(millicores: u64, mebibytes: u64) -> Value {
    json!({ "cpu": format!("{}n", millicores * 1_000_000), "memory": format!("{}Ki", mebibytes * 1024) })
}

async fn nodes(figures: &Mutex<Figures>) -> Vec<Value> {
    let fault = lock(figures).fault;
    let time = match fault {
        Some(MetricsFault::Silent) => std::future::pending().await,
        Some(MetricsFault::Stale) => Timestamp::now() - SignedDuration::from_hours(1),
        None => Timestamp::now(),
    };
    let item = |(name, (cpu, memory)): (&String, &(u64, u64))| json!({ "metadata": { "name": name }, "timestamp": time.to_string(), "window": "20s", "usage": usage(*cpu, *memory) });
    lock(figures).nodes.iter().map(item).collect()
}

fn pods(figures: &Mutex<Figures>, mut pods: Vec<Pod>) -> Vec<Value> {
    pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
    let item = |pod: &Pod| {
        let total = *lock(figures).workloads.get(&pod.owner_references().first()?.name)?;
        let daemon = &pod.spec.as_ref()?.containers.first()?.name;
        Some(json!({
            "metadata": { "name": pod.name_any(), "namespace": pod.namespace() },
            "timestamp": Timestamp::now().to_string(),
            "window": "1s",
            "containers": [{ "name": daemon, "usage": usage(total / pods.len() as u64, 100) }],
        }))
    };
    pods.iter().filter_map(item).collect()
}
