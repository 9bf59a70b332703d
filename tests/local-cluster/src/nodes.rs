//! Node objects, written as a kubelet and the node lifecycle controller would write them.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod, Taint};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::{Value, from_value, json};

use crate::control_plane::PATIENCE;
use crate::{kubelet, wait_for};

/// The label that names a node's zone.
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub(crate) const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";

/// A node to simulate. The real scheduler holds pods to its capacity, labels and taints.
#[derive(Clone, Debug)]
pub struct NodeSpec {
    /// Its name, and its `kubernetes.io/hostname` label.
    pub name: String,
    /// Its [`ZONE_LABEL`].
    pub zone: Option<String>,
    /// Allocatable processor time, such as `4` or `2500m`.
    pub cpu: String,
    /// Allocatable memory, such as `16Gi`.
    pub memory: String,
    /// Further labels.
    pub labels: BTreeMap<String, String>,
    /// Its taints.
    pub taints: Vec<Taint>,
}

impl NodeSpec {
    /// A node with 64 processors and 256 GiB, in no zone. It takes at most 110 pods.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            zone: None,
            cpu: "64".into(),
            memory: "256Gi".into(),
            labels: BTreeMap::new(),
            taints: Vec::new(),
        }
    }

    /// Puts it in a zone.
    pub fn zone(self, zone: impl Into<String>) -> Self {
        Self { zone: Some(zone.into()), ..self }
    }

    /// Sets its processor time.
    pub fn cpu(self, cpu: impl ToString) -> Self {
        Self { cpu: cpu.to_string(), ..self }
    }

    /// Sets its memory.
    pub fn memory(self, memory: impl Into<String>) -> Self {
        Self { memory: memory.into(), ..self }
    }

    /// Adds a label.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Adds a taint with an effect such as `NoSchedule`.
    pub fn taint(mut self, key: &str, value: &str, effect: &str) -> Self {
        let (key, value, effect) = (key.into(), Some(value.into()), effect.into());
        self.taints.push(Taint { key, value, effect, time_added: None });
        self
    }
}

pub(crate) struct Nodes {
    client: Client,
    api: Api<Node>,
    /// Where every node's kubelet serves logs.
    kubelet: SocketAddr,
}

impl Nodes {
    pub(crate) fn new(client: Client, kubelet: SocketAddr) -> Self {
        Self { api: Api::all(client.clone()), client, kubelet }
    }

    pub(crate) async fn add(&self, spec: NodeSpec) -> Result<()> {
        let mut labels = spec.labels;
        labels.insert(HOSTNAME_LABEL.into(), spec.name.clone());
        labels.entry("kubernetes.io/os".into()).or_insert_with(|| "linux".into());
        labels.extend(spec.zone.map(|zone| (ZONE_LABEL.into(), zone)));
        let capacity = json!({
            "cpu": spec.cpu, "memory": spec.memory, "ephemeral-storage": "1Ti", "pods": "110",
        });
        let node = from_value(json!({
            "metadata": { "name": spec.name, "labels": labels },
            "spec": { "taints": spec.taints },
            "status": {
                "capacity": capacity,
                "allocatable": capacity,
                "addresses": [{ "type": "InternalIP", "address": self.kubelet.ip() }],
                "daemonEndpoints": { "kubeletEndpoint": { "Port": self.kubelet.port() } },
                "conditions": [ready_condition(true)],
            },
        }))?;
        self.api.create(&PostParams::default(), &node).await?;
        Ok(())
    }

    /// Also removes its pods, which Kubernetes itself would do only after about a minute.
    pub(crate) async fn remove(&self, name: &str) -> Result<()> {
        self.api.delete(name, &DeleteParams::default()).await?;
        for pod in self.pods_on(name).await? {
            kubelet::finish_deletion(&self.client, &pod).await?;
        }
        Ok(())
    }

    pub(crate) async fn set_unschedulable(&self, name: &str, unschedulable: bool) -> Result<()> {
        let patch = Patch::Merge(json!({ "spec": { "unschedulable": unschedulable } }));
        self.api.patch(name, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    pub(crate) async fn set_reachable(&self, name: &str, reachable: bool) -> Result<()> {
        let effects: &[_] = if reachable { &[] } else { &["NoSchedule", "NoExecute"] };
        self.set_taints(name, UNREACHABLE_TAINT, "", effects).await?;
        let patch = json!({ "status": { "conditions": [ready_condition(reachable)] } });
        self.api.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    /// Replaces the node's taints of `key` with one for each of `effects`.
    pub(crate) async fn set_taints(
        &self,
        name: &str,
        key: &str,
        value: &str,
        effects: &[&str],
    ) -> Result<()> {
        loop {
            let mut node = self.api.get(name).await?;
            let taints = node.spec.get_or_insert_default().taints.get_or_insert_default();
            taints.retain(|taint| taint.key != key);
            taints.extend(effects.iter().map(|&effect| Taint {
                key: key.into(),
                effect: effect.into(),
                value: Some(value.into()),
                time_added: Some(kubelet::now()),
            }));
            match self.api.replace(name, &PostParams::default(), &node).await {
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                result => return Ok(result.map(drop)?),
            }
        }
    }

    pub(crate) async fn wait_until_no_pod_is_ready(&self, name: &str) -> Result<()> {
        wait_for(&format!("the pods on {name} to turn not Ready"), PATIENCE, || async {
            let ready = self.pods_on(name).await?.iter().filter(|pod| is_ready(pod)).count();
            ensure!(ready == 0, "{ready} are Ready");
            Ok(())
        })
        .await
    }

    async fn pods_on(&self, name: &str) -> Result<Vec<Pod>> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={name}"));
        Ok(Api::all(self.client.clone()).list(&on_node).await?.items)
    }
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn ready_condition(reachable: bool) -> Value {
    let (status, reason, message) = if reachable {
        ("True", "KubeletReady", "kubelet is posting ready status")
    } else {
        ("Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status.")
    };
    json!({
        "type": "Ready", "status": status, "reason": reason, "message": message,
        "lastHeartbeatTime": kubelet::now(), "lastTransitionTime": kubelet::now(),
    })
}

pub(crate) fn is_node_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
