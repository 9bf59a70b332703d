//! KeepMajority: no restart takes the majority from metad, or from a partition that could keep one.
//!
//! A pod that is Ready and a host that is ONLINE may hold nothing yet, so raft is asked.

use nebula_crds::Component::{self, Graphd, Metad, Storaged};

use super::{
    action::{Action, PodRef},
    disruptions::Disruptions,
    hold_still, keep_data,
};
use crate::{
    desired::MetadGroup,
    facts::{Catalogue, Need, Pod, StorageHost},
    plan::{
        assess::{Cluster, Storage},
        blocked::{Blocked, Why},
    },
};

/// Stops a running pod, if the cluster can spare it.
pub(crate) fn restart(
    cluster: &Cluster<'_>,
    disruptions: &mut Disruptions,
    storage: Option<&Storage<'_>>,
    target: PodRef,
    why: Why,
) -> Result<Action, Blocked> {
    let (component, ordinal) = (target.component, target.ordinal);
    // `stop_pod` checks for data too, but a pod that must stay should keep its leaders.
    needs_no_person(cluster, disruptions, component, ordinal)?;
    others_are_back(cluster, disruptions, component, ordinal)?;

    // With no metad up there is no majority to keep, and the restart may be the cure.
    let nothing_to_lose = component == Metad
        && (!cluster.objects(Metad).pods.values().any(|pod| pod.ready || pod.daemon_is_up())
            || is_left_without_its_peer(cluster, ordinal));
    if component != Graphd && !nothing_to_lose {
        let storage = storage.ok_or(Blocked::CatalogueUnknown)?;
        hold_still::no_backup_reads(cluster).map_err(Blocked::Backup)?;
        no_data_moves(storage)?;
        match component {
            Storaged => can_spare_storaged(cluster, storage.catalogue, ordinal)?,
            _ => can_spare_metad(cluster, ordinal)?,
        }
    }
    // Our budgets keep a pod that is not Ready or not labelled, since they cannot tell whether a
    // majority rests on it. Nor can they while the metads have two lists. Raft has shown that none
    // does, and a restart may be the cure.
    let has_two_lists = component == Metad && cluster.desired.metads.extra().is_some();
    let is_deleted = component != Graphd
        && cluster.has_own_budgets(component)
        && (has_two_lists || !cluster.pod(component, ordinal).is_some_and(Pod::counts_for_budget));
    // A metad that has never had a leader ignores SIGTERM, and has nothing to finish.
    let is_waiting = cluster.is_extra(component, ordinal)
        && !cluster.pod(component, ordinal).is_some_and(Pod::daemon_is_up);
    let grace_seconds = is_waiting.then_some(1);
    keep_data::stop_pod(cluster, disruptions, target, |pod, permit| match is_deleted {
        true => Action::DeletePod { pod, why, grace_seconds, permit },
        false => Action::EvictPod { pod, why, permit },
    })
}

/// Whether this metad is to be the only one again, and has no leader as its one peer is down.
fn is_left_without_its_peer(cluster: &Cluster<'_>, ordinal: u32) -> bool {
    cluster.desired.metads == MetadGroup::new(2, 1)
        && cluster.catalogue().is_none()
        && cluster.held_by().is_none()
        && cluster.pod(Metad, ordinal).is_some_and(|pod| pod.revision.metads == Some(3))
}

/// Fails if only a person can make it safe to restart this pod.
pub(crate) fn needs_no_person(
    cluster: &Cluster<'_>,
    disruptions: &Disruptions,
    component: Component,
    ordinal: u32,
) -> Result<(), Blocked> {
    keep_data::volume_outlasts_pod(cluster, component, ordinal)?;
    // While another pod is away, this one has the last copy only until that pod is back.
    if others_are_back(cluster, disruptions, component, ordinal).is_err() {
        return Ok(());
    }
    keep_data::has_another_copy(cluster, disruptions, component, ordinal)?;
    // Our budget refuses every eviction while any pod's data would go with it.
    let is_in_budget = cluster.has_own_budgets(component)
        && cluster.pod(component, ordinal).is_some_and(Pod::counts_for_budget);
    if is_in_budget { keep_data::any_pod_may_stop(cluster, disruptions, component) } else { Ok(()) }
}

/// Deletes a pod that is in no majority: its daemon does not run, or is a storaged that has not
/// joined. `Ok(None)` if it is no such pod.
pub(crate) fn replace_idle(
    cluster: &Cluster<'_>,
    disruptions: &mut Disruptions,
    target: PodRef,
    why: Why,
) -> Result<Option<Action>, Blocked> {
    let (component, ordinal) = (target.component, target.ordinal);
    let is_idle = cluster.pod(component, ordinal).is_some_and(|pod| {
        pod.running_since().is_none()
            || (component == Storaged && !cluster.is_member(component, ordinal) && !pod.ready)
    });
    if !is_idle || disruptions.stops(component, ordinal) {
        return Ok(None);
    }
    let delete = |pod, permit| Action::DeletePod { pod, why, grace_seconds: None, permit };
    keep_data::stop_pod(cluster, disruptions, target, delete).map(Some)
}

/// Kills the metad whose job planner hangs. It does not exit on SIGTERM.
pub(crate) fn kill_hung_metad(
    cluster: &Cluster<'_>,
    disruptions: &mut Disruptions,
    target: PodRef,
) -> Result<Action, Blocked> {
    can_spare_metad(cluster, target.ordinal)?;
    let kill = |pod, permit| Action::DeletePod {
        pod,
        why: Why::PlannerSpin,
        grace_seconds: Some(1),
        permit,
    };
    keep_data::stop_pod(cluster, disruptions, target, kill)
}

pub(super) fn no_data_moves(storage: &Storage<'_>) -> Result<(), Blocked> {
    if storage.moving { Err(Blocked::DataMoving) } else { Ok(()) }
}

/// One at a time: every other pod that counts must run, and be ready unless it is itself still due.
pub(super) fn others_are_back(
    cluster: &Cluster<'_>,
    disruptions: &Disruptions,
    component: Component,
    target: u32,
) -> Result<(), Blocked> {
    let is_away = |ordinal: &u32| match cluster.pod(component, *ordinal) {
        Some(pod) if pod.terminating || disruptions.stops(component, *ordinal) => true,
        // A new pod that finds no room has never served, and must not hold up the rest for ever.
        Some(pod) if pod.node.is_none() && !cluster.is_member(component, *ordinal) => false,
        Some(pod) if cluster.stale[component].contains_key(ordinal) => {
            pod.running_since().is_none()
        }
        Some(pod) => !pod.is_up(),
        None => component == Graphd || cluster.is_member(component, *ordinal),
    };
    // The budget counts a leaving host until it is dropped, and would refuse the eviction.
    let hosts =
        cluster.catalogue().filter(|_| component == Storaged).into_iter().flat_map(|it| it.ours());
    let leaving = hosts.filter(|(_, host)| host.is_registered() && cluster.is_leaving(host));
    let all = (0..cluster.wanted(component)).chain(leaving.map(|(ordinal, _)| ordinal));
    let others = all.filter(|ordinal| *ordinal != target && !cluster.is_extra(component, *ordinal));
    let away = cluster.pod_names(component, others.filter(is_away));
    if away.0.is_empty() { Ok(()) } else { Err(Blocked::OthersNotReady(away)) }
}

fn can_spare_metad(cluster: &Cluster<'_>, target: u32) -> Result<(), Blocked> {
    let raft = &cluster.read(Need::Raft).ok_or(Blocked::RaftUnread)?.raft;
    let group = cluster.desired.metads;
    let votes = |ordinal| {
        raft.metad_has_data(ordinal).is_some()
            && cluster.pod(Metad, ordinal).is_some_and(|pod| !pod.terminating)
    };
    // A Job has the first metad's volume, and would keep it from following the pod to another node.
    if group.seeding && target == 0 && cluster.pod(Metad, 0).is_some_and(Pod::daemon_is_up) {
        return Err(Blocked::MetadsChanging);
    }
    // A member that already has the shorter list ignores a leaving leader, so it cannot catch up
    // before that one stops. The election needs only its vote.
    let is_leaving_leader = cluster.stale[Metad].get(&target) == Some(&Why::LeavingLeader);
    let counts = |ordinal| votes(ordinal) && (is_leaving_leader || raft.metad_caught_up(ordinal));
    if !(0..group.core()).filter(|ordinal| *ordinal != target).all(counts) {
        return Err(Blocked::MetadsBehind);
    }
    // Members with the longer list need the extra one for a majority. If that one is leaving and
    // does not come back, a short stop is the only way to the shorter list.
    let leader = cluster.catalogue().and_then(|catalogue| cluster.pod(Metad, catalogue.leader));
    let is_led = |extra| leader.is_some_and(|pod| pod.revision.metads > Some(extra));
    let is_there = |extra| votes(extra) && (!is_led(extra) || raft.metad_caught_up(extra));
    let Some(extra) = group.extra().filter(|it| *it != target && !group.joining && !is_there(*it))
    else {
        return Ok(());
    };
    if votes(extra) {
        Err(Blocked::MetadsBehind)
    } else if extra >= group.listed && cluster.is_overdue("extra metad is down") {
        Ok(())
    } else {
        Err(Blocked::MetadNotStarted(cluster.desired.names.pod(Metad, extra)))
    }
}

/// The other hosts must be caught up. Then this one must lead nothing, because it would not hand
/// its partitions over on SIGTERM.
pub(super) fn can_spare_storaged(
    cluster: &Cluster<'_>,
    catalogue: &Catalogue,
    ordinal: u32,
) -> Result<(), Blocked> {
    let Some(host) = catalogue.host(ordinal).filter(|host| host.copies > 0) else { return Ok(()) };
    let raft = &cluster.read(Need::Raft).ok_or(Blocked::RaftUnread)?.raft;
    let mut behind = raft.hosts_behind(catalogue);
    let stopping = catalogue.hosts.iter().filter(|other| {
        other.copies > 0 && cluster.pod_of(other).is_some_and(|pod| pod.terminating)
    });
    behind.extend(stopping.map(|other| other.index));
    behind.remove(&host.index);
    let (ours, foreign): (Vec<_>, Vec<_>) =
        behind.iter().map(|index| catalogue.at(*index)).partition(|other| other.ordinal.is_some());
    if !ours.is_empty() {
        return Err(Blocked::HostsBehind(ours.into_iter().map(StorageHost::name).collect()));
    }
    // Someone else's host cannot be asked. It blocks only a partition whose majority would need it.
    let is_needed = |foreign: &&StorageHost| {
        catalogue.partitions_on(host).any(|(_, partition)| {
            let others = partition
                .hosts
                .iter()
                .filter(|other| **other != host.index && !behind.contains(other));
            partition.hosts.contains(&foreign.index) && others.count() * 2 <= partition.hosts.len()
        })
    };
    if let Some(other) = foreign.into_iter().find(is_needed) {
        return Err(Blocked::ForeignHost { pod: host.name(), host: other.name() });
    }

    if cluster.desired.spec.storaged.enable_force_update == Some(true)
        || !cluster.pod_of(host).is_some_and(Pod::daemon_is_up)
    {
        return Ok(());
    }
    let led = cluster.read(Need::Led(ordinal)).and_then(|extra| extra.led.get(&ordinal));
    let led = led.ok_or_else(|| Blocked::LeadershipUnknown(host.name()))?;
    let replicated =
        catalogue.partitions_on(host).filter(|(_, partition)| partition.hosts.len() > 1);
    let partitions: Vec<_> =
        replicated.map(|(space, it)| (space.id, it.id)).filter(|it| led.contains(it)).collect();
    if partitions.is_empty() {
        Ok(())
    } else {
        Err(Blocked::StillLeads { pod: host.name(), partitions })
    }
}
