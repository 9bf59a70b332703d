//! What the operator reports.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Component, Ledger};

/// What the cluster is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NebulaClusterStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// The NebulaGraph version that metad reports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Ready, Available, Progressing and Degraded.
    pub conditions: Vec<Condition>,
    /// Everything that is under way, awaited, refused or worth knowing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// The catalogue servers.
    pub metad: ComponentStatus,
    /// The storage servers.
    pub storaged: StoragedStatus,
    /// The query servers.
    pub graphd: ComponentStatus,
    /// The metad pod that led when metad was last read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta_leader: Option<String>,
    /// What the operator renders with besides the spec, so that `kubectl nebula plan` can too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<OperatorStatus>,
    /// The leases of the operators that select this cluster, as namespace/name. The first acts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<String>,
    /// The operator's own notes: what it cannot observe again.
    #[serde(skip_serializing_if = "Ledger::is_empty")]
    pub ledger: Ledger,
}

impl NebulaClusterStatus {
    /// The condition of that type.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// Whether the condition of that type is True.
    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == "True")
    }

    /// The status that all components have.
    pub fn component(&self, component: Component) -> &ComponentStatus {
        match component {
            Component::Metad => &self.metad,
            Component::Storaged => &self.storaged.component,
            Component::Graphd => &self.graphd,
        }
    }
}

/// What the operator renders with besides the spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OperatorStatus {
    /// The DNS domain in the hosts' names.
    pub cluster_domain: String,
    /// The namespace that network policies let the operator in from.
    pub namespace: String,
    /// A digest of the public certificates that the daemons serve.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificates: Option<String>,
    /// Which clusters get their user ids from the platform: `platform` for all, or `auto` for new ones. Absent if none does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_user_ids: Option<String>,
}

/// One aspect of the cluster's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Condition {
    /// Which aspect it is about.
    #[serde(rename = "type")]
    pub kind: String,
    /// True, False or Unknown.
    pub status: String,
    /// The cause, in one word.
    pub reason: String,
    /// The cause, with figures and the remedy.
    pub message: String,
    /// The generation of the spec that was judged.
    // Backups and restores set none. `kubectl wait` would take a 0 for out of date, and never return.
    #[serde(skip_serializing_if = "is_zero")]
    pub observed_generation: i64,
    /// When `status` last changed.
    pub last_transition_time: Option<Time>,
    /// When any part of the condition last changed.
    pub last_update_time: Option<Time>,
}

fn is_zero(number: &i64) -> bool {
    *number == 0
}

/// One thing that is under way, awaited, refused or worth knowing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Finding {
    /// Degraded, Progressing or Notice.
    pub severity: String,
    /// The cause, in one word.
    pub reason: String,
    /// The cause, with figures and the remedy.
    pub message: String,
}

/// The status that all components have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ComponentStatus {
    /// The image tag in the workload's template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Running, Update, ScaleOut, ScaleIn or Suspend. The operator never reads it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    /// The label selector of its pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// Its pods, counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<WorkloadStatus>,
    /// Its volumes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<VolumeStatus>,
}

/// A component's pods, counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkloadStatus {
    /// The generation that the StatefulSet's controller has seen.
    pub observed_generation: i64,
    /// Pods that exist.
    pub replicas: i32,
    /// Pods that are ready.
    pub ready_replicas: i32,
    /// The same as `readyReplicas`.
    pub available_replicas: i32,
    /// Pods that need no restart.
    pub updated_replicas: i32,
    /// Pods on `currentRevision`.
    pub current_replicas: i32,
    /// The revision of the oldest pods. It equals `updateRevision` when no pod needs a restart.
    pub current_revision: String,
    /// The revision that the spec asks for.
    pub update_revision: String,
}

/// A component's volumes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct VolumeStatus {
    /// Whether every claim is bound and as large as the spec asks.
    pub provisioned_done: bool,
    /// The bound volumes, by claim name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub provisioned_volumes: BTreeMap<String, ProvisionedVolume>,
}

/// One bound volume.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ProvisionedVolume {
    /// The PersistentVolume.
    pub volume_name: String,
    /// Its class.
    pub storage_class: String,
    /// Its size.
    pub capacity: String,
}

/// The storage servers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct StoragedStatus {
    /// What all components have.
    #[serde(flatten)]
    pub component: ComponentStatus,
    /// Whether any host is registered with metad.
    pub hosts_added: bool,
    /// The hosts that metad knows, as last read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostStatus>,
    /// The spaces, as last read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spaces: Vec<SpaceStatus>,
    /// When the leader counts in `hosts` last changed. They are written at most once a minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaders_counted_at: Option<Time>,
    /// The data movement under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub movement: Option<Movement>,
}

/// One storage host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HostStatus {
    /// Its pod, or its address if it is not one of this cluster's pods.
    pub name: String,
    /// ONLINE, OFFLINE or UNREGISTERED.
    pub state: String,
    /// Its zone, in zone mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// The partition copies that it holds.
    pub partitions: i32,
    /// The partitions that it leads.
    pub leaders: i32,
}

/// One graph space.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SpaceStatus {
    /// Its id in metad.
    pub id: i32,
    /// Its name.
    pub name: String,
    /// The copies that it keeps of each partition.
    pub replica_factor: i32,
    /// Its number of partitions.
    pub partitions: i32,
    /// The copies on each of `hosts`, in order. `4x3` is three hosts with four each, and `-` is a host outside the space's zones.
    pub copies: String,
}

impl SpaceStatus {
    /// The text of `copies`. `None` is a host outside the space's zones.
    pub fn write_copies(counts: &[Option<u32>]) -> String {
        let run = |run: &[Option<u32>]| {
            let count = run[0].map_or_else(|| "-".into(), |count| count.to_string());
            if run.len() == 1 { count } else { format!("{count}x{}", run.len()) }
        };
        counts.chunk_by(PartialEq::eq).map(run).collect::<Vec<_>>().join(" ")
    }

    /// The counts in `copies`, if it can be read.
    pub fn read_copies(&self) -> Option<Vec<Option<u32>>> {
        let mut counts = Vec::new();
        for run in self.copies.split_whitespace() {
            let (count, hosts) = run.split_once('x').unwrap_or((run, "1"));
            let count = if count == "-" { None } else { Some(count.parse().ok()?) };
            counts.extend(std::iter::repeat_n(count, hosts.parse::<u16>().ok()?.into()));
        }
        Some(counts)
    }
}

/// Progress of a drain or a balance, in partition copies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Movement {
    /// Copies that have moved.
    pub moved: i32,
    /// Copies that still have to.
    pub left: i32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_are_written_in_runs_and_read_back() {
        let counts = [vec![Some(4); 297], vec![Some(0), None, None]].concat();
        let copies = SpaceStatus::write_copies(&counts);
        assert_eq!(copies, "4x297 0 -x2");
        assert_eq!(SpaceStatus { copies, ..SpaceStatus::default() }.read_copies(), Some(counts));
    }
}
