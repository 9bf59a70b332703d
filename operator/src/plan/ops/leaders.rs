//! Moves partition leaders: off a host that is about to stop, and evenly over all afterwards.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use std::collections::BTreeMap;

use nebula_crds::{Component::Storaged, LeaderDebt};
use nebula_meta_client::proto::{JobKind, Partition};

use super::planner::Planner;
use crate::{
    facts::{Catalogue, Need, Pod, Raft, Space, StorageHost},
    plan::{
        assess::Storage,
        blocked::Blocked,
        reason::Reason,
        rules::action::{Action, SpaceRef},
    },
};

/// A leader job reports success whatever it achieved, so it is measured and repeated, but not for ever.
const MOST_ROUNDS: i32 = 3;

/// Reports a cause that needs a person, or starts the handover that the pod waits for.
pub(super) fn work_on(p: &mut Planner<'_>, ordinal: u32, blocked: &Blocked) {
    p.report_blocked(blocked);
    if let Blocked::StillLeads { partitions, .. } = blocked
        && let Some((catalogue, extra)) = p.catalogue().zip(p.read(Need::Raft))
        && let Some(host) = catalogue.host(ordinal)
    {
        let led = catalogue
            .partitions_on(host)
            .filter(|(space, it)| partitions.contains(&(space.id, it.id)));
        hand_over(p, catalogue, &extra.raft, ordinal, &led.collect::<Vec<_>>(), &[]);
    }
}

/// Hands each partition to its caught-up peer that leads fewest. Returns whether any has such a peer.
fn hand_over(
    p: &mut Planner<'_>,
    catalogue: &Catalogue,
    raft: &Raft,
    ordinal: u32,
    partitions: &[(&Space, &Partition)],
    avoid: &[u32],
) -> bool {
    let mut leads: BTreeMap<_, _> =
        catalogue.ours().map(|(ordinal, host)| (ordinal, host.leads)).collect();
    // Two hosts that both give up their leaders would pass them to and fro for ever.
    let gives_up = |peer: &u32| {
        p.disruptions.handing_over.contains(peer) || p.disruptions.stops(Storaged, *peer)
    };
    let draining = p.on_draining_nodes();
    let mut to = BTreeMap::new();
    for (space, partition) in partitions {
        let peers = partition.hosts.iter().map(|index| catalogue.at(*index));
        let peers = peers
            .filter(|peer| raft.copy_caught_up(catalogue, peer, space, partition))
            .filter_map(|peer| peer.ordinal);
        let peers =
            peers.filter(|peer| *peer != ordinal && !avoid.contains(peer) && !gives_up(peer));
        // One that is still to be evicted or restarted would only have to hand it on again.
        if let Some(peer) = peers.min_by_key(|peer| {
            (draining.contains(peer), p.stale[Storaged].contains_key(peer), leads[peer])
        }) {
            leads.entry(peer).and_modify(|count| *count += 1);
            to.insert((space.id, partition.id), peer);
        }
    }
    let hands_over = !to.is_empty();
    if hands_over {
        p.ledger.leaders.get_or_insert_default();
        p.disruptions.handing_over.insert(ordinal);
        p.act(Action::HandOverLeaders { ordinal, to });
    }
    hands_over
}

pub(super) fn balance(p: &mut Planner<'_>, storage: &Storage<'_>, is_rebuilding: bool) {
    let catalogue = storage.catalogue;
    note_restarts(p, catalogue);
    let draining = p.on_draining_nodes();
    leave_stopping_pods(p, storage);
    if !draining.is_empty() {
        return leave_nodes(p, storage, &draining);
    }
    let Some(debt) = p.ledger.leaders.clone() else { return };
    let Some(space) = catalogue.spaces.first() else {
        p.ledger.leaders = None;
        return;
    };
    // Whatever holds this up has a reason of its own.
    let is_unsettled = |(_, host): (u32, &StorageHost)| {
        host.is_registered()
            && (p.is_leaving(host)
                || !host.online
                || !p.pod_of(host).is_some_and(|pod| pod.daemon_is_up()))
    };
    if !p.ledger.spaces.is_empty()
        || !p.stale[Storaged].is_empty()
        || !p.replaced[Storaged].is_empty()
        || is_rebuilding
        || p.held_by().is_some()
        || catalogue.ours().any(is_unsettled)
    {
        return;
    }
    if debt.data_moved && !storage.moving && leaders_moved_last(catalogue) {
        p.ledger.leaders = None;
        return;
    }
    // One job covers all spaces, whichever it is filed under.
    let job = Action::BalanceLeaders { space: SpaceRef::to(space) };
    if storage.moving {
        // The leaders are balanced after that.
    } else if debt.data_moved {
        p.disruptions.balances_leaders = true;
        p.act(job);
    } else if leader_counts_are_current(p, catalogue, &debt) {
        if debt.rounds >= MOST_ROUNDS
            || !catalogue.spaces.iter().any(|space| is_skewed(catalogue, space))
        {
            p.ledger.leaders = None;
            return;
        }
        p.ledger.leaders = Some(LeaderDebt { rounds: debt.rounds + 1, ..debt });
        p.disruptions.balances_leaders = true;
        p.act(job);
    }
    p.report(Reason::BalancingLeaders);
}

/// Hosts report their leaders a heartbeat late, and one that is behind cannot take any.
fn leader_counts_are_current(p: &Planner<'_>, catalogue: &Catalogue, debt: &LeaderDebt) -> bool {
    let checked_for = p.ledger.leaders_checked_for.as_ref().map(|time| time.0);
    p.lasted(("leaders", debt.rounds, checked_for)) >= p.settle_time()
        && p.read(Need::Raft).is_some_and(|extra| ours_are_caught_up(catalogue, &extra.raft))
}

/// Whether metad shows a leader job after the last data job. Only that settles the debt, so the
/// balance is neither lost nor repeated when the operator dies around it.
fn leaders_moved_last(catalogue: &Catalogue) -> bool {
    let jobs = catalogue
        .spaces
        .iter()
        .flat_map(|space| &space.jobs)
        .filter(|job| job.kind() != JobKind::Other);
    jobs.max_by_key(|job| job.id).is_some_and(|job| job.kind() == JobKind::Leaders)
}

fn ours_are_caught_up(catalogue: &Catalogue, raft: &Raft) -> bool {
    raft.hosts_behind(catalogue).into_iter().all(|index| catalogue.at(index).ordinal.is_none())
}

/// A storaged that restarts gets no leader back by itself.
fn note_restarts(p: &mut Planner<'_>, catalogue: &Catalogue) {
    let started = |(_, host)| Some((p.pod_of(host)?.running_since()?, host));
    let starts: Vec<_> =
        catalogue.ours().filter_map(started).filter(|(_, host)| host.copies > 0).collect();
    let checked = p.ledger.leaders_checked_for.as_ref().map(|time| time.0);
    let Some(latest) =
        starts.iter().map(|(since, _)| *since).max().filter(|latest| Some(*latest) > checked)
    else {
        return;
    };
    p.ledger.leaders_checked_for = Some(Time(latest));
    // The first spaces come with their leaders spread, and moved data has its own debt.
    if checked.is_some() {
        let data_moved = p.ledger.leaders.as_ref().is_some_and(|debt| debt.data_moved);
        p.ledger.leaders = Some(LeaderDebt { data_moved, ..LeaderDebt::default() });
    }
}

/// Whether a host leads over one, and over a tenth, more or fewer than its share.
fn is_skewed(catalogue: &Catalogue, space: &Space) -> bool {
    catalogue
        .leader_surpluses(space)
        .any(|(surplus, share)| surplus.abs() > (share / 10.0).max(1.0))
}

/// An eviction can come moments after the cordon, and `kubectl delete pod` with no warning at all.
/// The pod goes on serving for a while, which leaves time to move its leaders.
fn leave_stopping_pods(p: &mut Planner<'_>, storage: &Storage<'_>) {
    let catalogue = storage.catalogue;
    let stopping = catalogue.ours().filter(|(_, host)| {
        host.copies > 0 && !storage.moving && p.pod_of(host).is_some_and(Pod::is_pausing_to_stop)
    });
    for (ordinal, host) in stopping.collect::<Vec<_>>() {
        let Some(led) = p.read(Need::Led(ordinal)).and_then(|extra| extra.led.get(&ordinal)) else {
            continue;
        };
        let led: Vec<_> = catalogue
            .partitions_on(host)
            .filter(|(space, it)| led.contains(&(space.id, it.id)))
            .collect();
        if !led.is_empty()
            && let Some(extra) = p.read(Need::Raft)
            && hand_over(p, catalogue, &extra.raft, ordinal, &led, &[])
        {
            p.report_pods(Storaged, [ordinal], Reason::LeavingNode);
        }
    }
}

/// Best effort: an eviction does not wait for it.
fn leave_nodes(p: &mut Planner<'_>, storage: &Storage<'_>, draining: &[u32]) {
    let catalogue = storage.catalogue;
    let leading = draining.iter().filter_map(|ordinal| Some((*ordinal, catalogue.host(*ordinal)?)));
    let mut leaving = Vec::new();
    for (ordinal, host) in leading.filter(|(_, host)| host.leads > 0 && !storage.moving) {
        let busy = !p.disruptions.handing_over.is_empty();
        let Some(raft) = p.read(Need::Raft).map(|extra| &extra.raft).filter(|_| !busy) else {
            continue;
        };
        let led: Vec<_> = catalogue
            .partitions_on(host)
            .filter(|(space, p)| raft.leader(space, p) == Some(ordinal))
            .collect();
        if hand_over(p, catalogue, raft, ordinal, &led, draining) {
            leaving.push(ordinal);
        }
    }
    p.report_pods(Storaged, leaving, Reason::LeavingNode);
}
