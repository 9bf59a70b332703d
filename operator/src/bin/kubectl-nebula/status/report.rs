//! One cluster's status joined with its pods. This is what `-o json` prints.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::{
    Component::{self, Storaged},
    Condition, Finding, HostStatus, Movement,
};
use nebula_operator::facts::{Nodes, Objects, Pod, PodState};
use serde::Serialize;

use crate::{Exit, backup, kubernetes::Cluster};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    pub(super) namespace: String,
    pub(super) name: String,
    /// Ready, Progressing, Degraded, Paused, Suspended, NotAdopted or Unobserved.
    pub(super) state: &'static str,
    pub(super) conditions: Vec<Condition>,
    pub(super) findings: Vec<Finding>,
    pub(super) components: Vec<ComponentRow>,
    pub(super) hosts: Vec<HostRow>,
    pub(super) movement: Option<Movement>,
    /// `None` if it has no NebulaBackup.
    pub(super) backups: Option<backup::Summary>,
}

#[derive(Serialize)]
pub(super) struct ComponentRow {
    pub(super) name: &'static str,
    pub(super) wanted: u32,
    pub(super) ready: u32,
    pub(super) version: Option<String>,
    /// The pods that are not ready, by state.
    pub(super) others: BTreeMap<&'static str, u32>,
}

#[derive(Serialize)]
pub(super) struct HostRow {
    pub(super) name: String,
    /// `None` if it is not one of this cluster's pods.
    pub(super) ordinal: Option<u32>,
    pub(super) zone: Option<String>,
    pub(super) node: Option<String>,
    pub(super) pod: &'static str,
    /// `None` if metad does not know it.
    pub(super) meta: Option<String>,
    pub(super) leaving: bool,
    pub(super) partitions: u32,
    pub(super) leaders: u32,
}

fn pod_state(pod: &Pod) -> &'static str {
    match pod.state {
        _ if pod.terminating => "Terminating",
        PodState::Gated => "Gated",
        PodState::Unschedulable(_) => "Pending",
        PodState::Starting => "Starting",
        PodState::ImageUnavailable(_) => "NoImage",
        PodState::Crashing(_) => "Crashing",
        PodState::Running { .. } if pod.ready => "Ready",
        PodState::Running { .. } => "NotReady",
    }
}

fn state(cluster: &Cluster) -> &'static str {
    let status = &cluster.read.status;
    let says = |reason: &&str| status.findings.iter().any(|finding| finding.reason == *reason);
    match ["Paused", "Suspended", "NotAdopted"].into_iter().find(says) {
        _ if !cluster.is_observed() => "Unobserved",
        _ if status.is("Degraded") => "Degraded",
        Some(hold) => hold,
        None if status.is("Ready") => "Ready",
        None => "Progressing",
    }
}

impl Report {
    pub(super) fn of(cluster: &Cluster, objects: &Objects, nodes: &Nodes) -> Self {
        let (status, names) = (&cluster.read.status, &cluster.names);
        // Read loosely, for a cluster with a faulty spec needs its status most.
        let wanted = |component: Component| {
            let replicas = cluster.whole.data["spec"][component.name()]["replicas"].as_u64();
            replicas.map_or(1, |count| count.min(u16::MAX.into()) as u32)
        };
        let component = |component: Component| {
            let mut others = BTreeMap::new();
            for pod in objects.components[component].pods.values() {
                *others.entry(pod_state(pod)).or_default() += 1;
            }
            ComponentRow {
                name: component.name(),
                wanted: wanted(component),
                ready: others.remove("Ready").unwrap_or(0),
                version: status.component(component).version.clone(),
                others,
            }
        };

        let pods = &objects.components[Storaged].pods;
        let row = |name: String, ordinal: Option<u32>, host: Option<&HostStatus>| {
            let pod = ordinal.and_then(|ordinal| pods.get(&ordinal)).map(Box::as_ref);
            let node = pod.and_then(|pod| pod.node.clone());
            let zone = host.and_then(|host| host.zone.as_deref());
            let zone =
                zone.or_else(|| nodes.get(node.as_ref()?)?.zone()).or_else(|| pod?.zone.as_deref());
            HostRow {
                name,
                ordinal,
                zone: zone.map(str::to_owned),
                node,
                pod: pod.map_or(if ordinal.is_some() { "Missing" } else { "Foreign" }, pod_state),
                meta: host.map(|host| host.state.clone()),
                leaving: ordinal.is_some_and(|ordinal| ordinal >= wanted(Storaged)),
                partitions: host.map_or(0, |host| host.partitions.unsigned_abs()),
                leaders: host.map_or(0, |host| host.leaders.unsigned_abs()),
            }
        };
        let (mut ours, mut foreign) = (BTreeMap::new(), Vec::new());
        for host in &status.storaged.hosts {
            match names.ordinal_of_pod(Storaged, &host.name) {
                Some(ordinal) => drop(ours.insert(ordinal, host)),
                None => foreign.push(row(host.name.clone(), None, Some(host))),
            }
        }
        let ordinals: BTreeSet<_> =
            (0..wanted(Storaged)).chain(pods.keys().copied()).chain(ours.keys().copied()).collect();
        let hosts = ordinals
            .into_iter()
            .map(|o| row(names.pod(Storaged, o), Some(o), ours.get(&o).copied()));
        Self {
            namespace: names.namespace.clone(),
            name: names.cluster.clone(),
            state: state(cluster),
            conditions: status.conditions.clone(),
            findings: status.findings.clone(),
            components: Component::ALL.map(component).into(),
            hosts: hosts.chain(foreign).collect(),
            movement: status.storaged.movement,
            backups: None,
        }
    }

    pub(super) fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub(super) fn exit(&self) -> Exit {
        let is_ready = self.condition("Ready").is_some_and(|ready| ready.status == "True");
        match self.state {
            "Degraded" => Exit::NeedsAPerson,
            state if is_ready && state != "Unobserved" => Exit::Done,
            _ => Exit::NotThere,
        }
    }
}
