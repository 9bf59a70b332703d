//! Takes restart requests, and replaces at once the out-of-date pods that serve nothing.

use std::collections::BTreeSet;

use nebula_crds::Component;

use super::planner::Planner;
use crate::{
    facts::{Pod, PodState},
    plan::{
        assess::templates,
        blocked::{RestartStep, Why},
        reason::Reason,
        rules::{
            action::{Action, PodRef},
            keep_majority,
        },
    },
};

pub(super) fn note_requests(p: &mut Planner<'_>, component: Component) {
    take_restart_ordinal(p, component);
    // An earlier operator did not record these flags. Taking its pods to have the spec's values
    // restarts none of them now, and lets the next change be noticed.
    for (ordinal, pod) in p.staying_pods(component) {
        if !p.stale[component].contains_key(&ordinal) && pod.revision.startup_flags.is_none() {
            p.act(Action::RecordStartupFlags { pod: PodRef::to(component, ordinal, pod) });
        }
    }
}

/// These need not wait their turn, and a Pending pod never takes on a new template by itself.
pub(super) fn replace_idle(
    p: &mut Planner<'_>,
    component: Component,
    template_in_force: bool,
    registering: &BTreeSet<u32>,
) {
    let replace = |p: &mut Planner<'_>, ordinal, pod, why| {
        let pod = PodRef::to(component, ordinal, pod);
        match keep_majority::replace_idle(p.cluster, &mut p.disruptions, pod, why) {
            Ok(deletion) => p.act_in_order(deletion),
            Err(blocked) => p.report_blocked(&blocked),
        }
    };
    if template_in_force {
        for (ordinal, pod) in
            p.needed_pods(component).into_iter().filter(|(_, pod)| !pod.terminating)
        {
            let becomes_a_member = registering.contains(&ordinal) && pod.running_since().is_some();
            if let Some(why) =
                p.stale[component].get(&ordinal).copied().filter(|_| !becomes_a_member)
            {
                replace(p, ordinal, pod, why);
            }
        }
        return;
    }
    // One broken pod is enough to show that the new template fails. Any other that was made from it
    // goes back to the last good one.
    let is_back = p.objects(component).workload.as_ref().is_some_and(|live| {
        live.is_observed() && live.last_good.as_ref() == Some(&live.revision.restart_hash)
    });
    let is_broken =
        |pod: &Pod| matches!(pod.state, PodState::Crashing(_) | PodState::ImageUnavailable(_));
    let broken = templates::on_trial(p, component)
        .into_iter()
        .rev()
        .filter(|(_, pod)| is_back && is_broken(pod));
    for (ordinal, pod) in broken.skip(1) {
        replace(p, ordinal, pod, Why::BadTemplate);
    }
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
        return p.report(Reason::BadRestartOrdinal { component, value });
    };
    let request = p
        .pod(component, ordinal)
        .map(|pod| Action::RequestRestart { pod: PodRef::to(component, ordinal, pod) });
    p.act_in_order(request.into_iter().chain([Action::ClearRestartOrdinal { component, value }]));
    p.report(Reason::Restarting { component, left: 1, step: RestartStep::NotingRequest });
}
