//! KeepMajority for a member that is given empty volumes, and fills them from its peers.
//!
//! A member on an empty volume votes at once, and can help a stale peer outvote the one that has
//! the writes. So the other copies must be caught up first.

use nebula_crds::Component::{self, Graphd, Metad, Storaged};

use super::{
    action::{Action, PodRef},
    disruptions::Disruptions,
    hold_still, keep_majority, one_metad, only_ours,
    permit::Permit,
};
use crate::{
    facts::{Catalogue, Need, Pod},
    names::is_data_template,
    plan::{
        assess::{Cluster, Storage, lost::is_lost},
        blocked::{Blocked, Refusal, Why},
        list::List,
    },
};

/// Deletes a member's claims and its pod.
pub(crate) fn member(
    cluster: &Cluster<'_>,
    disruptions: &mut Disruptions,
    storage: &Storage<'_>,
    (component, ordinal): (Component, u32),
    is_lost: bool,
) -> Result<Vec<Action>, Blocked> {
    if component != Graphd {
        hold_still::no_backup_reads(cluster).map_err(Blocked::Backup)?;
    }
    let may_empty = match component {
        Metad => may_empty_metad(cluster, storage, ordinal, is_lost),
        Storaged => may_empty_storaged(cluster, storage, ordinal, is_lost),
        Graphd => Ok(()),
    };
    // It keeps its leaders until its turn, or it would hand them to the one that goes first.
    if may_empty.as_ref().err().is_none_or(Blocked::is_a_handover) {
        no_other_is_emptied(cluster, disruptions, component, ordinal)?;
    }
    may_empty?;
    if is_lost {
        cluster.read(Need::LiveNodes).ok_or(Blocked::CatalogueUnknown)?;
    }
    let claims =
        cluster.objects(component).claims_of(ordinal).filter(|(_, claim)| !claim.terminating);
    // If this is cut short, a lost member must still look lost, and that takes a data claim.
    let mut claims: Vec<_> = claims.collect();
    claims.sort_by_key(|(template, _)| is_data_template(template) == is_lost);
    let claims =
        claims.into_iter().map(|it| only_ours::delete_claim(cluster, component, ordinal, it));
    let pod = cluster.pod(component, ordinal).map(|pod| {
        let pod = PodRef::to(component, ordinal, pod);
        disruptions.stop(&pod);
        // No kubelet is left to finish the deletion on a lost node. A storaged must stop at once,
        // for metad puts the partitions of a new space on it for as long as it runs.
        let grace_seconds = if is_lost { Some(0) } else { (component == Storaged).then_some(1) };
        Action::DeletePod {
            pod,
            why: Why::NewClaims,
            grace_seconds,
            permit: Permit::grant(cluster),
        }
    });
    Ok(claims.chain(pod).collect())
}

/// Raft shows a member caught up until its pod stops, even if its claims are being deleted.
fn no_other_is_emptied(
    cluster: &Cluster<'_>,
    disruptions: &Disruptions,
    component: Component,
    ordinal: u32,
) -> Result<(), Blocked> {
    let objects = cluster.objects(component);
    // Of two that have both lost their claims, one must go first.
    let is_emptied = |other: &u32| {
        disruptions.stops(component, *other)
            || (objects.loses_claims(*other) && !objects.loses_claims(ordinal))
    };
    let running = objects.pods.iter().filter(|(o, pod)| **o != ordinal && pod.daemon_is_up());
    match running.map(|(other, _)| *other).find(is_emptied) {
        Some(other) => Err(Blocked::EarlierRebuild(cluster.desired.names.pod(component, other))),
        None => Ok(()),
    }
}

fn may_empty_metad(
    cluster: &Cluster<'_>,
    storage: &Storage<'_>,
    ordinal: u32,
    is_gone: bool,
) -> Result<(), Blocked> {
    let group = cluster.desired.metads;
    if group.core() == 1 && ordinal == 0 {
        return Err(Refusal::OnlyCatalogue.into());
    }
    no_text_indexes(cluster)?;
    if !is_gone {
        keep_majority::no_data_moves(storage)?;
        if (group.extra().is_some() || group.seeding)
            && !cluster.objects(Metad).loses_claims(ordinal)
        {
            return Err(Blocked::MetadsChanging);
        }
    }
    let raft = &cluster.read(Need::Raft).ok_or(Blocked::RaftUnread)?.raft;
    let (level, absent): (Vec<_>, Vec<_>) = (0..group.core())
        .filter(|other| *other != ordinal)
        .partition(|other| one_metad::is_level(cluster, raft, *other));
    // One at a time: a member that is behind and not lost may be the last one rebuilt.
    let are_enough = level.len() * 2 > group.core() as usize
        && absent.into_iter().all(|other| is_lost(cluster, Metad, other));
    if are_enough { Ok(()) } else { Err(Blocked::MetadsBehind) }
}

fn may_empty_storaged(
    cluster: &Cluster<'_>,
    storage: &Storage<'_>,
    ordinal: u32,
    is_lost: bool,
) -> Result<(), Blocked> {
    keep_majority::no_data_moves(storage)?;
    all_other_copies_are_caught_up(cluster, storage.catalogue, ordinal)?;
    if is_lost {
        return Ok(());
    }
    keep_majority::can_spare_storaged(cluster, storage.catalogue, ordinal)?;
    // The pod is given no time to stop, so the pause for graphd's sake comes before the claims go.
    let waited = |pod: &Pod| cluster.lasted(("leads nothing", &pod.identity.uid));
    let pod = cluster.pod(Storaged, ordinal);
    match pod.is_some_and(|pod| pod.daemon_is_up() && waited(pod) < cluster.settle_time()) {
        true => Err(Blocked::LeadersJustMoved),
        false => Ok(()),
    }
}

/// A space of which a storaged has the only copy of some partition.
pub(super) fn space_only_on(catalogue: &Catalogue, ordinal: u32) -> Option<String> {
    let mut partitions = catalogue.partitions_on(catalogue.host(ordinal)?);
    partitions.find(|(_, it)| it.hosts.len() == 1).map(|(space, _)| space.name.clone())
}

fn all_other_copies_are_caught_up(
    cluster: &Cluster<'_>,
    catalogue: &Catalogue,
    ordinal: u32,
) -> Result<(), Blocked> {
    let host = catalogue.host(ordinal).ok_or(Blocked::CatalogueUnknown)?;
    if let Some(space) = space_only_on(catalogue, ordinal) {
        return Err(Blocked::OnlyCopy(space));
    }
    let raft = &cluster.read(Need::Raft).ok_or(Blocked::RaftUnread)?.raft;
    for (space, partition) in catalogue.partitions_on(host) {
        let mut peers = partition
            .hosts
            .iter()
            .filter(|index| **index != host.index)
            .map(|index| catalogue.at(*index));
        if let Some(peer) =
            peers.find(|peer| !raft.copy_caught_up(catalogue, peer, space, partition))
        {
            return Err(Blocked::PeerBehind {
                partition: partition.id,
                space: space.name.clone(),
                peer: peer.name(),
            });
        }
    }
    // One at a time: a host that is behind and not lost may be the last one rebuilt.
    let mut behind = raft.hosts_behind(catalogue).into_iter().map(|index| catalogue.at(index));
    match behind.find(|other| {
        other.ordinal.is_some_and(|it| it != ordinal && !is_lost(cluster, Storaged, it))
    }) {
        Some(other) => Err(Blocked::HostsBehind(List(vec![other.name()]))),
        None => Ok(()),
    }
}

/// An empty metad that is filled from the leader's log then upgrades its own data, and that deletes
/// the full-text indexes. They would come and go with the leadership.
pub(super) fn no_text_indexes(cluster: &Cluster<'_>) -> Result<(), Blocked> {
    let indexes = cluster.read(Need::TextIndexes).and_then(|extra| extra.text_indexes.as_ref());
    let names = indexes.ok_or(Blocked::CatalogueUnknown)?.iter().map(|name| format!("`{name}`"));
    let names: List = names.collect();
    if names.0.is_empty() { Ok(()) } else { Err(Refusal::TextIndexes(names).into()) }
}
