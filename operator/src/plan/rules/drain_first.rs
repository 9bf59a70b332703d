//! DrainFirst: data leaves a host before metad forgets it, and metad forgets it before its pod and
//! its claims go.

use nebula_crds::Component::{self, Graphd, Metad, Storaged};

use super::{action::Action, enough_hosts::EnoughHosts, only_ours, permit::Permit};
use crate::{
    facts::{Claim, Membership, StorageHost, Workload},
    plan::assess::{Cluster, Storage, jobs::Jobs},
};

/// A number of replicas that leaves no data without a pod.
#[derive(Clone, Copy)]
pub(crate) struct SafeCount {
    replicas: u32,
}

impl SafeCount {
    /// As near to `goal` as is safe.
    pub(crate) fn toward(
        cluster: &Cluster<'_>,
        component: Component,
        storage: Option<&Storage<'_>>,
        goal: u32,
    ) -> Self {
        let must_stay =
            |ordinal: &u32| !storage.is_some_and(|storage| is_retired(cluster, storage, *ordinal));
        let last = (goal..present_count(cluster, component))
            .rfind(must_stay)
            .filter(|_| component == Storaged);
        Self { replicas: last.map_or(goal, |ordinal| ordinal + 1) }
    }

    pub(crate) fn get(self) -> u32 {
        self.replicas
    }

    pub(crate) fn create(self, cluster: &Cluster<'_>, component: Component) -> Action {
        Action::CreateWorkload {
            component,
            replicas: self.replicas,
            permit: Permit::grant(cluster),
        }
    }

    pub(crate) fn scale(
        self,
        cluster: &Cluster<'_>,
        component: Component,
        live: &Workload,
    ) -> Action {
        let (uid, generation) = (live.uid.clone(), live.generation);
        Action::ScaleWorkload {
            component,
            uid,
            generation,
            replicas: self.replicas,
            permit: Permit::grant(cluster),
        }
    }
}

/// The StatefulSet's count, or the one that it must start from if it is made again.
pub(crate) fn present_count(cluster: &Cluster<'_>, component: Component) -> u32 {
    match &cluster.objects(component).workload {
        Some(workload) => workload.replicas,
        None if component == Storaged => large_enough(cluster),
        // It was deleted without its pods, and would stop those beyond a lower count.
        None if !cluster.objects(component).pods.is_empty() => cluster.wanted(component),
        None => 0,
    }
}

/// A StatefulSet that is made again must have room for every host that may hold data.
fn large_enough(cluster: &Cluster<'_>) -> u32 {
    let objects = cluster.objects(Component::Storaged);
    let joined = |ordinal: &&u32| {
        objects
            .main_claim(**ordinal)
            .is_some_and(|(_, claim)| claim.membership == Some(Membership::Joined))
    };
    // The new claim of a rebuilt host has no mark at first, and someone may have deleted a claim.
    let last_holder = match cluster.catalogue() {
        Some(catalogue) => catalogue.ours().rfind(|(_, host)| host.copies > 0).map(|(it, _)| it),
        None => {
            let holders = cluster.seen.status.storaged.hosts.iter().filter(|it| it.partitions > 0);
            holders.filter_map(|it| cluster.desired.names.ordinal_of_pod(Storaged, &it.name)).max()
        }
    };
    let pods = objects.pods.iter().filter(|(_, pod)| !pod.terminating).map(|(ordinal, _)| ordinal);
    let needed = objects.claims.keys().filter(joined).chain(pods).chain(&last_holder);
    needed.max().map_or(0, |last| last + 1)
}

/// Whether a storaged is unwanted, unregistered, empty, and the target of no move.
fn is_retired(cluster: &Cluster<'_>, storage: &Storage<'_>, ordinal: u32) -> bool {
    let membership =
        cluster.objects(Storaged).main_claim(ordinal).and_then(|(_, claim)| claim.membership);
    // A job that read the hosts just before our drop may still pick this one.
    let just_dropped = membership == Some(Membership::Left) && storage.jobs.any_unplanned();
    let unused = storage.catalogue.host(ordinal).is_none_or(|host| {
        !host.is_registered() && host.copies == 0 && !storage.jobs.may_move_to(host)
    });
    unused && !just_dropped && !storage.refused && ordinal >= cluster.wanted(Storaged)
}

/// Whether a host is leaving, and has nothing left but its registration.
pub(crate) fn is_emptied(cluster: &Cluster<'_>, host: &StorageHost) -> bool {
    cluster.is_leaving(host) && host.is_registered() && host.copies == 0
}

/// Unregisters an emptied host. metad accepts the drop of a host that a move is heading for, and
/// that data is then lost, so no data may be moving.
pub(crate) fn drop_host(
    cluster: &Cluster<'_>,
    jobs: &Jobs<'_>,
    _: &EnoughHosts,
    host: &StorageHost,
) -> Option<Action> {
    let ordinal = host.ordinal.filter(|_| is_emptied(cluster, host) && !jobs.data_is_moving())?;
    Some(Action::DropHost { ordinal, permit: Permit::grant(cluster) })
}

/// Deletes the claims of a pod that was scaled away. Empty while that is not safe.
pub(crate) fn delete_claims(
    cluster: &Cluster<'_>,
    component: Component,
    storage: Option<&Storage<'_>>,
    ordinal: u32,
) -> Vec<Action> {
    let objects = cluster.objects(component);
    let holds_nothing = match component {
        Metad => false,
        Storaged => storage.is_some_and(|storage| is_retired(cluster, storage, ordinal)),
        Graphd => true,
    };
    // Until its controller has seen the lower count, it may make the pod or the claims again.
    let is_gone = !objects.pods.contains_key(&ordinal)
        && objects
            .workload
            .as_ref()
            .is_some_and(|live| live.is_observed() && ordinal >= live.replicas);
    let may_go =
        holds_nothing && is_gone && !only_ours::has_inherited_claims(cluster, component, ordinal);
    let claims = objects.claims_of(ordinal).filter(|(_, claim)| may_go && !claim.terminating);
    claims.map(|claim| only_ours::delete_claim(cluster, component, ordinal, claim)).collect()
}

/// Whether a pod is known to be in no raft group, and no daemon has ever run on its claims.
pub(crate) fn claims_are_unused(
    cluster: &Cluster<'_>,
    component: Component,
    storage: Option<&Storage<'_>>,
    ordinal: u32,
) -> bool {
    let mut claims = cluster.objects(component).claims_of(ordinal);
    is_known_outsider(cluster, component, storage, ordinal)
        && claims.all(|(_, claim)| claim.membership.is_none() && !cluster.is_inherited(claim))
}

/// Whether a pod is in no raft group, by a catalogue that can be trusted.
pub(crate) fn is_known_outsider(
    cluster: &Cluster<'_>,
    component: Component,
    storage: Option<&Storage<'_>>,
    ordinal: u32,
) -> bool {
    (component == Graphd || storage.is_some()) && !cluster.is_member(component, ordinal)
}

/// Deletes a claim of a wanted pod, if it has no volume or nothing has ever used that.
pub(crate) fn release_claim(
    cluster: &Cluster<'_>,
    component: Component,
    storage: Option<&Storage<'_>>,
    ordinal: u32,
    claim: (&String, &Claim),
) -> Option<Action> {
    (claim.1.volume.is_none() || claims_are_unused(cluster, component, storage, ordinal))
        .then(|| only_ours::delete_claim(cluster, component, ordinal, claim))
}
