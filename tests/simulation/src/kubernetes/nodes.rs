//! Nodes, two in each zone, and their faults.

use std::{sync::Arc, time::Duration};

use nebula_crds::Component::Storaged;
use nebula_operator::facts::Node;
use nebula_stand_in::{Model, VolumeId};

use super::{Kubernetes, PodKey};
use crate::{
    Reach,
    manifest::{ZONES, address},
};

/// Room for every storaged of a story.
const AMPLE: u32 = 12;
/// For this long the pods of a dead node still show as ready.
const NOTICE_TIME: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub(crate) struct Machine {
    pub name: String,
    pub zone: &'static str,
    /// Whether a narrow node selector matches it.
    pub first_pool: bool,
    /// How many storaged pods fit. The other components always do.
    pub slots: u32,
    pub cordoned: bool,
    /// Set while it is switched off: when Kubernetes notices that.
    pub noticed_at: Option<Duration>,
    pub gone: bool,
}

impl Machine {
    pub(super) fn all() -> Vec<Self> {
        let machine = |(zone, index)| Self {
            name: format!("{zone}{index}"),
            zone,
            first_pool: index == 0,
            slots: AMPLE,
            cordoned: false,
            noticed_at: None,
            gone: false,
        };
        ZONES.into_iter().flat_map(|zone| [(zone, 0), (zone, 1)]).map(machine).collect()
    }

    pub(crate) fn is_up(&self) -> bool {
        self.noticed_at.is_none() && !self.gone
    }

    fn facts(&self) -> Node {
        let labels = [
            ("kubernetes.io/hostname", self.name.as_str()),
            ("topology.kubernetes.io/zone", self.zone),
            ("pool", if self.first_pool { "first" } else { "second" }),
        ];
        Node {
            name: self.name.clone(),
            labels: labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
            draining: self.cordoned,
            ..Node::default()
        }
    }
}

impl Kubernetes {
    pub(crate) fn machine_of(&self, pod: PodKey) -> Option<usize> {
        self.sandboxes.get(&pod)?.machine
    }

    pub(crate) fn pods_on(&self, machine: usize) -> impl Iterator<Item = PodKey> {
        let pods = self.sandboxes.iter().filter(move |(_, pod)| pod.machine == Some(machine));
        pods.map(|(key, _)| *key)
    }

    pub(super) fn slots_taken(&self, machine: usize) -> u32 {
        self.pods_on(machine).filter(|(component, _)| *component == Storaged).count() as u32
    }

    pub(super) fn publish_nodes(&mut self) {
        let present = self.machines.iter().filter(|machine| !machine.gone);
        self.nodes = Arc::new(present.map(|one| (one.name.clone(), one.facts())).collect());
        self.stir();
    }

    pub(crate) fn cordon(&mut self, machine: usize) {
        self.machines[machine].cordoned = true;
        self.publish_nodes();
    }

    pub(crate) fn switch_off(&mut self, machine: usize, nebula: &mut Model) {
        self.machines[machine].noticed_at.get_or_insert(self.now + NOTICE_TIME);
        self.pods_on(machine).for_each(|(c, ordinal)| nebula.stop(address(c, ordinal)));
    }

    pub(crate) fn volumes_tied_to(&self, machine: usize) -> Vec<VolumeId> {
        let tied = self.volumes.iter().filter(|(_, m)| **m == machine && self.reach == Reach::Node);
        tied.map(|(volume, _)| VolumeId::new(volume.as_str())).collect()
    }

    /// Its pods are collected, and an empty node of another name takes its place.
    pub(crate) fn destroy(&mut self, machine: usize, nebula: &mut Model) {
        for pod in self.pods_on(machine).collect::<Vec<_>>() {
            self.delete_pod(pod, true, nebula);
        }
        self.volumes_tied_to(machine).iter().for_each(|volume| nebula.destroy_volume(volume));
        let old = self.machines[machine].clone();
        self.machines[machine].gone = true;
        self.machines.push(Machine { name: format!("{}x", old.name), noticed_at: None, ..old });
        self.publish_nodes();
    }

    /// Leaves the machines that `affects` picks with `free` slots among them.
    pub(crate) fn fill(&mut self, free: u32, affects: impl Fn(&Machine) -> bool) {
        let all = 0..self.machines.len();
        let affected: Vec<_> = all.filter(|index| affects(&self.machines[*index])).collect();
        for &machine in &affected {
            self.machines[machine].slots = self.slots_taken(machine);
        }
        for _ in 0..free {
            if let Some(&machine) = self.rng.choice(&affected) {
                self.machines[machine].slots += 1;
            }
        }
        self.stir();
    }

    pub(crate) fn heal(&mut self) {
        for machine in &mut self.machines {
            (machine.slots, machine.cordoned, machine.noticed_at) = (AMPLE, false, None);
        }
        self.quota = None;
        self.crash_loops.clear();
        self.controller_wakes_at = self.now;
        self.publish_nodes();
    }
}
