//! A cluster in memory, in which every action of Kubernetes and NebulaGraph completes at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use nebula_crds::{
    Component::{self, Metad, Storaged},
    NebulaClusterSpec,
};
use nebula_meta_client::proto::ReplicaState;
use nebula_operator::{
    desired::{ClaimTemplate, Desired, PerComponent, flags},
    facts::{
        Bounds, Claim, ComponentObjects, Demand, Identity, Need, Observed, Pod, PodState, Raft,
        ReplicaStates, Room,
    },
    plan::{Plan, plan},
    render,
};

use super::layout::Layout;

type PodKey = (Component, u32);

pub(super) struct Projection<'a> {
    /// As the spec has it.
    pub(super) desired: &'a Arc<Desired>,
    /// The same at the step that the last plan was made for.
    pub(super) in_force: Arc<Desired>,
    pub(super) seen: Observed,
    /// `None` if it is unknown, and then every pod fits.
    room: Option<Room>,
    demands: PerComponent<Demand>,
    layout: Layout,
    /// Whether `seen` lags behind the layout: in anything, and in who holds what.
    catalogue_is_old: bool,
    raft_is_old: bool,
    /// Why metad cannot be read, until one starts.
    meta_trouble: Option<String>,
    /// The zones that each pod was let into.
    pub(super) zones: BTreeMap<PodKey, Vec<String>>,
    /// The pods that are taken to become ready. Any other that is not ready stays so.
    pub(super) coming: BTreeSet<PodKey>,
    /// Whether a pod has left a node, so that one that found no room may now.
    room_was_freed: bool,
    /// The components for which a node was looked for.
    pub(super) scheduled: BTreeSet<Component>,
}

pub(super) fn new_claim(template: &ClaimTemplate, now: Timestamp) -> Claim {
    let (class, requested) = (template.class.clone(), template.bytes);
    Claim { created: now, class, requested, ..Claim::default() }
}

impl<'a> Projection<'a> {
    pub(super) fn new(
        desired: &'a Arc<Desired>,
        seen: Observed,
        layout: Layout,
        room: Option<Room>,
    ) -> Self {
        let mut coming = BTreeSet::new();
        for component in Component::ALL {
            let is_young = |since| {
                seen.now.duration_since(since).unsigned_abs() < desired.spec.pending_grace_period()
            };
            let pods = seen.objects.components[component].pods.iter();
            let young = pods.filter(|(_, pod)| pod.running_since().is_some_and(is_young));
            coming.extend(young.map(|(ordinal, _)| (component, *ordinal)));
        }
        let unreachable = seen.status.findings.iter().any(|f| f.reason == "MetaUnreachable");
        Self {
            desired,
            in_force: desired.clone(),
            meta_trouble: unreachable.then(|| "the operator cannot reach it now".into()),
            seen,
            room,
            demands: PerComponent::from_fn(|component| render::demand(desired, component)),
            layout,
            catalogue_is_old: true,
            raft_is_old: true,
            zones: BTreeMap::new(),
            coming,
            room_was_freed: false,
            scheduled: BTreeSet::new(),
        }
    }

    pub(super) fn objects(&mut self, component: Component) -> &mut ComponentObjects {
        &mut Arc::make_mut(&mut self.seen.objects).components[component]
    }

    /// The layout, for a change that leaves every copy where it is.
    pub(super) fn layout(&mut self) -> &mut Layout {
        self.catalogue_is_old = true;
        &mut self.layout
    }

    /// The layout, for any change.
    pub(super) fn placement(&mut self) -> &mut Layout {
        self.raft_is_old = true;
        self.layout()
    }

    /// Applies what Kubernetes and metad would do after the last actions, and asks the planner for
    /// the next.
    pub(super) fn pass(&mut self) -> Plan {
        for component in Component::ALL {
            self.remove_pods(component);
            self.create_pods(component);
            self.start_pods(component);
        }
        let before = self.in_force.metads;
        self.in_force =
            render::in_force(self.desired, &self.seen.status.ledger, &self.seen.objects);
        self.raft_is_old |= self.in_force.metads != before;
        self.read_metad();
        loop {
            self.seen.extra.room = self
                .room
                .as_ref()
                .filter(|_| self.seen.read.contains(&Need::Room))
                .cloned()
                .map(Arc::new);
            let plan = plan(&self.in_force, &self.seen);
            if plan.needs.is_subset(&self.seen.read) {
                self.seen.timers.clone_from(&plan.timers);
                Arc::make_mut(&mut self.seen.status).ledger.clone_from(&plan.ledger);
                return plan;
            }
            for need in plan.needs {
                if let Need::Led(ordinal) = need {
                    self.seen.extra.led.entry(ordinal).or_default();
                }
                self.seen.read.insert(need);
            }
        }
    }

    fn remove_pods(&mut self, component: Component) {
        let ComponentObjects { workload, pods, claims, .. } = self.objects(component);
        let replicas = match workload.take_if(|live| live.terminating) {
            Some(_) => 0,
            None => workload.as_ref().map_or(u32::MAX, |live| live.replicas),
        };
        let leaves = |ordinal: &u32, pod: &mut Box<Pod>| pod.terminating || *ordinal >= replicas;
        let gone: Vec<_> = pods.extract_if(.., leaves).collect();
        claims.retain(|ordinal, claims| {
            claims.retain(|_, claim| !claim.terminating || pods.contains_key(ordinal));
            !claims.is_empty()
        });
        for (ordinal, pod) in gone {
            self.zones.remove(&(component, ordinal));
            self.room_was_freed |= pod.node.is_some();
            if let Some(room) = &mut self.room {
                room.release(&self.desired.names.pod(component, ordinal));
            }
            if component == Storaged && self.layout.is_registered(ordinal) {
                self.layout().set_online(ordinal, false);
                self.layout.leaderless = Some(ordinal);
            }
        }
    }

    fn create_pods(&mut self, component: Component) {
        let (now, labels) = (self.seen.now, &self.desired.components[component].labels);
        let ComponentObjects { workload: Some(workload), pods, claims, .. } =
            self.objects(component)
        else {
            return;
        };
        workload.observed_generation = workload.generation;
        for ordinal in 0..workload.replicas {
            pods.entry(ordinal).or_insert_with(|| {
                for template in &workload.claims {
                    let claim = claims.entry(ordinal).or_default().entry(template.name.clone());
                    claim.or_insert(
                        Claim { labels: labels.clone(), ..new_claim(template, now) }.into(),
                    );
                }
                Box::new(Pod {
                    identity: Identity {
                        uid: format!("{component}-{ordinal}-{now}"),
                        ..Identity::default()
                    },
                    created: now,
                    state: if workload.gated { PodState::Gated } else { PodState::Starting },
                    revision: workload.revision.clone(),
                    labels: labels.clone(),
                    ..Pod::default()
                })
            });
        }
    }

    fn start_pods(&mut self, component: Component) {
        for (ordinal, mut pod) in self.objects(component).pods.clone() {
            // The scheduler's verdict on a real pod stands until something changes.
            let is_due = match &pod.state {
                PodState::Starting => true,
                PodState::Unschedulable(why) => {
                    self.room_was_freed && !why.to_lowercase().contains("volume")
                }
                _ => false,
            };
            if is_due {
                match pod.node.clone().map_or_else(|| self.schedule(component, ordinal, &pod), Ok) {
                    Ok(node) => self.run(component, ordinal, &mut pod, node),
                    Err(why) => pod.state = PodState::Unschedulable(why),
                }
            }
            let may_serve = component != Storaged || self.layout.is_registered(ordinal);
            if may_serve
                && pod.running_since().is_some()
                && self.coming.remove(&(component, ordinal))
            {
                match component {
                    Metad if !pod.ready => self.meta_trouble = None,
                    Storaged => self.layout().set_online(ordinal, true),
                    _ => {}
                }
                pod.ready = true;
            }
            self.objects(component).pods.insert(ordinal, pod);
        }
    }

    fn schedule(
        &mut self,
        component: Component,
        ordinal: u32,
        pod: &Pod,
    ) -> Result<String, String> {
        let (objects, extra) = (&self.seen.objects.components[component], &self.seen.extra);
        let claims = || objects.claims_of(ordinal).map(|(_, claim)| claim);
        let unbound = claims().filter(|claim| claim.volume.is_none());
        if let Some(classes) = &extra.storage_classes
            && unbound.filter_map(|claim| claim.class.as_ref()).any(|c| !classes.contains_key(c))
        {
            // The planner knows this cause by the scheduler's words.
            return Err("pod has unbound immediate PersistentVolumeClaims".into());
        }
        self.scheduled.insert(component);
        let zones =
            self.zones.get(&(component, ordinal)).map_or(pod.zone.as_slice(), Vec::as_slice);
        let (Some(room), Some(nodes)) = (&mut self.room, &self.seen.nodes) else {
            return Ok(format!("node of {component} {ordinal}"));
        };
        let volumes =
            claims().filter_map(|claim| extra.volumes.get(claim.volume.as_ref()?)?.as_ref());
        let peers = objects.pods.values().filter_map(|peer| nodes.get(peer.node.as_ref()?));
        room.place(
            self.desired.names.pod(component, ordinal),
            nodes,
            &self.desired.components[component].placement,
            &self.demands[component],
            &Bounds { zones, volumes: volumes.collect(), peers: peers.collect() },
        )
    }

    fn run(&mut self, component: Component, ordinal: u32, pod: &mut Pod, node: String) {
        pod.zone =
            pod.zone.take().or_else(|| self.zones.get(&(component, ordinal))?.first().cloned());
        (pod.node, pod.has_run) = (Some(node), true);
        pod.state = PodState::Running { since: self.seen.now };
        self.coming.insert((component, ordinal));
        let claims = self.objects(component).claims.get_mut(&ordinal).into_iter().flatten();
        for (_, claim) in claims.filter(|(_, claim)| claim.volume.is_none()) {
            (claim.volume, claim.capacity) = (Some(String::new()), claim.requested);
        }
        let values = runtime_flags(&self.seen, &self.desired.spec, self.desired, component);
        self.seen.extra.flags.insert((component, ordinal), values);
    }

    fn read_metad(&mut self) {
        let metads = &self.seen.objects.components[Metad].pods;
        let up = metads.values().filter(|pod| pod.is_up()).count();
        let trouble = (up * 2 <= metads.len()).then(|| "too few of its pods are up".to_owned());
        if let Some(trouble) = trouble.or_else(|| self.meta_trouble.clone()) {
            self.seen.meta = Err(trouble);
            (self.catalogue_is_old, self.raft_is_old) = (true, true);
            return;
        }
        if std::mem::take(&mut self.catalogue_is_old) {
            self.seen.meta = self.layout.catalogue(self.desired);
        }
        // Every copy counts as caught up; the planner still waits for a pod that is down.
        let Some(catalogue) = self.seen.meta.as_ref().ok().filter(|_| self.raft_is_old) else {
            return;
        };
        let state = ReplicaState { voting: true, leader: true, term: 1, committed: 1 };
        let mut states = ReplicaStates::new();
        for ordinal in 0..self.in_force.metads.members {
            self.seen.extra.cluster_ids.insert(ordinal, None);
            states.entry((Metad, ordinal)).or_default().insert((0, 0), state);
        }
        for space in &catalogue.spaces {
            for partition in &space.partitions {
                for ordinal in partition.hosts.iter().filter_map(|i| catalogue.at(*i).ordinal) {
                    let copies = states.entry((Storaged, ordinal)).or_default();
                    copies.insert((space.id, partition.id), state);
                }
            }
        }
        self.seen.extra.raft = Raft::judge(&states, &states);
        self.raft_is_old = false;
    }
}

/// Gives each pod the run-time flags of the spec in force.
pub(super) fn assume_flags(seen: &mut Observed, before: &NebulaClusterSpec, after: &Desired) {
    for component in Component::ALL {
        let values = runtime_flags(seen, before, after, component);
        let pods = seen.objects.components[component].pods.keys();
        seen.extra.flags.extend(pods.map(|ordinal| ((component, *ordinal), values.clone())));
    }
}

/// What a daemon has under `spec`, of the run-time flags that were ever set or are now wanted.
fn runtime_flags(
    seen: &Observed,
    spec: &NebulaClusterSpec,
    desired: &Desired,
    component: Component,
) -> BTreeMap<String, String> {
    let files = &seen.objects.components[component].flag_files;
    let once_set = files.iter().flat_map(|files| &files.runtime_flags);
    let names = once_set.chain(desired.spec.config(component).0.keys());
    names
        .filter_map(|flag| {
            Some((flag.clone(), flags::runtime_value(spec, component, flag)?.into()))
        })
        .collect()
}
