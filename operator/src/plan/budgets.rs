//! KeepMajority for node drains: labels the members that have caught up, and budgets them.

use nebula_crds::Component::{self, Metad, Storaged};

use super::{Action, Planner, PodRef, Reason, movement::Storage};
use crate::{
    facts::{Kind, Need, Pod},
    names::label,
};

pub(super) fn keep(p: &mut Planner<'_>, storage: Option<&Storage<'_>>) {
    for component in [Metad, Storaged] {
        let key = (Kind::PodDisruptionBudget, p.desired.names.workload(component));
        let live = p.seen.objects.others.get(&key);
        label_members(p, component);
        if !is_wanted(p, component) {
            let ours = live.filter(|live| live.owner.as_ref() == Some(&p.desired.uid));
            p.act_in_order(ours.map(|live| Action::DeleteObject { key, uid: live.uid.clone() }));
            continue;
        }
        let members = match (component, storage) {
            (Metad, Some(_)) => p.wanted(Metad),
            (_, Some(storage)) => {
                storage.catalogue.ours().filter(|(o, _)| p.is_member(Storaged, *o)).count() as u32
            }
            // Without metad we cannot tell whether data moves, so a budget stays as it is.
            (Metad, None) if live.is_none() => p.wanted(Metad),
            (_, None) => continue,
        };
        let min_available =
            members.saturating_sub(u32::from(!storage.is_some_and(|storage| storage.moving)));
        let is_current = live.is_some_and(|live| {
            live.applied == Some(min_available.to_string())
                && live.owner.as_ref() == Some(&p.desired.uid)
        });
        if is_current || members == 0 {
            continue;
        }
        // It must be shut before the job that it protects is submitted.
        let write = Action::WriteBudget { component, min_available };
        let submits = |step: &&mut Vec<Action>| {
            matches!(step.last(), Some(Action::MoveData { .. } | Action::RecoverJob { .. }))
        };
        match p.plan.steps.iter_mut().find(submits) {
            Some(step) => step.insert(0, write),
            None => p.act(write),
        }
    }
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
    p.say(Reason::BudgetYielded { component, budget: theirs.name.clone() });
    false
}

fn label_members(p: &mut Planner<'_>, component: Component) {
    let mut behind = Vec::new();
    for (&ordinal, pod) in p.objects(component).pods.iter().filter(|(_, pod)| !pod.terminating) {
        let host = p
            .catalogue()
            .filter(|_| component == Storaged)
            .and_then(|catalogue| catalogue.host(ordinal));
        // A metad that has just come back calls every host OFFLINE, and a pod without the label is
        // outside the budget. So raft has the last word on a host with data.
        let is_offline = host.is_some_and(|host| !host.online);
        let holds_data = host.is_some_and(|host| host.copies > 0);
        let serves = pod.is_up() && p.is_member(component, ordinal) && (!is_offline || holds_data);
        let start = pod.running_since().filter(|_| serves).map(|since| since.as_second());
        let since = start.filter(|start| {
            (pod.caught_up == Some(*start) && !is_offline) || has_caught_up(p, component, ordinal)
        });
        if start.is_some() && since.is_none() {
            behind.push(ordinal);
        }
        mark(p, component, ordinal, pod, since);
    }
    p.say_of(component, behind, Reason::CatchingUp);
}

fn mark(p: &mut Planner<'_>, component: Component, ordinal: u32, pod: &Pod, since: Option<i64>) {
    if pod.caught_up != since && !p.stops(component, ordinal) {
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
