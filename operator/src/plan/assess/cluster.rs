//! The facts of one pass, and the questions that rules and operations ask of them.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use jiff::Timestamp;
use nebula_crds::Component;

use crate::{
    desired::{Desired, PerComponent},
    facts::{
        Catalogue, Claim, ComponentObjects, Extra, Need, Needs, Node, Observed, Pod, StorageHost,
        Timers,
    },
    kind::Kind,
    plan::{blocked::Why, list::List},
};

/// No answer changes during a pass. The cells only note what was asked, so that the pass can make
/// the missing reads and keep the timers running.
pub(crate) struct Cluster<'a> {
    pub(crate) desired: &'a Desired,
    pub(crate) seen: &'a Observed,
    /// The pods that must restart, by ordinal.
    pub(crate) stale: PerComponent<BTreeMap<u32, Why>>,
    /// The pods that are to get new volumes, by ordinal.
    pub(crate) replaced: PerComponent<BTreeSet<u32>>,
    pub(crate) asked: Asked,
}

#[derive(Default)]
pub(crate) struct Asked {
    pub(crate) needs: RefCell<Needs>,
    pub(crate) timers: RefCell<Timers>,
    /// Whether a rule has permitted a destructive action.
    pub(crate) has_permit: Cell<bool>,
}

impl<'a> Cluster<'a> {
    /// The extra reads, if `need` is among them. If not, this plan is made again with it.
    pub(crate) fn read(&self, need: Need) -> Option<&'a Extra> {
        self.asked.needs.borrow_mut().insert(need);
        self.seen.read.contains(&need).then_some(&self.seen.extra)
    }

    /// For how long every pass has met this condition. A restart of the operator starts it anew,
    /// so a wait is never cut short, and no other machine's clock is trusted.
    pub(crate) fn lasted(&self, condition: impl Hash) -> Duration {
        let key = timer_key(condition);
        let since = self.seen.timers.get(&key).copied().unwrap_or(self.seen.now);
        self.asked.timers.borrow_mut().insert(key, since);
        self.since(since)
    }

    /// Whether the pass before this one met this condition.
    pub(crate) fn met_before(&self, condition: impl Hash) -> bool {
        self.seen.timers.contains_key(&timer_key(condition))
    }

    pub(crate) fn forget(&self, condition: impl Hash) {
        self.asked.timers.borrow_mut().remove(&timer_key(condition));
    }

    pub(crate) fn since(&self, time: Timestamp) -> Duration {
        self.seen.now.duration_since(time).try_into().unwrap_or_default()
    }

    /// Three storage heartbeats: by then every storaged has heard of a change.
    pub(crate) fn settle_time(&self) -> Duration {
        self.desired.spec.storage_heartbeat() * 3
    }

    /// Whether every graphd has heard of a change that was in metad when `condition` was first met.
    /// A graphd loads the catalogue after each heartbeat, and when it starts.
    pub(crate) fn graphds_have_heard(&self, condition: impl Hash) -> bool {
        self.objects(Component::Graphd).workload.is_none()
            || self.lasted(condition) >= self.desired.spec.graph_heartbeat() * 2
    }

    pub(crate) fn is_overdue(&self, condition: impl Hash) -> bool {
        self.lasted(condition) >= self.desired.spec.pending_grace_period()
    }

    /// Whether metad, which could not be read in this pass, has been unreadable for too long.
    pub(crate) fn metad_is_overdue(&self) -> bool {
        self.is_overdue("meta unreachable")
    }

    /// Whether metad is unreadable only because the cluster is new. Once a metad is up and still
    /// does not answer, or the start takes too long, the user needs to see the error.
    pub(crate) fn metad_is_starting_for_the_first_time(&self) -> bool {
        self.seen.status.meta_leader.is_none()
            && !self.objects(Component::Metad).pods.values().any(|pod| pod.daemon_is_up())
            && !self.metad_is_overdue()
    }

    pub(crate) fn catalogue(&self) -> Option<&'a Catalogue> {
        self.seen.meta.as_ref().ok()
    }

    /// The backup that was let begin, and is still reading the volumes.
    pub(crate) fn held_by(&self) -> Option<&'a String> {
        self.seen.status.ledger.backup.as_ref().filter(|it| self.seen.backups.contains(it))
    }

    pub(crate) fn objects(&self, component: Component) -> &'a ComponentObjects {
        &self.seen.objects.components[component]
    }

    /// For metad, the count at the present step of any change to it.
    pub(crate) fn wanted(&self, component: Component) -> u32 {
        self.desired.components[component].replicas
    }

    pub(crate) fn pod(&self, component: Component, ordinal: u32) -> Option<&'a Pod> {
        self.objects(component).pod(ordinal)
    }

    /// The pods that are wanted and are not being stopped.
    pub(crate) fn staying_pods(
        &self,
        component: Component,
    ) -> impl Iterator<Item = (u32, &'a Pod)> + use<'a> {
        let wanted = self.objects(component).pods.range(..self.wanted(component));
        wanted.filter(|(_, pod)| !pod.terminating).map(|(ordinal, pod)| (*ordinal, &**pod))
    }

    /// The wanted pods, and the leaving ones whose hosts metad still has.
    pub(crate) fn needed_pods(&self, component: Component) -> Vec<(u32, &'a Pod)> {
        let holders = self.catalogue().filter(|_| component == Component::Storaged);
        let is_needed = |ordinal: u32| {
            ordinal < self.wanted(component)
                || holders
                    .and_then(|catalogue| catalogue.host(ordinal))
                    .is_some_and(|host| host.is_registered() || host.copies > 0)
        };
        let pods = self.objects(component).pods.iter().map(|(ordinal, pod)| (*ordinal, &**pod));
        pods.filter(|(ordinal, _)| is_needed(*ordinal)).collect()
    }

    pub(crate) fn node_of(&self, pod: &Pod) -> Option<&'a Node> {
        self.seen.nodes.as_ref()?.get(pod.node.as_ref()?)
    }

    pub(crate) fn pod_of(&self, host: &StorageHost) -> Option<&'a Pod> {
        self.pod(Component::Storaged, host.ordinal?)
    }

    pub(crate) fn is_leaving(&self, host: &StorageHost) -> bool {
        host.ordinal.is_some_and(|ordinal| ordinal >= self.wanted(Component::Storaged))
    }

    /// Whether this is the metad that is in only one of the two lists, while their number changes.
    /// It may have no leader and so not be ready, and nothing that waits for members waits for it.
    pub(crate) fn is_extra(&self, component: Component, ordinal: u32) -> bool {
        component == Component::Metad && self.desired.metads.extra() == Some(ordinal)
    }

    /// Whether a pod is, or for all we know may be, part of a raft group.
    pub(crate) fn is_member(&self, component: Component, ordinal: u32) -> bool {
        match component {
            Component::Metad => true,
            Component::Storaged => self.catalogue().is_none_or(|catalogue| {
                catalogue.host(ordinal).is_some_and(|host| host.is_registered() || host.copies > 0)
            }),
            Component::Graphd => false,
        }
    }

    pub(crate) fn pod_names(
        &self,
        component: Component,
        ordinals: impl IntoIterator<Item = u32>,
    ) -> List {
        ordinals.into_iter().map(|ordinal| self.desired.names.pod(component, ordinal)).collect()
    }

    /// Whether a claim is from an earlier cluster of this name, and so holds data that we know
    /// nothing of.
    pub(crate) fn is_inherited(&self, claim: &Claim) -> bool {
        claim.membership.is_none() && claim.volume.is_some() && claim.created < self.desired.created
    }

    /// Whether evictions of a metad or storaged are judged by our budgets, and not by the user's.
    pub(crate) fn has_own_budgets(&self, component: Component) -> bool {
        let key = (Kind::PodDisruptionBudget, self.desired.names.unverified_budget(component));
        self.seen.objects.others.contains_key(&key)
    }

    /// The staying storaged whose nodes are cordoned or about to be removed.
    pub(crate) fn on_draining_nodes(&self) -> Vec<u32> {
        let pods = self.staying_pods(Component::Storaged);
        let pods = pods.filter(|(_, pod)| self.node_of(pod).is_some_and(|node| node.draining));
        pods.map(|(ordinal, _)| ordinal).collect()
    }
}

fn timer_key(condition: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    condition.hash(&mut hasher);
    hasher.finish()
}
