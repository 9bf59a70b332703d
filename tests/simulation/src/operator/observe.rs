//! What a pass sees: caches that may lag, and the reads that it asks for.

use std::{collections::BTreeMap, sync::Arc};

use nebula_crds::Component::{self, Metad, Storaged};
use nebula_operator::{
    facts::{
        Catalogue, Extra, Lifecycle, Need, Needs, Objects, Observed, Raft, ReplicaStates,
        StorageClass,
    },
    plan::Action,
    render,
};

use super::{Snapshot, topology};
use crate::{
    manifest::{CLASSES, address, storaged, timestamp},
    world::{Resource, World},
};

impl World {
    pub(crate) fn snapshot(&self) -> Snapshot {
        let objects = (self.kubernetes.objects.clone(), self.kubernetes.nodes.clone());
        Snapshot { resource: Some(self.resource.clone()), objects: Some(objects) }
    }

    pub(crate) fn cached_objects(&self) -> Arc<Objects> {
        let cached = self.operator.lag.as_ref().and_then(|lag| lag.cache.objects.as_ref());
        cached.map_or(&self.kubernetes.objects, |(objects, _)| objects).clone()
    }

    pub(super) fn observe(&self, needs: &Needs) -> (Resource, Observed) {
        let cache = self.operator.lag.as_ref().map(|lag| &lag.cache);
        let unless = |need| cache.filter(|_| !needs.contains(&need));
        let resource = unless(Need::Live).and_then(|cache| cache.resource.as_ref());
        let mut resource = resource.unwrap_or(&self.resource).clone();
        let objects = unless(Need::Live).and_then(|cache| Some(&cache.objects.as_ref()?.0));
        let nodes = unless(Need::LiveNodes).and_then(|cache| Some(&cache.objects.as_ref()?.1));
        let objects = objects.unwrap_or(&self.kubernetes.objects).clone();
        resource.desired = render::in_force(&resource.desired, &resource.status.ledger, &objects);
        let topology = self.answering_metad().map(|metad| topology::read(&self.nebula, metad));
        let seen = Observed {
            now: timestamp(self.now),
            status: resource.status.clone(),
            lifecycle: Lifecycle {
                generation: resource.generation,
                has_finalizer: resource.has_finalizer,
                deleting: resource.deleting,
                ..Lifecycle::default()
            },
            objects,
            nodes: Some(nodes.unwrap_or(&self.kubernetes.nodes).clone()),
            foreign_budgets: Vec::new(),
            backups: self.backups.asks.clone(),
            meta: (topology.and_then(Result::ok).ok_or_else(|| "no metad leads".to_owned()))
                .and_then(|topology| Catalogue::new(topology, &resource.desired)),
            timers: BTreeMap::new(),
            read: needs.clone(),
            extra: self.extra(&resource, needs),
        };
        (resource, seen)
    }

    fn extra(&self, resource: &Resource, needs: &Needs) -> Extra {
        let (kubernetes, nebula) = (&self.kubernetes, &self.nebula);
        let serving = |component: Component| {
            let ordinals = kubernetes.of(component).pods.keys().copied();
            ordinals.filter(move |ordinal| nebula.is_serving(address(component, *ordinal)))
        };
        let mut extra = Extra::default();
        for need in needs {
            match *need {
                // The stories set no flag that a daemon lacks, and the operator may not list all pods.
                Need::Live | Need::LiveNodes | Need::UnknownFlags | Need::Room => {}
                Need::Accounts => extra.accounts = self.read_accounts(resource),
                Need::Volumes => {
                    for (volume, machine) in &kubernetes.volumes {
                        let affinity = kubernetes.volume_affinity(*machine);
                        extra.volumes.insert(volume.clone(), Some(affinity));
                    }
                }
                Need::StorageClasses => {
                    let class = |(name, expands, _): (&str, _, _)| {
                        (name.to_owned(), StorageClass { expands, ..StorageClass::default() })
                    };
                    extra.storage_classes = Some(CLASSES.map(class).into());
                }
                Need::ClusterIds => {
                    let id = |it| Some((it, nebula.cluster_id_on(address(Metad, it)).ok()?));
                    extra.cluster_ids =
                        (0..resource.desired.metads.members).filter_map(id).collect();
                }
                Need::TextIndexes => {
                    let indexes = nebula.text_indexes().iter().cloned().collect();
                    extra.text_indexes = self.answering_metad().map(|_| indexes);
                }
                Need::SeedJobs => extra.seed_jobs = Some(Ok(self.seed.jobs.clone())),
                Need::CreateFailures => extra.create_failures = kubernetes.create_failures.clone(),
                Need::Sizes => {
                    for (space, o) in
                        nebula.spaces().flat_map(|s| serving(Storaged).map(move |o| (s, o)))
                    {
                        extra.sizes.insert((space.id, o), nebula.stored_bytes(storaged(o), space));
                    }
                }
                Need::Raft => {
                    let mut states = ReplicaStates::new();
                    for component in [Metad, Storaged] {
                        for &ordinal in kubernetes.of(component).pods.keys() {
                            let copies = topology::replica_states(nebula, component, ordinal);
                            states.insert((component, ordinal), copies);
                        }
                    }
                    extra.raft = Raft::judge(&states, &states);
                }
                Need::Led(ordinal) => {
                    let led = topology::led_partitions(nebula, storaged(ordinal));
                    extra.led.extend(led.map(|led| (ordinal, led)));
                }
                Need::Flags => {
                    for pod in serving(Storaged).map(|ordinal| (Storaged, ordinal)) {
                        let value = kubernetes.sandboxes[&pod].verbosity.to_string();
                        extra.flags.insert(pod, [("v".to_owned(), value)].into());
                    }
                }
            }
        }
        extra
    }
}

pub(super) fn fold_resource(world: &World, cache: &mut Snapshot) {
    if let Some(resource) = &mut cache.resource {
        resource.clone_from(&world.resource);
    }
}

/// Puts the object that a write returned into a lagging cache. An eviction returns none.
pub(super) fn fold(world: &World, action: &Action, cache: &mut Snapshot) {
    if matches!(action, Action::AddFinalizer | Action::RemoveFinalizer { .. }) {
        return fold_resource(world, cache);
    }
    let Some((cached, _)) = &mut cache.objects else { return };
    let (cached, live) = (Arc::make_mut(cached), &world.kubernetes.objects);
    let mut fold_claim = |component: Component, ordinal: u32, template: &String| {
        let claims = cached.components[component].claims.entry(ordinal).or_default();
        if let Some(live) = live.components[component].claims.get(&ordinal) {
            match live.get(template) {
                Some(claim) => claims.insert(template.clone(), claim.clone()),
                None => claims.remove(template),
            };
        }
    };
    match action {
        Action::CreateClaim { component, ordinal, template } => {
            fold_claim(*component, *ordinal, &template.name);
        }
        Action::MarkClaim { claim, .. }
        | Action::GrowClaim { claim, .. }
        | Action::RecordAskedSize { claim, .. }
        | Action::RecordClaimTemplate { claim, .. }
        | Action::DeleteClaim { claim, .. } => {
            fold_claim(claim.component, claim.ordinal, &claim.template);
        }
        Action::WriteObject { key, .. } | Action::DeleteObject { key, .. } => {
            copy(&mut cached.others, &live.others, key);
        }
        Action::WriteBudget { component, budget } => {
            let key = budget.key(&world.resource.desired.names, *component);
            copy(&mut cached.others, &live.others, &key);
        }
        Action::WriteFlagFiles { component: c, .. } => {
            cached.components[*c].flag_files.clone_from(&live.components[*c].flag_files);
        }
        Action::WriteZoneMap { component: c, .. } => {
            cached.components[*c].zone_map.clone_from(&live.components[*c].zone_map);
        }
        Action::CreateWorkload { component: c, .. }
        | Action::ScaleWorkload { component: c, .. }
        | Action::WriteTemplate { component: c, .. }
        | Action::ClearRestartOrdinal { component: c, .. }
        | Action::OrphanWorkload { component: c, .. }
        | Action::DeleteWorkload { component: c, .. } => {
            cached.components[*c].workload.clone_from(&live.components[*c].workload);
        }
        Action::LiftGate { pod, .. }
        | Action::RequestRestart { pod }
        | Action::MarkCaughtUp { pod, .. }
        | Action::DeletePod { pod, .. } => {
            let pods = &mut cached.components[pod.component].pods;
            copy(pods, &live.components[pod.component].pods, &pod.ordinal);
        }
        _ => {}
    }
}

fn copy<K: Ord + Clone, V: Clone>(cached: &mut BTreeMap<K, V>, live: &BTreeMap<K, V>, key: &K) {
    match live.get(key) {
        Some(value) => cached.insert(key.clone(), value.clone()),
        None => cached.remove(key),
    };
}
