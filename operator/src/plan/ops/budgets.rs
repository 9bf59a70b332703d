//! Keeps node drains to one pod at a time: labels the members that have caught up, and budgets them.
//! graphd has a budget too, so that clients always find one.

use nebula_crds::Component::{self, Graphd, Metad, Storaged};

use super::planner::Planner;
use crate::{
    facts::{Need, Pod, PodState},
    kind::Kind,
    names::label,
    plan::{
        assess::Storage,
        reason::Reason,
        rules::{
            action::{Action, PodRef},
            keep_data, only_ours,
        },
    },
    render::budget_stamp,
};

/// `submissions` are the data jobs of this pass, which start only once the budgets are shut.
pub(super) fn keep(p: &mut Planner<'_>, storage: Option<&Storage<'_>>, submissions: Vec<Action>) {
    let mut writes = Vec::new();
    for component in Component::ALL {
        let key = (Kind::PodDisruptionBudget, p.desired.names.workload(component));
        let live = p.seen.objects.others.get(&key);
        let any_doubted = component != Graphd && label_members(p, component);
        if !is_wanted(p, component) {
            let cluster = p.cluster;
            p.act_in_order(
                live.and_then(|it| {
                    only_ours::delete_object(cluster, key, &it.uid, it.owner.as_ref())
                }),
            );
            continue;
        }
        let members = match (component, storage) {
            (Graphd, _) => graphds_with_room(p),
            (Metad, Some(_)) => p.wanted(Metad),
            (_, Some(storage)) => {
                storage.catalogue.ours().filter(|(o, _)| p.is_member(Storaged, *o)).count() as u32
            }
            // Without metad we cannot tell whether data moves, so a budget stays as it is.
            (Metad, None) if live.is_none() => p.wanted(Metad),
            (_, None) => continue,
        };
        let is_shut = component != Graphd
            && (any_doubted
                || storage.is_some_and(|storage| storage.moving)
                || keep_data::any_pod_may_stop(p, &p.disruptions, component).is_err());
        let min_available = members.saturating_sub(u32::from(!is_shut));
        let is_current = live.is_some_and(|live| {
            live.applied == Some(budget_stamp(min_available))
                && live.owner.as_ref() == Some(&p.desired.uid)
        });
        if is_current || members == 0 {
            continue;
        }
        writes.push(Action::WriteBudget { component, min_available });
    }
    match submissions.is_empty() {
        true => writes.into_iter().for_each(|write| p.act(write)),
        false => p.act_in_order(writes.into_iter().chain(submissions)),
    }
}

/// Pods that find no node are left out, or they would hold up every drain and restart. Two always
/// count if two are wanted, so that the last one that serves is kept.
fn graphds_with_room(p: &Planner<'_>) -> u32 {
    let pods = p.staying_pods(Graphd);
    let without = pods.filter(|(_, pod)| matches!(pod.state, PodState::Unschedulable(_))).count();
    (p.wanted(Graphd) - without as u32).max(p.wanted(Graphd).min(2))
}

/// The API server refuses to evict a pod that two budgets cover.
fn is_wanted(p: &mut Planner<'_>, component: Component) -> bool {
    if p.desired.spec.enable_disruption_budgets == Some(false) {
        return false;
    }
    let mut labels = p.desired.names.labels(component.name());
    labels.extend(p.desired.components[component].labels.clone());
    labels.insert(label::CAUGHT_UP.into(), String::new());
    let Some(theirs) = p.seen.foreign_budgets.iter().find(|budget| budget.selects(&labels)) else {
        return true;
    };
    p.report(Reason::BudgetYielded { component, budget: theirs.name.clone() });
    false
}

/// Returns whether a pod keeps its label although its host is OFFLINE.
fn label_members(p: &mut Planner<'_>, component: Component) -> bool {
    let (mut behind, mut any_doubted) = (Vec::new(), false);
    for (&ordinal, pod) in p.objects(component).pods.iter().filter(|(_, pod)| !pod.terminating) {
        let host = p
            .catalogue()
            .filter(|_| component == Storaged)
            .and_then(|catalogue| catalogue.host(ordinal));
        let start = pod.running_since().map(|since| since.as_second());
        // A metad that has just come back calls every host OFFLINE, and a pod that loses its label
        // is outside the budget. So one with data keeps it, and the budget is shut instead.
        let is_doubted = host.is_some_and(|host| !host.online && host.copies > 0)
            && pod.daemon_is_up()
            && pod.caught_up == start;
        any_doubted |= is_doubted;
        let is_online = host.is_none_or(|host| host.online);
        let serves =
            pod.daemon_is_up() && p.is_member(component, ordinal) && (is_online || is_doubted);
        let start = start.filter(|_| serves);
        let since = start
            .filter(|start| pod.caught_up == Some(*start) || has_caught_up(p, component, ordinal));
        if start.is_some() && since.is_none() {
            behind.push(ordinal);
        }
        mark(p, component, ordinal, pod, since);
    }
    p.report_pods(component, behind, Reason::CatchingUp);
    any_doubted
}

fn mark(p: &mut Planner<'_>, component: Component, ordinal: u32, pod: &Pod, since: Option<i64>) {
    if pod.caught_up != since && !p.disruptions.stops(component, ordinal) {
        p.act(Action::MarkCaughtUp { pod: PodRef::to(component, ordinal, pod), since });
    }
}

fn has_caught_up(p: &mut Planner<'_>, component: Component, ordinal: u32) -> bool {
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
