//! The plan under construction, and the questions that every operation asks.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use jiff::Timestamp;
use nebula_crds::Component;

use super::{Action, ClaimRef, List, Plan, PodRef, Reason, SpaceRef};
use crate::{
    desired::Desired,
    facts::{
        Catalogue, Claim, ComponentObjects, Extra, Need, Node, Observed, Pod, Space, StorageHost,
    },
    names::is_data_template,
};

pub(super) struct Planner<'a> {
    pub(super) desired: &'a Desired,
    pub(super) seen: &'a Observed,
    pub(super) plan: Plan,
}

impl<'a> Planner<'a> {
    pub(super) fn new(desired: &'a Desired, seen: &'a Observed) -> Self {
        Self { desired, seen, plan: Plan { ledger: seen.status.ledger.clone(), ..Plan::default() } }
    }

    pub(super) fn act(&mut self, action: Action) {
        self.plan.steps.push(vec![action]);
    }

    /// Each action is taken only if those before it succeeded.
    pub(super) fn act_in_order(&mut self, actions: impl IntoIterator<Item = Action>) {
        let step: Vec<_> = actions.into_iter().collect();
        if !step.is_empty() {
            self.plan.steps.push(step);
        }
    }

    pub(super) fn say(&mut self, reason: Reason) {
        if !self.plan.reasons.contains(&reason) {
            self.plan.reasons.push(reason);
        }
    }

    /// Gives the reason for these pods, if there are any.
    pub(super) fn say_of(
        &mut self,
        component: Component,
        ordinals: impl IntoIterator<Item = u32>,
        reason: impl FnOnce(List) -> Reason,
    ) {
        let pods = self.pod_names(component, ordinals);
        if !pods.0.is_empty() {
            self.say(reason(pods));
        }
    }

    /// The extra reads, if `need` is among them. If not, this plan is made again with it.
    pub(super) fn read(&mut self, need: Need) -> Option<&'a Extra> {
        self.plan.needs.insert(need);
        self.seen.read.contains(&need).then_some(&self.seen.extra)
    }

    /// For how long every pass has met this condition. A restart of the operator starts it anew,
    /// so a wait is never cut short, and no other machine's clock is trusted.
    pub(super) fn lasted(&mut self, condition: impl Hash) -> Duration {
        let key = timer_key(condition);
        let since = self.seen.timers.get(&key).copied().unwrap_or(self.seen.now);
        self.plan.timers.insert(key, since);
        self.since(since)
    }

    /// Whether the pass before this one met this condition.
    pub(super) fn met_before(&self, condition: impl Hash) -> bool {
        self.seen.timers.contains_key(&timer_key(condition))
    }

    pub(super) fn forget(&mut self, condition: impl Hash) {
        self.plan.timers.remove(&timer_key(condition));
    }

    pub(super) fn since(&self, time: Timestamp) -> Duration {
        self.seen.now.duration_since(time).try_into().unwrap_or_default()
    }

    /// Three storage heartbeats: by then every storaged has heard of a change.
    pub(super) fn settle_time(&self) -> Duration {
        self.desired.spec.storage_heartbeat() * 3
    }

    pub(super) fn is_overdue(&mut self, condition: impl Hash) -> bool {
        self.lasted(condition) >= self.desired.spec.pending_grace_period()
    }

    pub(super) fn catalogue(&self) -> Option<&'a Catalogue> {
        self.seen.meta.as_ref().ok()
    }

    pub(super) fn objects(&self, component: Component) -> &'a ComponentObjects {
        &self.seen.objects.components[component]
    }

    pub(super) fn wanted(&self, component: Component) -> u32 {
        self.desired.components[component].replicas
    }

    pub(super) fn pod(&self, component: Component, ordinal: u32) -> Option<&'a Pod> {
        self.objects(component).pods.get(&ordinal)
    }

    /// The pods that are wanted and are not being stopped.
    pub(super) fn staying_pods(
        &self,
        component: Component,
    ) -> impl Iterator<Item = (u32, &'a Pod)> + use<'a> {
        let wanted = self.objects(component).pods.range(..self.wanted(component));
        wanted.filter(|(_, pod)| !pod.terminating).map(|(ordinal, pod)| (*ordinal, pod))
    }

    /// The wanted pods, and the leaving ones whose hosts metad still has.
    pub(super) fn needed_pods(&self, component: Component) -> Vec<(u32, &'a Pod)> {
        let holders = self.catalogue().filter(|_| component == Component::Storaged);
        let is_needed = |ordinal: u32| {
            ordinal < self.wanted(component)
                || holders
                    .and_then(|catalogue| catalogue.host(ordinal))
                    .is_some_and(|host| host.is_registered() || host.copies > 0)
        };
        let pods = self.objects(component).pods.iter().map(|(ordinal, pod)| (*ordinal, pod));
        pods.filter(|(ordinal, _)| is_needed(*ordinal)).collect()
    }

    pub(super) fn node_of(&self, pod: &Pod) -> Option<&'a Node> {
        self.seen.nodes.as_ref()?.get(pod.node.as_ref()?)
    }

    pub(super) fn pod_of(&self, host: &StorageHost) -> Option<&'a Pod> {
        self.pod(Component::Storaged, host.ordinal?)
    }

    pub(super) fn is_leaving(&self, host: &StorageHost) -> bool {
        host.ordinal.is_some_and(|ordinal| ordinal >= self.wanted(Component::Storaged))
    }

    /// Whether a pod is, or for all we know may be, part of a raft group.
    pub(super) fn is_member(&self, component: Component, ordinal: u32) -> bool {
        match component {
            Component::Metad => true,
            Component::Storaged => self.catalogue().is_none_or(|catalogue| {
                catalogue.host(ordinal).is_some_and(|host| host.is_registered() || host.copies > 0)
            }),
            Component::Graphd => false,
        }
    }

    /// Whether a member's data claim has been deleted, and lasts only as long as this pod.
    pub(super) fn holds_deleted_data(&self, component: Component, ordinal: u32) -> bool {
        let mut claims = self.objects(component).claims_of(ordinal);
        claims.any(|(template, claim)| claim.terminating && is_data_template(template))
            && self.is_member(component, ordinal)
            && self.pod(component, ordinal).is_some_and(|it| it.node.is_some() && !it.terminating)
    }

    /// The pods that must not be stopped, for their data would go with them.
    pub(super) fn deleted_data_holders(&self, component: Component) -> List {
        let ordinals = self.objects(component).pods.keys().copied();
        self.pod_names(component, ordinals.filter(|o| self.holds_deleted_data(component, *o)))
    }

    /// Whether this plan already stops that pod.
    pub(super) fn stops(&self, component: Component, ordinal: u32) -> bool {
        self.plan.actions().any(|action| {
            matches!(action, Action::DeletePod { pod, .. } | Action::EvictPod { pod, .. }
                if (pod.component, pod.ordinal) == (component, ordinal))
        })
    }

    pub(super) fn pod_names(
        &self,
        component: Component,
        ordinals: impl IntoIterator<Item = u32>,
    ) -> List {
        ordinals.into_iter().map(|ordinal| self.desired.names.pod(component, ordinal)).collect()
    }
}

fn timer_key(condition: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    condition.hash(&mut hasher);
    hasher.finish()
}

impl PodRef {
    pub(super) fn to(component: Component, ordinal: u32, pod: &Pod) -> Self {
        Self { component, ordinal, identity: pod.identity.clone() }
    }
}

impl ClaimRef {
    pub(super) fn to(
        component: Component,
        ordinal: u32,
        (template, claim): (&String, &Claim),
    ) -> Self {
        Self { component, ordinal, template: template.clone(), identity: claim.identity.clone() }
    }
}

impl SpaceRef {
    pub(super) fn to(space: &Space) -> Self {
        Self { id: space.id, name: space.name.clone() }
    }
}
