//! Nodes with loads, in pools of their own so that several stories can share a stage.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{ResourceExt, api::ListParams};
use nebula_crds::Component;
use nebula_local_cluster::{MetricsApi, NodeSpec, wait_for};
use nebula_scenarios::{Cluster, Manifest, Stage, patience};
use serde_json::{Value, json};

pub(crate) struct Site {
    pub(crate) stage: Stage,
    _metrics: MetricsApi,
}

/// A node's name within its pool, and the percentages of its CPU and its memory that are used. The
/// name's first letter is its zone.
pub(crate) type Loaded = (&'static str, u64, u64);

pub(crate) fn node(pool: &str, name: &str) -> NodeSpec {
    let node = NodeSpec::new(format!("{pool}-{name}")).label("pool", pool).zone(&name[..1]);
    node.cpu(8).memory("32000Mi")
}

/// A cluster of that name that keeps to a pool.
pub(crate) fn in_pool(pool: &str, name: &str, storaged: u32, enabled: bool) -> Manifest {
    let spec =
        json!({ "nodeSelector": { "pool": pool }, "loadAwarePlacement": { "enabled": enabled } });
    Manifest::with_hosts(storaged).named(name).spec(spec)
}

impl Site {
    /// The operator starts last, since it keeps its first reading for a while.
    pub(crate) async fn start(pools: &[(&str, &[Loaded])]) -> Result<Self> {
        let mut stage = Stage::with_all_crds().await?;
        let metrics = MetricsApi::start(&stage.local).await?;
        for (pool, nodes) in pools {
            for (name, cpu, memory) in *nodes {
                stage.local.add_node(node(pool, name)).await?;
                metrics.set_node(&format!("{pool}-{name}"), cpu * 80, memory * 320);
            }
        }
        stage.start_operator(&[Stage::BACKUP_IMAGE])?;
        Ok(Self { stage, _metrics: metrics })
    }
}

/// Waits until that many pods have nodes. Returns those by ordinal, without the pool's name.
pub(crate) async fn nodes_of(
    cluster: &Cluster,
    component: Component,
    count: usize,
) -> Result<Vec<String>> {
    wait_for(&format!("nodes for {count} {component} of {}", cluster.name), patience(), || async {
        let nodes =
            cluster.pods(component).await?.into_values().filter_map(|it| it.spec?.node_name);
        let nodes: Vec<_> = nodes.filter_map(|it| Some(it.split_once('-')?.1.to_owned())).collect();
        ensure!(nodes.len() == count, "{nodes:?}");
        Ok(nodes)
    })
    .await
}

/// Deletes a component's first pod, and returns its replacement once that has a node.
pub(crate) async fn replace(cluster: &Cluster, component: Component) -> Result<Pod> {
    let (pods, name) = (cluster.api::<Pod>(), cluster.pod_name(component, 0));
    let old = pods.get(&name).await?.uid();
    pods.delete(&name, &Default::default()).await?;
    wait_for(&format!("a new {name} on a node"), patience(), || async {
        let pod = pods.get(&name).await?;
        ensure!(pod.uid() != old && json!(pod)["spec"]["nodeName"].is_string(), "{:?}", pod.status);
        Ok(pod)
    })
    .await
}

pub(crate) fn preferred_terms(pod: &Pod) -> Value {
    json!(pod)["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"].take()
}

/// Waits for a pod's event with that reason, as `kubectl describe` finds it, and returns its text.
pub(crate) async fn event_of(cluster: &Cluster, pod: &Pod, reason: &str) -> Result<String> {
    let uid = pod.uid().context("no UID")?;
    let about = format!("involvedObject.apiVersion=v1,involvedObject.uid={uid},reason={reason}");
    wait_for(&format!("{reason} on {}", pod.name_any()), patience(), || async {
        let events = cluster.api::<Event>().list(&ListParams::default().fields(&about)).await?;
        events.items.into_iter().find_map(|event| event.message).context("there is none")
    })
    .await
}
