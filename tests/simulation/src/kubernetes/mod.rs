//! A small Kubernetes. It keeps the operator's facts directly, and beside them what only it knows.

mod api;
mod controller;
mod kubelet;
mod nodes;
mod scheduler;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

pub(crate) use controller::{Set, Template};
use nebula_crds::Component;
use nebula_operator::{
    desired::PerComponent,
    facts::{Claim, ComponentObjects, Identity, Nodes, Objects, Pod},
};
use nebula_stand_in::{Model, VolumeId};
pub(crate) use nodes::Machine;

use crate::{Reach, Setup};

pub(crate) type PodKey = (Component, u32);

/// The part of a pod that the operator's facts leave out.
#[derive(Clone, Debug)]
pub(crate) struct Sandbox {
    pub template: Arc<Template>,
    /// The zones that it was let into; none means any.
    pub zones: Vec<String>,
    pub machine: Option<usize>,
    /// When its kubelet next starts or stops it.
    pub due: Option<Duration>,
    pub crashes: u32,
    /// The daemon's run-time flag.
    pub verbosity: u8,
}

/// A component's disruption budgets.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Budgets {
    pub min_available: Option<u32>,
    /// Whether the one over the pods without the caught-up label exists.
    pub keeps_unverified: bool,
}

pub(crate) struct Kubernetes {
    pub now: Duration,
    rng: fastrand::Rng,
    pub objects: Arc<Objects>,
    pub nodes: Arc<Nodes>,
    pub machines: Vec<Machine>,
    pub sets: PerComponent<Option<Set>>,
    pub sandboxes: BTreeMap<PodKey, Sandbox>,
    /// The machine that first used each volume.
    pub volumes: BTreeMap<String, usize>,
    pub reach: Reach,
    /// The run-time flag in each flag file, by key.
    pub flag_files: PerComponent<BTreeMap<String, u8>>,
    pub budgets: PerComponent<Budgets>,
    pub create_failures: PerComponent<Option<String>>,
    pub quota: Option<u32>,
    /// The components whose StatefulSet is being deleted without its pods.
    pub orphaning: BTreeSet<Component>,
    pub crash_loops: BTreeSet<PodKey>,
    pub controller_wakes_at: Duration,
    /// Counts every change that a watch would report.
    pub version: u64,
    /// When the controllers and the scheduler next look.
    round_at: Option<Duration>,
}

impl Kubernetes {
    pub(crate) fn new(seed: u64, setup: &Setup) -> Self {
        let mut kubernetes = Self {
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
            objects: Arc::default(),
            nodes: Arc::default(),
            machines: Machine::all(),
            sets: PerComponent::default(),
            sandboxes: BTreeMap::new(),
            volumes: BTreeMap::new(),
            reach: setup.volumes,
            flag_files: PerComponent::default(),
            budgets: PerComponent::default(),
            create_failures: PerComponent::default(),
            quota: None,
            orphaning: BTreeSet::new(),
            crash_loops: BTreeSet::new(),
            controller_wakes_at: Duration::ZERO,
            version: 0,
            round_at: None,
        };
        kubernetes.publish_nodes();
        kubernetes
    }

    pub(crate) fn next_event(&self) -> Option<Duration> {
        let is_up = |sandbox: &&Sandbox| sandbox.machine.is_some_and(|m| self.machines[m].is_up());
        let kubelets = self.sandboxes.values().filter(is_up).filter_map(|sandbox| sandbox.due);
        let outages = self.machines.iter().filter_map(|machine| machine.noticed_at);
        let controller = Some(self.controller_wakes_at);
        let timers = kubelets.chain(outages).chain(controller).filter(|at| *at > self.now);
        timers.chain(self.round_at).min()
    }

    /// Lets everything happen that is due by `now`.
    pub(crate) fn advance(&mut self, now: Duration, nebula: &mut Model) {
        let wakes = self.now < self.controller_wakes_at && self.controller_wakes_at <= now;
        self.now = now;
        if self.round_at.take_if(|at| *at <= now).is_some() || wakes {
            self.release_claims(nebula);
            self.grow_volumes();
            self.schedule();
            Component::ALL.into_iter().for_each(|component| self.control(component));
        }
        self.run_kubelets(nebula);
    }

    pub(crate) fn of(&self, component: Component) -> &ComponentObjects {
        &self.objects.components[component]
    }

    pub(crate) fn pod(&self, (component, ordinal): PodKey) -> Option<&Pod> {
        self.of(component).pod(ordinal)
    }

    pub(crate) fn data_claim(&self, (component, ordinal): PodKey) -> Option<&Claim> {
        let mut claims = self.of(component).claims_of(ordinal);
        claims.find(|(template, _)| template.ends_with("-data")).map(|(_, claim)| claim)
    }

    pub(crate) fn data_volume(&self, pod: PodKey) -> Option<VolumeId> {
        self.data_claim(pod)?.volume.as_deref().map(VolumeId::new)
    }

    /// The objects, for a change that watches will report and controllers will act on.
    pub(crate) fn edit_all(&mut self) -> &mut Objects {
        self.stir();
        Arc::make_mut(&mut self.objects)
    }

    pub(crate) fn edit(&mut self, component: Component) -> &mut ComponentObjects {
        &mut self.edit_all().components[component]
    }

    pub(crate) fn edit_pod(&mut self, (component, ordinal): PodKey, edit: impl FnOnce(&mut Pod)) {
        let version = self.version.to_string();
        if let Some(pod) = self.edit(component).pods.get_mut(&ordinal) {
            pod.identity.resource_version = version;
            edit(pod);
        }
    }

    pub(crate) fn edit_claim(&mut self, pod: PodKey, name: &str, edit: impl FnOnce(&mut Claim)) {
        let version = self.version.to_string();
        let claims = self.edit(pod.0).claims.get_mut(&pod.1);
        if let Some(claim) = claims.and_then(|claims| claims.get_mut(name)) {
            claim.identity.resource_version = version;
            edit(claim);
        }
    }

    pub(crate) fn stir(&mut self) {
        self.version += 1;
        if self.round_at.is_none() {
            self.round_at = Some(self.soon(20..400));
        }
    }

    pub(crate) fn new_identity(&mut self) -> Identity {
        self.version += 1;
        Identity { uid: format!("u{}", self.version), resource_version: String::new() }
    }

    fn soon(&mut self, milliseconds: std::ops::Range<u64>) -> Duration {
        self.now + Duration::from_millis(self.rng.u64(milliseconds))
    }
}
