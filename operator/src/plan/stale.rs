//! Finds the pods that no longer match the spec, and replaces at once those that serve nothing.

use nebula_crds::Component;

use super::{Action, Planner, PodRef, Reason, Why, last_copy, template};
use crate::facts::{Pod, PodState};

pub(super) fn find(p: &mut Planner<'_>, component: Component) {
    // A leaving pod is not worth a restart, but one that is down must come back to be drained.
    let pods = p.needed_pods(component).into_iter();
    let pods = pods
        .filter(|(ordinal, pod)| *ordinal < p.wanted(component) || pod.running_since().is_none());
    p.plan.stale[component] = pods
        .filter_map(|(ordinal, pod)| Some((ordinal, why(p, component, ordinal, pod)?)))
        .collect();
    take_restart_ordinal(p, component);
    // An earlier operator did not record these flags. Taking its pods to have the spec's values
    // restarts none of them now, and lets the next change be noticed.
    for (ordinal, pod) in p.staying_pods(component) {
        let is_current = !p.plan.stale[component].contains_key(&ordinal);
        if is_current && pod.revision.startup_flags.is_none() {
            p.act(Action::RecordStartupFlags { pod: PodRef::to(component, ordinal, pod) });
        }
    }
}

fn why(p: &Planner<'_>, component: Component, ordinal: u32, pod: &Pod) -> Option<Why> {
    let (wanted, made_from) = (&p.desired.components[component], &pod.revision);
    let workload = p.objects(component).workload.as_ref();
    let is_new =
        |asked: Option<&String>, had: &Option<String>| asked.is_some() && asked != had.as_ref();
    let asked_by_ordinal = workload
        .and_then(|live| live.restart_ordinal.as_ref())
        .is_some_and(|o| o.trim().parse() == Ok(ordinal));
    if made_from.restart_hash != wanted.restart_hash
        || made_from.startup_flags.as_ref().is_some_and(|had| *had != wanted.startup_flags_hash)
    {
        Some(Why::Changed)
    } else if is_new(p.desired.restart_timestamp.as_ref(), &made_from.cluster_restart)
        || is_new(workload.and_then(|live| live.restart_timestamp.as_ref()), &made_from.workload_restart)
        // Until the StatefulSet's annotation is gone, it would ask the same of the replacement.
        || (pod.restart_requested && !asked_by_ordinal)
    {
        Some(Why::Requested)
    } else if made_from.placement_hash != wanted.placement_hash
        && !sits_well(p, component, ordinal, pod)
    {
        Some(Why::Placement)
    } else {
        None
    }
}

/// A pod that has a node is left there if the new placement allows that node.
pub(super) fn sits_well(p: &Planner<'_>, component: Component, ordinal: u32, pod: &Pod) -> bool {
    let node = p.node_of(pod);
    let zone = pod.zone.as_deref().or_else(|| node?.zone());
    // A registered host keeps its zone whatever the list says.
    let zone_is_listed = !p.desired.is_zoned(component)
        || p.is_member(component, ordinal)
        || p.seen.nodes.is_none() && zone.is_none()
        || zone.is_some_and(|zone| p.desired.zones.iter().any(|listed| listed == zone));
    pod.node.is_some()
        && zone_is_listed
        && node.is_none_or(|node| node.suits(&p.desired.components[component].placement))
}

/// The request moves from the StatefulSet to the pod, and ends with it, so it is met exactly once.
fn take_restart_ordinal(p: &mut Planner<'_>, component: Component) {
    let Some(value) =
        p.objects(component).workload.as_ref().and_then(|live| live.restart_ordinal.clone())
    else {
        return;
    };
    let Some(ordinal) = value.trim().parse().ok().filter(|ordinal| *ordinal < p.wanted(component))
    else {
        return p.say(Reason::BadRestartOrdinal { component, value });
    };
    let request = p
        .pod(component, ordinal)
        .map(|pod| Action::RequestRestart { pod: PodRef::to(component, ordinal, pod) });
    p.act_in_order(request.into_iter().chain([Action::ClearRestartOrdinal { component, value }]));
    p.say(Reason::Restarting { component, left: 1, step: "noting the request".into() });
}

/// A pod that does not run is in no majority, and a Pending pod never takes on a new template.
pub(super) fn replace_idle(p: &mut Planner<'_>, component: Component) {
    let replace = |p: &mut Planner<'_>, ordinal, pod, why| {
        if !p.stops(component, ordinal) && last_copy::allows_stop(p, component, ordinal) {
            p.act(Action::DeletePod {
                pod: PodRef::to(component, ordinal, pod),
                why,
                grace_seconds: None,
            });
        }
    };
    if template::is_in_force(p, component) {
        for (ordinal, pod) in
            p.needed_pods(component).into_iter().filter(|(_, pod)| !pod.terminating)
        {
            let is_outsider =
                component == Component::Storaged && !p.is_member(component, ordinal) && !pod.ready;
            let joins = p.plan.actions().any(
                |action| matches!(action, Action::RegisterHost { ordinal: o, .. } if *o == ordinal),
            );
            let is_idle = pod.running_since().is_none() || (is_outsider && !joins);
            if let Some(why) = p.plan.stale[component].get(&ordinal).copied().filter(|_| is_idle) {
                replace(p, ordinal, pod, why);
            }
        }
        return;
    }
    // One broken pod is evidence enough. Others that met the template go back to the last good one.
    let is_back = p.objects(component).workload.as_ref().is_some_and(|live| {
        live.is_observed() && live.last_good.as_ref() == Some(&live.revision.restart_hash)
    });
    let is_broken =
        |pod: &Pod| matches!(pod.state, PodState::Crashing(_) | PodState::ImageUnavailable(_));
    let broken = template::on_trial(p, component)
        .into_iter()
        .rev()
        .filter(|(_, pod)| is_back && is_broken(pod));
    for (ordinal, pod) in broken.skip(1) {
        replace(p, ordinal, pod, Why::BadTemplate);
    }
}
