//! What a pass knows. Each object is reduced to the few facts that the planner reads.
//!
//! What could not be read is `None` or `Err`, never empty.

mod accounts;
mod catalogue;
mod claim;
mod metads;
mod node;
mod object;
mod pod;
mod room;
mod seed;
mod storage_class;
mod workload;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use accounts::{AccountFacts, Password};
pub use catalogue::{Catalogue, Raft, ReplicaStates, Space, StorageHost};
pub use claim::{Claim, Membership};
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::NodeSelector,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use nebula_crds::{Component, NebulaClusterStatus};
pub use node::{Amounts, Node, Nodes};
pub use object::{Budget, FlagFiles, Object, ZoneMap};
pub use pod::{Pod, PodState, Revision};
pub(crate) use pod::{daemon, flag};
pub use room::{Bounds, Demand, Room};
pub use seed::{SeedJob, SeedJobs};
pub use storage_class::{StorageClass, StorageClasses};
pub use workload::Workload;

use crate::{
    desired::{Layout, PerComponent, RunAs, Settings, UserIds},
    kind::ObjectKey,
    names::is_data_template,
};

/// One cluster's objects in Kubernetes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Objects {
    pub components: PerComponent<ComponentObjects>,
    /// Services, budgets and add-ons.
    pub others: BTreeMap<ObjectKey, Object>,
}

/// A sorted map for a few entries, of which every cluster has many. A `BTreeMap` takes room for
/// eleven at a time.
pub type SmallMap<V> = litemap::LiteMap<String, V>;

/// Pods and claims are boxed, so that the unused room in their maps is small.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ComponentObjects {
    pub workload: Option<Workload>,
    pub pods: BTreeMap<u32, Box<Pod>>,
    /// By ordinal, then by template.
    pub claims: BTreeMap<u32, SmallMap<Box<Claim>>>,
    pub flag_files: Option<FlagFiles>,
    pub zone_map: Option<ZoneMap>,
}

impl ComponentObjects {
    pub fn claims_of(&self, ordinal: u32) -> impl Iterator<Item = (&String, &Claim)> {
        self.claims.get(&ordinal).into_iter().flatten().map(|(name, claim)| (name, &**claim))
    }

    pub fn pod(&self, ordinal: u32) -> Option<&Pod> {
        self.pods.get(&ordinal).map(Box::as_ref)
    }

    /// Whether a pod has a data claim that is bound, and is not being deleted.
    pub fn has_data_volume(&self, ordinal: u32) -> bool {
        self.claims_of(ordinal).any(|(template, claim)| {
            is_data_template(template) && claim.volume.is_some() && !claim.terminating
        })
    }

    /// Whether any claim of a pod is being deleted.
    pub fn loses_claims(&self, ordinal: u32) -> bool {
        self.claims_of(ordinal).any(|(_, claim)| claim.terminating)
    }

    /// What the component runs with, or last ran with if it is suspended.
    pub fn layout(&self) -> Option<Layout> {
        self.workload
            .as_ref()
            .map(Workload::layout)
            .or_else(|| self.flag_files.as_ref()?.layout.clone())
    }

    /// The claim that carries a pod's membership: its first data claim, else any.
    pub fn main_claim(&self, ordinal: u32) -> Option<(&String, &Claim)> {
        let data = self.claims_of(ordinal).find(|(template, _)| template.ends_with("-data"));
        data.or_else(|| self.claims_of(ordinal).next())
    }
}

/// A read that is made only when a plan asks for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// The spec, workloads, pods and claims from the API server, not from caches.
    Live,
    /// The nodes from the API server.
    LiveNodes,
    Volumes,
    StorageClasses,
    CreateFailures,
    Sizes,
    Raft,
    /// What one storaged leads. It is read last.
    Led(u32),
    Flags,
    /// Which flags of the spec the daemons do not have.
    UnknownFlags,
    /// The Secrets of `auth`, and the users in metad.
    Accounts,
    /// The id of the catalogue on each metad.
    ClusterIds,
    TextIndexes,
    SeedJobs,
    /// What the nodes have left for new pods. It takes a list of all pods in Kubernetes.
    Room,
}

pub type Needs = BTreeSet<Need>;

/// When each condition that the planner times was first seen, by the condition's digest.
pub type Timers = BTreeMap<u64, Timestamp>;

/// Everything that a plan is made from, besides the spec.
#[derive(Clone, Debug)]
pub struct Observed {
    pub now: Timestamp,
    /// As last written. The planner reads only its ledger, hosts and versions.
    pub status: Arc<NebulaClusterStatus>,
    pub lifecycle: Lifecycle,
    pub objects: Arc<Objects>,
    /// `None` if the operator may not read nodes.
    pub nodes: Option<Arc<Nodes>>,
    /// The disruption budgets in the namespace that are not the operator's.
    pub foreign_budgets: Vec<Budget>,
    /// The NebulaBackups that ask for the cluster to be held still, as namespace/name, oldest first.
    pub backups: Vec<String>,
    /// The error says why metad could not be read.
    pub meta: Result<Catalogue, String>,
    pub timers: Timers,
    /// Which of the reads below were tried.
    pub read: Needs,
    pub extra: Extra,
}

impl Observed {
    /// Daemons that have run keep the user that owns their files, unless the setting forces another.
    pub fn run_as(&self, settings: &Settings, component: Component) -> RunAs {
        let objects = &self.objects.components[component];
        let recorded = objects.flag_files.as_ref().map(|files| files.run_as).unwrap_or_default();
        let has_run =
            !objects.pods.is_empty() || self.status.component(component).version.is_some();
        if recorded == RunAs::Root || objects.workload.as_ref().is_some_and(|it| it.ran_as_root) {
            RunAs::Root
        } else if has_run && settings.user_ids == UserIds::Auto {
            recorded
        } else {
            RunAs::for_new_pods(settings)
        }
    }
}

/// The answers to `Need`s. What is missing could not be read.
#[derive(Clone, Debug, Default)]
pub struct Extra {
    /// Where each bound volume of a pod can be used, by volume name. `None` is anywhere.
    pub volumes: BTreeMap<String, Option<NodeSelector>>,
    pub storage_classes: Option<StorageClasses>,
    pub room: Option<Arc<Room>>,
    /// By the ordinal of each metad that answered. The leader does not tell its own.
    pub cluster_ids: BTreeMap<u32, Option<i64>>,
    /// The error says why they could not be read.
    pub seed_jobs: Option<Result<SeedJobs, String>>,
    /// The names of the full-text indexes.
    pub text_indexes: Option<Vec<String>>,
    /// Why a StatefulSet's controller last failed to create a pod.
    pub create_failures: PerComponent<Option<String>>,
    /// Bytes on disk, by space id and storaged ordinal.
    pub sizes: BTreeMap<(i32, u32), u64>,
    pub raft: Raft,
    /// The space and id of each partition that a storaged leads, by ordinal.
    pub led: BTreeMap<u32, BTreeSet<(i32, i32)>>,
    /// The objects in the namespace that nothing acts on, each with its kind. Always read.
    pub unsupported: BTreeSet<String>,
    /// Why the last new pod was placed without regard to load, if it was. Always read.
    pub without_load: Option<String>,
    /// The run-time flags of each ready pod.
    pub flags: BTreeMap<(Component, u32), BTreeMap<String, String>>,
    /// The flags in `config` that a daemon of the wanted image does not have.
    pub unknown_flags: PerComponent<Vec<String>>,
    pub accounts: AccountFacts,
}

/// Where the NebulaCluster object stands between creation and removal.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lifecycle {
    pub generation: i64,
    pub has_finalizer: bool,
    pub deleting: bool,
    /// Whether the user asked that its objects outlive it.
    pub orphaning: bool,
}

/// The exact object that a plan was made from, for use as a precondition.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    pub uid: String,
    pub resource_version: String,
}

impl Identity {
    pub fn of(meta: &ObjectMeta) -> Self {
        Self {
            uid: meta.uid.clone().unwrap_or_default(),
            resource_version: meta.resource_version.clone().unwrap_or_default(),
        }
    }

    /// Takes over the version, so that a new version alone does not count as a change. Most writes
    /// to a starting pod or claim change no fact.
    pub fn follow(&mut self, newer: &Self) {
        self.resource_version.clone_from(&newer.resource_version);
    }
}

/// A time, as precisely as the API server stores it.
pub fn stored_time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

fn annotation_of(meta: &ObjectMeta, key: &str) -> Option<String> {
    meta.annotations.as_ref()?.get(key).filter(|value| !value.is_empty()).cloned()
}

fn list_in_annotation(meta: &ObjectMeta, key: &str) -> BTreeSet<String> {
    annotation_of(meta, key).iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
}

fn created(meta: &ObjectMeta) -> Timestamp {
    meta.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default()
}

fn applied_labels(meta: &ObjectMeta) -> BTreeMap<String, String> {
    let json = annotation_of(meta, crate::names::annotation::LABELS);
    json.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default()
}

fn owner(meta: &ObjectMeta) -> Option<String> {
    let mut owners = meta.owner_references.iter().flatten();
    owners.find(|owner| owner.controller == Some(true)).map(|owner| owner.uid.clone())
}
