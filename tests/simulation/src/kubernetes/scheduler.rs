//! The scheduler, with volumes that bind to their first consumer.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm};
use nebula_crds::Component;
use nebula_operator::facts::PodState;

use super::{Kubernetes, PodKey};
use crate::{Reach, manifest::CLASSES};

impl Kubernetes {
    /// Pods get their turn in any order, so the Pending ones need not be the highest.
    pub(super) fn schedule(&mut self) {
        let waiting = self.sandboxes.iter().filter(|(_, sandbox)| sandbox.machine.is_none());
        let mut queue: Vec<_> = waiting.map(|(pod, _)| *pod).collect();
        queue.retain(|pod| self.pod(*pod).is_some_and(|pod| pod.state != PodState::Gated));
        // Here a pod's claims are known from its StatefulSet, so it waits for that to return.
        queue.retain(|pod| self.of(pod.0).workload.is_some());
        self.rng.shuffle(&mut queue);
        for pod in queue {
            match self.find_machine(pod) {
                Ok(machine) => self.bind(pod, machine),
                Err(cause) => {
                    let message = format!("0/{} nodes are available: {cause}", self.nodes.len());
                    let state = PodState::Unschedulable(message);
                    if self.pod(pod).is_some_and(|pod| pod.state != state) {
                        self.edit_pod(pod, |pod| pod.state = state);
                    }
                }
            }
        }
    }

    fn find_machine(&mut self, pod: PodKey) -> Result<usize, String> {
        let (objects, ordinal) = (self.of(pod.0), pod.1);
        for template in objects.workload.iter().flat_map(|workload| &workload.claims) {
            let fault = match objects.claims_of(ordinal).find(|(name, _)| **name == template.name) {
                None => "not found",
                Some((_, claim)) if claim.terminating => "is being deleted",
                Some(_) => continue,
            };
            let name = format!("{}-g-{}-{ordinal}", template.name, pod.0);
            return Err(format!("persistentvolumeclaim \"{name}\" {fault}"));
        }
        if !self.can_provision(pod) {
            return Err("pod has unbound immediate PersistentVolumeClaims".into());
        }
        let (mut fitting, mut refusals) = (Vec::new(), BTreeMap::<_, u32>::new());
        for machine in (0..self.machines.len()).filter(|index| !self.machines[*index].gone) {
            match self.objection(pod, machine) {
                None => fitting.push(machine),
                Some(objection) => *refusals.entry(objection).or_default() += 1,
            }
        }
        self.rng.shuffle(&mut fitting);
        let peers_on = |machine: &usize| self.pods_on(*machine).filter(|p| p.0 == pod.0).count();
        fitting.into_iter().min_by_key(peers_on).ok_or_else(|| {
            let counts = refusals.iter().map(|(objection, count)| format!("{count} {objection}"));
            counts.collect::<Vec<_>>().join(", ")
        })
    }

    /// The first filter that the machine fails, in the scheduler's order and words.
    fn objection(&self, pod: PodKey, index: usize) -> Option<&'static str> {
        let (machine, sandbox) = (&self.machines[index], &self.sandboxes[&pod]);
        let is_in_zone =
            sandbox.zones.is_empty() || sandbox.zones.iter().any(|zone| zone == machine.zone);
        if machine.cordoned {
            Some("node(s) were unschedulable")
        } else if machine.noticed_at.is_some() {
            Some("node(s) had untolerated taint {node.kubernetes.io/unreachable: }")
        } else if !is_in_zone || (sandbox.template.narrow && !machine.first_pool) {
            Some("node(s) didn't match Pod's node affinity/selector")
        } else if pod.0 == Component::Storaged && self.slots_taken(index) >= machine.slots {
            Some("Insufficient cpu")
        } else if !self.reaches(pod, index) {
            Some("node(s) didn't match PersistentVolume's node affinity")
        } else {
            None
        }
    }

    /// Whether all the pod's volumes can be used on that machine.
    pub(crate) fn reaches(&self, pod: PodKey, machine: usize) -> bool {
        let volumes =
            self.of(pod.0).claims_of(pod.1).filter_map(|(_, claim)| claim.volume.as_ref());
        volumes.map(|volume| self.volumes[volume]).all(|first| match self.reach {
            Reach::Node => first == machine,
            Reach::Zone => self.machines[first].zone == self.machines[machine].zone,
        })
    }

    fn can_provision(&self, pod: PodKey) -> bool {
        let unbound = self.of(pod.0).claims_of(pod.1).filter(|(_, claim)| claim.volume.is_none());
        let makes_volumes = |class| CLASSES.iter().any(|it| Some(it.0) == class && it.2);
        unbound.map(|(_, claim)| claim.class.as_deref()).all(makes_volumes)
    }

    /// Binds the claims of a pod that does not exist yet, for a Job. Returns whether that worked.
    pub(crate) fn provision(&mut self, pod: PodKey) -> bool {
        let is_open = |it: &usize| self.machines[*it].is_up() && !self.machines[*it].cordoned;
        let peers_on = |it: &usize| self.pods_on(*it).filter(|peer| peer.0 == pod.0).count();
        let machine = (0..self.machines.len()).filter(is_open).min_by_key(peers_on);
        let machine = machine.filter(|_| self.can_provision(pod));
        machine.map(|machine| self.bind_claims(pod, machine)).is_some()
    }

    fn bind_claims(&mut self, pod: PodKey, machine: usize) {
        let unbound = self.of(pod.0).claims_of(pod.1).filter(|(_, claim)| claim.volume.is_none());
        for name in unbound.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            let volume = format!("pv-{}", self.new_identity().uid);
            self.volumes.insert(volume.clone(), machine);
            self.edit_claim(pod, &name, |claim| {
                (claim.volume, claim.capacity) = (Some(volume), claim.requested);
            });
        }
    }

    fn bind(&mut self, pod: PodKey, machine: usize) {
        self.bind_claims(pod, machine);
        let (node, starts_at) = (self.machines[machine].name.clone(), self.soon(500..4000));
        self.edit_pod(pod, |pod| (pod.node, pod.state) = (Some(node), PodState::Starting));
        if let Some(sandbox) = self.sandboxes.get_mut(&pod) {
            (sandbox.machine, sandbox.due) = (Some(machine), Some(starts_at));
        }
    }

    /// The node affinity of a volume that was first used on that machine.
    pub(crate) fn volume_affinity(&self, machine: usize) -> NodeSelector {
        let (key, value) = match self.reach {
            Reach::Node => ("kubernetes.io/hostname", self.machines[machine].name.as_str()),
            Reach::Zone => ("topology.kubernetes.io/zone", self.machines[machine].zone),
        };
        let rule = NodeSelectorRequirement {
            key: key.into(),
            operator: "In".into(),
            values: Some(vec![value.into()]),
        };
        let term = NodeSelectorTerm { match_expressions: Some(vec![rule]), match_fields: None };
        NodeSelector { node_selector_terms: vec![term] }
    }
}
