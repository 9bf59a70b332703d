//! Keeps node drains to one pod at a time, with disruption budgets over the members that have caught
//! up. graphd has a budget too, so that clients always find one.

use nebula_crds::Component::{self, Graphd, Metad, Storaged};

use super::{caught_up, planner::Planner};
use crate::{
    facts::{Pod, PodState},
    kind::Kind,
    names::label,
    plan::{
        assess::Storage,
        reason::Reason,
        rules::{action::Action, keep_data, only_ours},
    },
    render::DisruptionBudget,
};

/// `submissions` are the data jobs of this pass. They start only once the budgets refuse evictions.
pub(super) fn keep(p: &mut Planner<'_>, storage: Option<&Storage<'_>>, submissions: Vec<Action>) {
    let mut writes = Vec::new();
    for component in Component::ALL {
        let is_in_doubt = component != Graphd && caught_up::label_members(p, component);
        if !is_wanted(p, component) {
            remove(p, component);
            continue;
        }
        let members = min_available(p, component, storage, is_in_doubt)
            .map(|min_available| DisruptionBudget::Members { min_available });
        let unverified = (component != Graphd).then_some(DisruptionBudget::Unverified);
        let outdated = unverified.into_iter().chain(members).filter(|budget| {
            let live = p.seen.objects.others.get(&budget.key(&p.desired.names, component));
            live.is_none_or(|live| {
                live.applied != Some(budget.stamp()) || live.owner.as_ref() != Some(&p.desired.uid)
            })
        });
        writes.extend(outdated.map(|budget| Action::WriteBudget { component, budget }));
    }
    match submissions.is_empty() {
        true => writes.into_iter().for_each(|write| p.act(write)),
        false => p.act_in_order(writes.into_iter().chain(submissions)),
    }
}

/// All members but one, or all of them while no eviction is safe. `None` leaves the budget as it is.
fn min_available(
    p: &Planner<'_>,
    component: Component,
    storage: Option<&Storage<'_>>,
    is_in_doubt: bool,
) -> Option<u32> {
    let key = (Kind::PodDisruptionBudget, p.desired.names.workload(component));
    let exists = p.seen.objects.others.contains_key(&key);
    let members = match (component, storage) {
        // The metads may be electing a leader, for whom the budget waits.
        (Graphd, _) if exists && p.catalogue().is_none() && !p.metad_is_overdue() => return None,
        (Graphd, _) => graphds_with_room(p),
        // With two lists in use, no budget can tell which members a majority needs.
        (Metad, _) if has_two_lists(p) => return Some(p.wanted(Metad) + 1),
        (Metad, Some(_)) => p.desired.metads.core(),
        (Metad, None) if !exists => p.wanted(Metad),
        (Storaged, Some(storage)) => {
            storage.catalogue.ours().filter(|(o, _)| p.is_member(Storaged, *o)).count() as u32
        }
        // Without metad we cannot tell whether data moves.
        (Metad | Storaged, None) => return None,
    };
    let endangers_data = component != Graphd
        && (is_in_doubt
            || storage.is_some_and(|storage| storage.moving)
            || keep_data::any_pod_may_stop(p, &p.disruptions, component).is_err());
    let refuses_all = endangers_data || (component != Metad && metad_election_is_coming(p));
    members.checked_sub(1).map(|all_but_one| if refuses_all { members } else { all_but_one })
}

fn has_two_lists(p: &Planner<'_>) -> bool {
    let group = p.desired.metads;
    let is_left_over = |pod: &Pod| pod.counts_for_budget() && !pod.terminating;
    (group.extra().is_some() && !group.joining)
        || p.objects(Metad).pods.range(group.members..).any(|(_, pod)| is_left_over(pod))
}

/// While the metads elect a leader, the clients of an evicted graphd cannot sign in again, and the
/// partition leaders of an evicted storaged cannot be moved. NebulaGraph has no call that hands
/// metad's leadership over beforehand.
///
/// A single metad is left out. It may be unable to return until the drain of its node has ended.
fn metad_election_is_coming(p: &Planner<'_>) -> bool {
    let leader = p.catalogue().and_then(|catalogue| p.pod(Metad, catalogue.leader));
    p.wanted(Metad) > 1 && leader.is_some_and(|pod| pod.terminating)
}

/// Pods that find no node are left out, or they would hold up every drain and restart. Two always
/// count if two are wanted, so that the last one that serves is kept.
fn graphds_with_room(p: &Planner<'_>) -> u32 {
    let pods = p.staying_pods(Graphd);
    let without = pods.filter(|(_, pod)| matches!(pod.state, PodState::Unschedulable(_))).count();
    (p.wanted(Graphd) - without as u32).max(p.wanted(Graphd).min(2))
}

/// Ours give way to a budget of the user's, because the API server refuses to evict a pod that two
/// budgets cover.
fn is_wanted(p: &mut Planner<'_>, component: Component) -> bool {
    if p.desired.spec.enable_disruption_budgets == Some(false) {
        return false;
    }
    if p.seen.foreign_budgets.is_empty() {
        return true;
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

fn remove(p: &mut Planner<'_>, component: Component) {
    let (cluster, names) = (p.cluster, &p.desired.names);
    for name in [names.workload(component), names.unverified_budget(component)] {
        let key = (Kind::PodDisruptionBudget, name);
        if let Some(live) = cluster.seen.objects.others.get(&key) {
            p.act_in_order(only_ours::delete_object(cluster, key, &live.uid, live.owner.as_ref()));
        }
    }
}
