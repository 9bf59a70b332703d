//! The StatefulSet controller (`Parallel`, `OnDelete`), claim protection and volume growth.

use std::sync::Arc;

use nebula_crds::Component;
use nebula_operator::{
    desired::ClaimTemplate,
    facts::{Claim, Pod, PodState, Revision},
};
use nebula_stand_in::{Model, VolumeId};

use super::{Kubernetes, PodKey, Sandbox};
use crate::manifest::{Build, whole_seconds};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Template {
    pub revision: Revision,
    pub hash: String,
    pub gated: bool,
    pub narrow: bool,
    pub build: Build,
}

/// The part of a StatefulSet that the operator's facts leave out.
#[derive(Clone, Debug)]
pub(crate) struct Set {
    pub template: Arc<Template>,
    pub last_good: Option<Arc<Template>>,
    /// The replicas and template that its controller last saw, and goes on acting on.
    pub observed: Option<(u32, Arc<Template>)>,
}

impl Kubernetes {
    pub(super) fn control(&mut self, component: Component) {
        let Some(workload) = &self.of(component).workload else { return };
        if workload.terminating && self.orphaning.contains(&component) {
            return self.orphan(component);
        } else if workload.terminating {
            return self.collect(component);
        }
        let (replicas, generation) = (workload.replicas, workload.generation);
        let is_news = workload.observed_generation < generation;
        let notices = is_news && self.controller_wakes_at <= self.now;
        let Some(set) = &mut self.sets[component] else { return };
        if notices {
            set.observed = Some((replicas, set.template.clone()));
        }
        let Some((replicas, template)) = set.observed.clone() else { return };
        if notices && let Some(workload) = &mut self.edit(component).workload {
            workload.observed_generation = generation;
            self.edit(component).pods.values_mut().for_each(|pod| pod.orphaned = false);
        }

        self.create_failures[component] = None;
        for pod in (0..replicas).map(|ordinal| (component, ordinal)) {
            match self.pod(pod) {
                None => self.create_pod(pod, &template),
                // A Pending pod's missing claim returns only with a change to the StatefulSet.
                Some(waiting) if waiting.node.is_none() && notices => self.create_claims(pod),
                Some(_) => {}
            }
        }
        self.remove_pods_from(component, replicas);
    }

    fn orphan(&mut self, component: Component) {
        let objects = self.edit(component);
        objects.pods.values_mut().for_each(|pod| pod.orphaned = true);
        objects.workload = None;
        self.sets[component] = None;
        self.orphaning.remove(&component);
    }

    /// Foreground deletion.
    fn collect(&mut self, component: Component) {
        self.remove_pods_from(component, 0);
        if self.of(component).pods.is_empty() {
            self.edit(component).workload = None;
            self.sets[component] = None;
        }
    }

    fn remove_pods_from(&mut self, component: Component, first: u32) {
        let surplus = self.of(component).pods.range(first..).filter(|(_, pod)| !pod.terminating);
        for ordinal in surplus.map(|(ordinal, _)| *ordinal).collect::<Vec<_>>() {
            self.terminate((component, ordinal));
        }
    }

    fn create_pod(&mut self, key: PodKey, template: &Arc<Template>) {
        let (component, ordinal) = key;
        self.create_claims(key);
        let objects = self.of(component);
        let is_full = |quota| objects.pods.len() >= quota as usize;
        if objects.claims_of(ordinal).any(|(_, claim)| claim.terminating) {
            return;
        } else if component == Component::Storaged && self.quota.is_some_and(is_full) {
            let refusal = "is forbidden: exceeded quota: pods";
            self.create_failures[component] = Some(refusal.into());
            return;
        }
        let pod = Pod {
            identity: self.new_identity(),
            created: whole_seconds(self.now),
            state: if template.gated { PodState::Gated } else { PodState::Starting },
            revision: template.revision.clone(),
            ..Pod::default()
        };
        self.edit(component).pods.insert(ordinal, pod.into());
        let sandbox = Sandbox {
            template: template.clone(),
            zones: Vec::new(),
            machine: None,
            due: None,
            crashes: 0,
            verbosity: 0,
        };
        self.sandboxes.insert(key, sandbox);
    }

    fn create_claims(&mut self, pod: PodKey) {
        let templates = self.of(pod.0).workload.iter().flat_map(|workload| &workload.claims);
        for template in templates.cloned().collect::<Vec<_>>() {
            self.create_claim(pod, &template);
        }
    }

    /// One that exists is left as it is.
    pub(crate) fn create_claim(&mut self, pod: PodKey, template: &ClaimTemplate) {
        let (component, ordinal) = pod;
        if self.of(component).claims_of(ordinal).any(|(name, _)| *name == template.name) {
            return;
        }
        let claim = Claim {
            identity: self.new_identity(),
            created: whole_seconds(self.now),
            class: template.class.clone(),
            requested: template.bytes,
            ..Claim::default()
        };
        let claims = self.edit(component).claims.entry(ordinal).or_default();
        claims.insert(template.name.clone(), claim.into());
    }

    fn claims_where(&self, test: impl Fn(PodKey, &Claim) -> bool) -> Vec<(PodKey, String)> {
        let mut found = Vec::new();
        for component in Component::ALL {
            for (ordinal, claims) in &self.of(component).claims {
                let pod = (component, *ordinal);
                let matching = claims.iter().filter(|(_, claim)| test(pod, claim));
                found.extend(matching.map(|(name, _)| (pod, name.clone())));
            }
        }
        found
    }

    /// Only a pod that has a node protects its claims.
    pub(super) fn release_claims(&mut self, nebula: &mut Model) {
        let is_free = |pod, claim: &Claim| claim.terminating && self.machine_of(pod).is_none();
        for ((component, ordinal), name) in self.claims_where(is_free) {
            let claims = &mut self.edit(component).claims;
            let claim = claims.get_mut(&ordinal).and_then(|claims| claims.remove(&name));
            claims.retain(|_, claims| !claims.is_empty());
            if let Some(volume) = claim.and_then(|claim| claim.volume) {
                self.volumes.remove(&volume);
                nebula.destroy_volume(&VolumeId::new(volume));
            }
        }
    }

    pub(super) fn grow_volumes(&mut self) {
        let is_short =
            |_, claim: &Claim| claim.volume.is_some() && claim.capacity < claim.requested;
        for (pod, name) in self.claims_where(is_short) {
            self.edit_claim(pod, &name, |claim| claim.capacity = claim.requested);
        }
    }
}
