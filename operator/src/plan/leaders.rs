//! Moves partition leaders: off a host that is about to stop, and evenly over all afterwards.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use nebula_crds::{Component::Storaged, LeaderDebt};
use nebula_meta_client::proto::{JobKind, Partition};

use super::{Action, Planner, Reason, SpaceRef, balance, movement::Storage};
use crate::facts::{Catalogue, Need, Pod, Raft, Space};

/// A leader job reports success whatever it achieved, so it is measured and repeated, but not for ever.
const MOST_ROUNDS: i32 = 3;

/// Hands each partition to its caught-up peer that leads fewest. Returns whether any has such a peer.
pub(super) fn hand_over(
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
    let gives_up = |action: &Action| match action {
        Action::HandOverLeaders { ordinal, .. } => Some(*ordinal),
        Action::DeletePod { pod, .. } | Action::EvictPod { pod, .. } => {
            (pod.component == Storaged).then_some(pod.ordinal)
        }
        _ => None,
    };
    let going: Vec<_> = p.plan.actions().filter_map(gives_up).collect();
    let draining = balance::on_draining_nodes(p);
    let mut to = BTreeMap::new();
    for (space, partition) in partitions {
        let peers = partition.hosts.iter().map(|index| catalogue.at(*index));
        let peers = peers
            .filter(|peer| raft.copy_caught_up(catalogue, peer, space, partition))
            .filter_map(|peer| peer.ordinal);
        let peers =
            peers.filter(|peer| *peer != ordinal && !avoid.contains(peer) && !going.contains(peer));
        // One that is still to be evicted or restarted would only have to hand it on again.
        if let Some(peer) = peers.min_by_key(|peer| {
            (draining.contains(peer), p.plan.stale[Storaged].contains_key(peer), leads[peer])
        }) {
            leads.entry(peer).and_modify(|count| *count += 1);
            to.insert((space.id, partition.id), peer);
        }
    }
    let hands_over = !to.is_empty();
    if hands_over {
        p.plan.ledger.leaders.get_or_insert_default();
        p.act(Action::HandOverLeaders { ordinal, to });
    }
    hands_over
}

pub(super) fn balance(p: &mut Planner<'_>, storage: &Storage<'_>) {
    let catalogue = storage.catalogue;
    note_restarts(p, catalogue);
    let draining = balance::on_draining_nodes(p);
    leave_stopping_pods(p, storage);
    if !draining.is_empty() {
        return leave_nodes(p, storage, &draining);
    }
    let Some(debt) = p.plan.ledger.leaders.clone() else { return };
    let Some(space) = catalogue.spaces.first() else {
        p.plan.ledger.leaders = None;
        return;
    };
    // Whatever holds this up has a reason of its own.
    let is_unsettled = |(_, host): (u32, &crate::facts::StorageHost)| {
        host.is_registered()
            && (p.is_leaving(host)
                || !host.online
                || !p.pod_of(host).is_some_and(|pod| pod.daemon_is_up()))
    };
    if !p.plan.ledger.spaces.is_empty()
        || !p.plan.stale[Storaged].is_empty()
        || p.plan.reasons.iter().any(|reason| matches!(reason, Reason::Rebuilding { .. }))
        || catalogue.ours().any(is_unsettled)
    {
        return;
    }
    if debt.data_moved && !storage.moving && leaders_moved_last(catalogue) {
        p.plan.ledger.leaders = None;
        return;
    }
    p.say(Reason::BalancingLeaders);
    if storage.moving {
        return;
    }
    // One job covers all spaces, whichever it is filed under.
    let job = Action::BalanceLeaders { space: SpaceRef::to(space) };
    if debt.data_moved {
        return p.act(job);
    }
    // Hosts report their leaders a heartbeat late, and one that is behind cannot take any.
    let checked_for = p.plan.ledger.leaders_checked_for.as_ref().map(|time| time.0);
    let reports_are_in = p.lasted(("leaders", debt.rounds, checked_for)) >= p.settle_time();
    if !reports_are_in
        || !p.read(Need::Raft).is_some_and(|extra| ours_are_caught_up(catalogue, &extra.raft))
    {
        return;
    }
    if debt.rounds >= MOST_ROUNDS
        || !catalogue.spaces.iter().any(|space| is_skewed(catalogue, space))
    {
        p.plan.ledger.leaders = None;
        p.plan.reasons.retain(|reason| *reason != Reason::BalancingLeaders);
        return;
    }
    p.plan.ledger.leaders = Some(LeaderDebt { rounds: debt.rounds + 1, ..debt });
    p.act(job);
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
    let checked = p.plan.ledger.leaders_checked_for.as_ref().map(|time| time.0);
    let Some(latest) =
        starts.iter().map(|(since, _)| *since).max().filter(|latest| Some(*latest) > checked)
    else {
        return;
    };
    p.plan.ledger.leaders_checked_for = Some(Time(latest));
    // The first spaces come with their leaders spread, and moved data has its own debt.
    if checked.is_some() {
        let data_moved = p.plan.ledger.leaders.as_ref().is_some_and(|debt| debt.data_moved);
        p.plan.ledger.leaders = Some(LeaderDebt { data_moved, ..LeaderDebt::default() });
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
            p.say_of(Storaged, [ordinal], Reason::LeavingNode);
        }
    }
}

/// Best effort: an eviction does not wait for it.
fn leave_nodes(p: &mut Planner<'_>, storage: &Storage<'_>, draining: &[u32]) {
    let catalogue = storage.catalogue;
    let leading = draining.iter().filter_map(|ordinal| Some((*ordinal, catalogue.host(*ordinal)?)));
    let mut leaving = Vec::new();
    for (ordinal, host) in leading.filter(|(_, host)| host.leads > 0 && !storage.moving) {
        let busy = p.plan.actions().any(|action| matches!(action, Action::HandOverLeaders { .. }));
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
    p.say_of(Storaged, leaving, Reason::LeavingNode);
}
