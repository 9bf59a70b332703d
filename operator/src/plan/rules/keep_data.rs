//! KeepData: no pod is stopped whose data would go with it, or that could not come back to its data.

use nebula_crds::Component::{self, Graphd, Metad, Storaged};

use super::{
    action::{Action, PodRef},
    disruptions::Disruptions,
    hold_still,
    permit::Permit,
};
use crate::{
    facts::{Catalogue, StorageHost},
    names::is_data_template,
    plan::{
        assess::{Cluster, DataMoves, jobs::Jobs, templates, volumes::can_come_back},
        blocked::{Blocked, SuspendWait, Why},
        list::List,
        reason::Reason,
    },
};

/// Stops a pod, by eviction or by deletion as `action` says. Every way of stopping a pod that may
/// have data goes through here, but for a rebuild, whose purpose is to discard the data.
pub(super) fn stop_pod(
    cluster: &Cluster<'_>,
    disruptions: &mut Disruptions,
    pod: PodRef,
    action: impl FnOnce(PodRef, Permit) -> Action,
) -> Result<Action, Blocked> {
    has_another_copy(cluster, disruptions, pod.component, pod.ordinal)?;
    volume_outlasts_pod(cluster, pod.component, pod.ordinal)?;
    disruptions.stop(&pod);
    Ok(action(pod, Permit::grant(cluster)))
}

/// Replaces a pod that has no node, or no part in any raft group. Its volumes hold nothing that
/// stopping it could lose. `None` for any other pod.
pub(crate) fn replace_unused_pod(
    cluster: &Cluster<'_>,
    disruptions: &mut Disruptions,
    pod: PodRef,
    why: Why,
) -> Option<Action> {
    let has_no_node = cluster.pod(pod.component, pod.ordinal)?.node.is_none();
    (has_no_node || !cluster.is_member(pod.component, pod.ordinal)).then(|| {
        disruptions.stop(&pod);
        Action::DeletePod { pod, why, grace_seconds: None, permit: Permit::grant(cluster) }
    })
}

/// Fails if the pod keeps the last copy of something outside any lasting volume.
pub(super) fn has_another_copy(
    cluster: &Cluster<'_>,
    disruptions: &Disruptions,
    component: Component,
    ordinal: u32,
) -> Result<(), Blocked> {
    match is_on_temporary_storage(cluster, disruptions, component, ordinal) {
        true => Err(Blocked::LastCopy(cluster.desired.names.pod(component, ordinal))),
        false => Ok(()),
    }
}

/// Fails if the pod's replacement would not find the pod's volume, or could not reach it.
pub(super) fn volume_outlasts_pod(
    cluster: &Cluster<'_>,
    component: Component,
    ordinal: u32,
) -> Result<(), Blocked> {
    if !can_come_back(cluster, component, ordinal) {
        return Err(Blocked::VolumeCannotMove(cluster.desired.names.pod(component, ordinal)));
    }
    claim_is_not_deleted(cluster, component, ordinal)
}

/// Fails if someone deleted this member's data claim. Kubernetes keeps the claim until the pod
/// stops, so stopping the pod would destroy the data.
fn claim_is_not_deleted(
    cluster: &Cluster<'_>,
    component: Component,
    ordinal: u32,
) -> Result<(), Blocked> {
    let mut claims = cluster.objects(component).claims_of(ordinal);
    let is_deleted = claims
        .any(|(template, claim)| claim.terminating && is_data_template(template))
        && cluster.is_member(component, ordinal)
        && cluster.pod(component, ordinal).is_some_and(|it| it.node.is_some() && !it.terminating);
    if is_deleted {
        Err(Blocked::ClaimDeleted(cluster.desired.names.pod(component, ordinal)))
    } else {
        Ok(())
    }
}

/// Fails if the data of any pod would go with it. A budget cannot single that pod out, so it then
/// refuses every eviction in the component.
pub(crate) fn any_pod_may_stop(
    cluster: &Cluster<'_>,
    disruptions: &Disruptions,
    component: Component,
) -> Result<(), Blocked> {
    cluster.objects(component).pods.keys().try_for_each(|&ordinal| {
        claim_is_not_deleted(cluster, component, ordinal)?;
        has_another_copy(cluster, disruptions, component, ordinal)
    })
}

/// The pods whose data claims someone has deleted.
fn on_deleted_claims(cluster: &Cluster<'_>, component: Component) -> List {
    let ordinals = cluster.objects(component).pods.keys().copied();
    cluster.pod_names(
        component,
        ordinals.filter(|o| claim_is_not_deleted(cluster, component, *o).is_err()),
    )
}

/// Whether the pod has no lasting data volume, and may hold the last copy of something.
fn is_on_temporary_storage(
    cluster: &Cluster<'_>,
    disruptions: &Disruptions,
    component: Component,
    ordinal: u32,
) -> bool {
    if !cluster.pod(component, ordinal).is_some_and(|pod| pod.temporary_data && pod.has_run) {
        return false;
    }
    match (component, cluster.catalogue()) {
        (Graphd, _) => false,
        // A catalogue without hosts has no spaces either. An empty metad votes, so the catalogue is
        // safe only while all the others have it.
        (Metad, catalogue) => {
            let has_hosts = catalogue
                .map_or(cluster.seen.status.storaged.hosts_added, |catalogue| {
                    catalogue.hosts.iter().any(StorageHost::is_registered)
                });
            let mut others = (0..cluster.wanted(Metad)).filter(|other| *other != ordinal);
            has_hosts
                && (cluster.wanted(Metad) == 1
                    || !others.all(|other| keeps_its_copy(cluster, disruptions, Metad, other)))
        }
        (Storaged, Some(catalogue)) => catalogue
            .host(ordinal)
            .is_some_and(|host| has_a_last_copy(cluster, disruptions, catalogue, host)),
        (Storaged, None) => cluster.seen.status.storaged.hosts_added,
    }
}

fn has_a_last_copy(
    cluster: &Cluster<'_>,
    disruptions: &Disruptions,
    catalogue: &Catalogue,
    host: &StorageHost,
) -> bool {
    let keeps_copy = |other: &StorageHost| {
        other.index != host.index
            && other.ordinal.map_or(other.online, |ordinal| {
                keeps_its_copy(cluster, disruptions, Storaged, ordinal)
            })
    };
    let mut partitions = catalogue.partitions_on(host);
    partitions.any(|(_, it)| !it.hosts.iter().any(|index| keeps_copy(catalogue.at(*index))))
}

/// Whether a member was seen caught up in its present run, and is not being stopped.
fn keeps_its_copy(
    cluster: &Cluster<'_>,
    disruptions: &Disruptions,
    component: Component,
    ordinal: u32,
) -> bool {
    cluster.pod(component, ordinal).is_some_and(|pod| {
        let start = pod.running_since().map(|since| since.as_second());
        pod.daemon_is_up() && pod.caught_up == start && !disruptions.stops(component, ordinal)
    })
}

/// Why a suspend may not begin or go on.
pub(crate) enum SuspendBlocked<'a> {
    /// Stopping the pods would lose data, so the cluster goes on running as usual.
    Refused(Reason),
    DataMoving(Jobs<'a>),
    MovementUnknown,
}

/// The proof that every pod may be stopped.
pub(crate) struct MaySuspend(());

pub(crate) fn may_suspend<'a>(cluster: &Cluster<'a>) -> Result<MaySuspend, SuspendBlocked<'a>> {
    for component in [Metad, Storaged] {
        let is_temporary = cluster.objects(component).pods.values().any(|pod| pod.temporary_data);
        if is_temporary || cluster.desired.spec.data_claims(component).is_empty() {
            return Err(SuspendBlocked::Refused(Reason::SuspendWouldLoseData(component)));
        }
        let pods = on_deleted_claims(cluster, component);
        if !pods.0.is_empty() {
            return Err(SuspendBlocked::Refused(Reason::Suspending(SuspendWait::ClaimsDeleted(
                pods,
            ))));
        }
    }
    if let Err(backup) = hold_still::no_backup_reads(cluster) {
        return Err(SuspendBlocked::Refused(Reason::Suspending(SuspendWait::Backup(backup))));
    }
    // Once storaged is being removed, no move can end, and waiting for one would be for ever.
    if cluster.objects(Storaged).workload.as_ref().is_none_or(|workload| workload.terminating) {
        return Ok(MaySuspend(()));
    }
    match DataMoves::of(cluster) {
        DataMoves::Yes(jobs) => Err(SuspendBlocked::DataMoving(jobs)),
        DataMoves::Unknown => Err(SuspendBlocked::MovementUnknown),
        DataMoves::No => Ok(MaySuspend(())),
    }
}

impl MaySuspend {
    pub(crate) fn delete_workload(
        &self,
        cluster: &Cluster<'_>,
        component: Component,
    ) -> Option<Action> {
        delete_workload(cluster, component)
    }
}

/// Deletes a StatefulSet that never ran, so that it can be made again with other claim templates.
pub(crate) fn delete_unused_workload(
    cluster: &Cluster<'_>,
    component: Component,
) -> Option<Action> {
    templates::never_ran(cluster, component).then(|| delete_workload(cluster, component))?
}

/// Deletes a StatefulSet and leaves its pods, so that it can be made again with other claim
/// templates. Its pod template goes with it, so that must be the spec's and have proved to work.
pub(crate) fn orphan_workload(cluster: &Cluster<'_>, component: Component) -> Option<Action> {
    let live = cluster.objects(component).workload.as_ref()?;
    let may_go = templates::is_desired(cluster, component, live)
        && templates::on_trial(cluster, component).is_empty()
        && live.replicas == cluster.wanted(component)
        && live.restart_ordinal.is_none()
        && !live.terminating;
    let uid = live.uid.clone();
    may_go.then(|| Action::OrphanWorkload { component, uid, permit: Permit::grant(cluster) })
}

/// `None` if it is gone or going.
pub(super) fn delete_workload(cluster: &Cluster<'_>, component: Component) -> Option<Action> {
    let uid =
        cluster.objects(component).workload.as_ref().filter(|it| !it.terminating)?.uid.clone();
    Some(Action::DeleteWorkload { component, uid, permit: Permit::grant(cluster) })
}
