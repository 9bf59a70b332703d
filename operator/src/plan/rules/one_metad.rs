//! OneMetad: metad gains or loses one member at a time, and only once the others have the catalogue.
//!
//! `desired/metads.rs` shows the steps, and why they keep one leader. `seed.rs` sees to it that no
//! new member is empty.

use std::{ops::Range, time::Duration};

use nebula_crds::Component::{Graphd, Metad, Storaged};

use super::{action::Action, hold_still, keep_majority, only_ours, seed};
use crate::{
    desired::MetadGroup,
    facts::{Need, Raft},
    plan::{
        assess::{Cluster, Storage, templates, volumes::can_come_back},
        blocked::{Blocked, Refusal},
        list::List,
    },
};

/// metad's default for `wal_ttl`.
const LOG_KEPT_FOR: Duration = Duration::from_hours(4);
/// A copy is good for this long whatever `wal_ttl` says, or no member could ever join.
const TIME_TO_JOIN: Duration = Duration::from_mins(10);

/// The next step toward `goal` members, or the present one if the change is complete.
pub(crate) fn next_step(
    cluster: &Cluster<'_>,
    storage: Option<&Storage<'_>>,
    goal: u32,
) -> Result<MetadGroup, Blocked> {
    let MetadGroup { members, listed, seeding, .. } = cluster.desired.metads;
    let grows = goal > members && !seed_is_too_old(cluster);
    let next = if seeding {
        from_seeding(cluster, storage)?
    } else if listed > members {
        from_longer_list(cluster, storage, grows)?
    } else if listed < members {
        from_shorter_list(cluster, storage, grows)?
    } else {
        from_one_list(cluster, storage, goal)?
    };
    if next.members < members {
        hold_still::no_backup_reads(cluster).map_err(Blocked::Backup)?;
    }
    cluster.read(Need::Live).ok_or(Blocked::CatalogueUnknown)?;
    Ok(next)
}

/// An odd number runs, and all have the same list.
fn from_one_list(
    cluster: &Cluster<'_>,
    storage: Option<&Storage<'_>>,
    goal: u32,
) -> Result<MetadGroup, Blocked> {
    let count = cluster.desired.metads.members;
    if goal != count && cluster.objects(Metad).pods.values().any(|pod| pod.temporary_data) {
        return Err(Refusal::NoMetadVolume.into());
    }
    is_applied(cluster)?;
    // The last one need not be well to leave.
    let staying = if goal < count { count - 1 } else { count };
    have_wanted_list(cluster, 0..staying)?;
    have_the_catalogue(cluster, storage, 0..staying)?;
    if goal == count {
        return Ok(MetadGroup::of(count));
    }
    keep_majority::no_data_moves(storage.ok_or(Blocked::CatalogueUnknown)?)?;
    // The members that stay must restart on the way.
    if let Some(stuck) = (0..goal.min(count)).find(|it| !can_come_back(cluster, Metad, *it)) {
        return Err(Blocked::VolumeCannotMove(cluster.desired.names.pod(Metad, stuck)));
    }
    if goal > count {
        return Ok(MetadGroup { seeding: true, ..MetadGroup::of(count) });
    }
    clients_list_at_most(cluster, count - 2)?;
    Ok(MetadGroup::new(count - 1, count))
}

/// The next member's volume is being filled.
fn from_seeding(
    cluster: &Cluster<'_>,
    storage: Option<&Storage<'_>>,
) -> Result<MetadGroup, Blocked> {
    let MetadGroup { members, listed, .. } = cluster.desired.metads;
    if !seed::is_wanted(cluster) {
        seed::jobs_are_gone(cluster)?;
        return is_applied(cluster).map(|()| MetadGroup::new(members, listed));
    }
    seed::is_complete(cluster)?;
    have_the_catalogue(cluster, storage, 0..members)?;
    // The others keep their list until the new member runs, so one that never does costs nothing.
    Ok(MetadGroup { joining: members == listed, ..MetadGroup::new(members + 1, listed) })
}

/// Whether the only metad may no longer have its log from the time of the copy, as after a long
/// pause. Its new peer could then never catch up, so it is removed and seeded again.
fn seed_is_too_old(cluster: &Cluster<'_>) -> bool {
    let kept = cluster.desired.spec.config(Metad).get("wal_ttl").and_then(|it| it.parse().ok());
    let limit = (kept.map_or(LOG_KEPT_FOR, Duration::from_secs) / 2).max(TIME_TO_JOIN);
    cluster.wanted(Metad) == 2
        && cluster.pod(Metad, 0).is_some_and(|pod| pod.revision.metads == Some(1))
        && cluster
            .objects(Metad)
            .main_claim(1)
            .is_some_and(|(_, it)| cluster.since(it.created) > limit)
}

/// An even number runs, and the list leaves out the last of them.
fn from_shorter_list(
    cluster: &Cluster<'_>,
    storage: Option<&Storage<'_>>,
    grows: bool,
) -> Result<MetadGroup, Blocked> {
    let group = cluster.desired.metads;
    let (core, longer) = (group.core(), MetadGroup::new(group.members, group.members + 1));
    if group.joining && !grows {
        return Ok(MetadGroup::of(core));
    }
    is_applied(cluster)?;
    if group.joining {
        let raft = &cluster.read(Need::Raft).ok_or(Blocked::RaftUnread)?.raft;
        let new = cluster.desired.names.pod(Metad, core);
        return match raft.metad_has_data(core) {
            None => Err(Blocked::MetadNotStarted(new)),
            Some(false) => Err(Refusal::CopyNotFound(new).into()),
            Some(true) => have_the_catalogue(cluster, storage, 0..core).map(|()| longer),
        };
    }
    let is_still_listed = cluster
        .staying_pods(Metad)
        .any(|(ordinal, pod)| ordinal < core && pod.revision.metads == Some(longer.listed));
    if grows && is_still_listed {
        return Ok(longer);
    }
    have_wanted_list(cluster, 0..core)?;
    have_the_catalogue(cluster, storage, 0..core)?;
    // A cluster that resumed without its last metad's claim came here with the longer list in use.
    if cluster.desired.spec.replicas(Metad) <= core {
        clients_list_at_most(cluster, core)?;
    }
    Ok(MetadGroup::of(core))
}

/// An even number runs, and the list has one more.
fn from_longer_list(
    cluster: &Cluster<'_>,
    storage: Option<&Storage<'_>>,
    grows: bool,
) -> Result<MetadGroup, Blocked> {
    let group = cluster.desired.metads;
    if last_member_returns(cluster) {
        return Ok(MetadGroup::of(group.listed));
    }
    is_applied(cluster)?;
    if grows {
        have_wanted_list(cluster, 0..group.members)?;
        have_the_catalogue(cluster, storage, 0..group.members)?;
        return Ok(MetadGroup { seeding: true, ..group });
    }
    // Of two members both take every write. So the first has them all, and can go on alone even
    // when the second is gone and there is no leader to ask. Not if its volume is the newer one.
    let made = |it| cluster.objects(Metad).main_claim(it).map(|(_, claim)| claim.created);
    let is_alone = group.members == 2
        && cluster.catalogue().is_none()
        && cluster.objects(Metad).has_data_volume(0)
        && made(1).is_none_or(|second| made(0) <= Some(second));
    if !is_alone {
        have_the_catalogue(cluster, storage, 0..group.core())?;
    }
    Ok(MetadGroup::new(group.members, group.core()))
}

/// Whether the member that has just left is wanted again, and still has its volume. No list has
/// changed while that volume lasts, so to the others it has only been down.
fn last_member_returns(cluster: &Cluster<'_>) -> bool {
    let (MetadGroup { members, listed, .. }, objects) =
        (cluster.desired.metads, cluster.objects(Metad));
    listed > members
        && !cluster.desired.metads.seeding
        && cluster.desired.spec.replicas(Metad) > members
        && objects.has_data_volume(members)
        && !objects.loses_claims(members)
}

/// Deletes the claims of metads that have left, once the others have all that was on them. A
/// member that came back on one later would bring a log that the others have gone on without.
pub(crate) fn delete_old_claims(
    cluster: &Cluster<'_>,
    storage: Option<&Storage<'_>>,
) -> Vec<Action> {
    let (objects, members) = (cluster.objects(Metad), cluster.desired.metads.members);
    let claims = objects.claims.range(members..).flat_map(|(ordinal, _)| {
        objects
            .claims_of(*ordinal)
            .filter(|(_, claim)| !claim.terminating)
            .map(|claim| (*ordinal, claim))
    });
    let claims: Vec<_> = claims.collect();
    let may_go = !claims.is_empty()
        && !last_member_returns(cluster)
        && !seed::is_wanted(cluster)
        && hold_still::no_backup_reads(cluster).is_ok()
        && pods_are_applied(cluster).is_ok()
        // No member has run on a volume that was being seeded.
        && (cluster.desired.metads.seeding || have_the_catalogue(cluster, storage, 0..members).is_ok());
    let claims = claims.into_iter().filter(|_| may_go);
    claims.map(|(ordinal, claim)| only_ours::delete_claim(cluster, Metad, ordinal, claim)).collect()
}

/// Kubernetes has carried out the present step, and nothing is left of a member beyond it.
fn is_applied(cluster: &Cluster<'_>) -> Result<(), Blocked> {
    pods_are_applied(cluster)?;
    let names = &cluster.desired.names;
    let left = cluster.objects(Metad).claims.range(cluster.wanted(Metad)..);
    let left = left.flat_map(|(o, claims)| claims.keys().map(|it| names.claim(it, Metad, *o)));
    none_of(left.collect(), Blocked::StillThere)
}

fn pods_are_applied(cluster: &Cluster<'_>) -> Result<(), Blocked> {
    let (objects, members) = (cluster.objects(Metad), cluster.wanted(Metad));
    let is_written = objects.workload.as_ref().is_some_and(|live| {
        live.replicas == members
            && templates::lists_wanted_metads(cluster, Metad, live)
            && live.is_observed()
            && !live.terminating
    });
    if !is_written {
        return Err(Blocked::TemplateNotInForce);
    }
    let beyond = objects.pods.range(members..).map(|(ordinal, _)| *ordinal);
    none_of(cluster.pod_names(Metad, beyond), Blocked::StillThere)
}

fn have_wanted_list(cluster: &Cluster<'_>, members: Range<u32>) -> Result<(), Blocked> {
    let listed = Some(cluster.desired.metads.listed);
    let differs =
        |it: &u32| cluster.pod(Metad, *it).is_some_and(|pod| pod.revision.metads != listed);
    none_of(cluster.pod_names(Metad, members.filter(differs)), Blocked::RestartsDue)
}

/// No storaged or graphd may be left that looks for a metad which is about to go.
fn clients_list_at_most(cluster: &Cluster<'_>, count: u32) -> Result<(), Blocked> {
    [Storaged, Graphd].into_iter().try_for_each(|component| {
        let objects = cluster.objects(component);
        if objects.workload.as_ref().is_some_and(|live| live.revision.metads > Some(count)) {
            return Err(Blocked::EarlierComponent(component));
        }
        let pods = objects.pods.iter().filter(|(_, pod)| pod.revision.metads > Some(count));
        none_of(cluster.pod_names(component, pods.map(|(it, _)| *it)), Blocked::RestartsDue)
    })
}

/// Each of these members has committed the leader's log, and is of the same catalogue. The leader's
/// own is known to be ours from `storage`, because it has every host that has joined.
fn have_the_catalogue(
    cluster: &Cluster<'_>,
    storage: Option<&Storage<'_>>,
    members: Range<u32>,
) -> Result<(), Blocked> {
    storage.ok_or(Blocked::CatalogueUnknown)?;
    let raft = &cluster.read(Need::Raft).ok_or(Blocked::RaftUnread)?.raft;
    let behind = members.clone().filter(|it| !is_level(cluster, raft, *it));
    none_of(cluster.pod_names(Metad, behind), Blocked::HostsBehind)?;

    let ids = &cluster.read(Need::ClusterIds).ok_or(Blocked::RaftUnread)?.cluster_ids;
    let silent = members.clone().filter(|it| !ids.contains_key(it));
    none_of(cluster.pod_names(Metad, silent), Blocked::OthersNotReady)?;
    let ours = cluster_id(cluster);
    let differs = |it: &u32| ids[it].is_some_and(|id| Some(id.to_string()) != ours);
    let others = cluster.pod_names(Metad, members.filter(differs));
    none_of(others, |pods| Refusal::OtherCatalogue(pods).into())
}

/// The catalogue's id: as it was when the change began, or else as the oldest follower tells it.
pub(crate) fn cluster_id(cluster: &Cluster<'_>) -> Option<String> {
    let recorded = cluster.seen.status.ledger.metads.as_ref().and_then(|it| it.cluster_id.clone());
    recorded.or_else(|| {
        let ids = &cluster.read(Need::ClusterIds)?.cluster_ids;
        let told = ids.iter().filter_map(|(ordinal, id)| {
            Some((cluster.objects(Metad).main_claim(*ordinal)?.1.created, (*id)?))
        });
        told.min_by_key(|(created, _)| *created).map(|(_, id)| id.to_string())
    })
}

/// Whether a metad is caught up, and is not about to stop or lose its volume.
pub(super) fn is_level(cluster: &Cluster<'_>, raft: &Raft, ordinal: u32) -> bool {
    raft.metad_caught_up(ordinal)
        && cluster.pod(Metad, ordinal).is_some_and(|pod| !pod.terminating)
        && !cluster.objects(Metad).loses_claims(ordinal)
}

fn none_of(list: List, blocked: impl FnOnce(List) -> Blocked) -> Result<(), Blocked> {
    if list.0.is_empty() { Ok(()) } else { Err(blocked(list)) }
}
