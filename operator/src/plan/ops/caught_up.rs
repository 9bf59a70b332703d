//! Labels the metad and storaged that raft shows caught up. The disruption budgets count only those.

use std::collections::BTreeSet;

use nebula_crds::Component::{self, Metad, Storaged};

use super::planner::Planner;
use crate::{
    facts::{Need, Pod},
    plan::{
        assess::jobs::pending_moves,
        reason::Reason,
        rules::action::{Action, PodRef},
    },
};

/// Goes on while other work stands still, as in a pause. A container that restarted would otherwise
/// keep its label, and count for the budget before it has caught up.
pub(crate) fn keep_labels(p: &mut Planner<'_>) {
    for component in [Metad, Storaged] {
        label_members(p, component);
    }
}

/// Returns whether the budget may be counting a pod that does not serve.
pub(super) fn label_members(p: &mut Planner<'_>, component: Component) -> bool {
    let emptied = if component == Storaged { lost_a_copy_in_a_move(p) } else { BTreeSet::new() };
    let (mut behind, mut is_in_doubt) = (Vec::new(), false);
    for (&ordinal, pod) in p.objects(component).pods.iter().filter(|(_, pod)| !pod.terminating) {
        let host = p
            .catalogue()
            .filter(|_| component == Storaged)
            .and_then(|catalogue| catalogue.host(ordinal));
        let start = pod.running_since().map(|since| since.as_second());
        let is_labelled = pod.daemon_is_up() && pod.caught_up == start;
        // A metad that has just come back calls every host OFFLINE. So a Ready member with data keeps
        // its label, and the budget refuses all evictions instead.
        let may_be_online = is_labelled && host.is_some_and(|host| !host.online && host.copies > 0);
        is_in_doubt |= may_be_online || (is_labelled && emptied.contains(&ordinal));
        let serves = pod.daemon_is_up()
            && p.is_member(component, ordinal)
            && (may_be_online || host.is_none_or(|host| host.online));
        let counts = serves
            && !emptied.contains(&ordinal)
            && (is_labelled || has_caught_up(p, component, ordinal));
        if serves && !counts {
            behind.push(ordinal);
        }
        mark(p, component, ordinal, pod, start.filter(|_| counts));
    }
    p.report_pods(component, behind, Reason::CatchingUp);
    is_in_doubt
}

fn mark(p: &mut Planner<'_>, component: Component, ordinal: u32, pod: &Pod, since: Option<i64>) {
    if pod.caught_up != since && !p.disruptions.stops(component, ordinal) {
        p.act(Action::MarkCaughtUp { pod: PodRef::to(component, ordinal, pod), since });
    }
}

fn has_caught_up(p: &Planner<'_>, component: Component, ordinal: u32) -> bool {
    let Some(catalogue) = p.catalogue() else { return false };
    if component == Metad {
        return p.read(Need::Raft).is_some_and(|extra| extra.raft.metad_caught_up(ordinal));
    }
    catalogue.host(ordinal).is_some_and(|host| {
        host.copies == 0
            || p.read(Need::Raft).is_some_and(|extra| {
                catalogue.partitions_on(host).all(|(space, partition)| {
                    extra.raft.copy_caught_up(catalogue, host, space, partition)
                })
            })
    })
}

/// The storaged that lack a copy which their peers have. A running storaged erases a partition that
/// someone's job sends straight back to it, so raft is asked again for a while after any moves end.
fn lost_a_copy_in_a_move(p: &Planner<'_>) -> BTreeSet<u32> {
    let mut ordinals = BTreeSet::new();
    let Some(catalogue) = p.catalogue() else { return ordinals };
    for space in &catalogue.spaces {
        let last_job = space.jobs.iter().find(|job| !job.moves.is_empty());
        let has_just_ended = last_job.is_some_and(|job| {
            pending_moves(job).next().is_none()
                && p.lasted(("moves ended", job.id, job.started_at)) < p.settle_time()
        });
        let Some(extra) = has_just_ended.then(|| p.read(Need::Raft)).flatten() else { continue };
        for partition in &space.partitions {
            let hosts = partition.hosts.iter().map(|index| catalogue.at(*index));
            let (level, behind): (Vec<_>, Vec<_>) = hosts
                .partition(|host| extra.raft.copy_caught_up(catalogue, host, space, partition));
            // During an election no copy counts as caught up, which says nothing of any one host.
            if !level.is_empty() {
                ordinals.extend(behind.iter().filter_map(|host| host.ordinal));
            }
        }
    }
    ordinals
}
