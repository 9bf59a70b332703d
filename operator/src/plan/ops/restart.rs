//! Restarts running pods: metad with its leader last, then storaged, then graphd, one at a time.

use nebula_crds::Component::{self, Metad, Storaged};

use super::{leaders, pending, planner::Planner};
use crate::{
    desired::PerComponent,
    facts::{Catalogue, Pod, PodState},
    plan::{
        assess::{Storage, templates},
        blocked::{Blocked, RestartStep, Why},
        list::List,
        reason::Reason,
        rules::{action::PodRef, keep_majority},
    },
};

pub(super) fn restart_next(
    p: &mut Planner<'_>,
    storage: Option<&Storage<'_>>,
    template_in_force: &PerComponent<bool>,
) {
    if let Some(storage) =
        storage.filter(|_| !p.stale[Storaged].is_empty() || !p.replaced[Storaged].is_empty())
    {
        warn_of_spaces_with_few_copies(p, storage.catalogue);
    }
    let mut earlier = None;
    for component in Component::ALL {
        let due: Vec<_> = p.stale[component].keys().copied().collect();
        let kept: Vec<_> = due.iter().copied().filter(|o| must_stay(p, component, *o)).collect();
        let are_replaced =
            due.iter().all(|o| kept.contains(o) && p.replaced[component].contains(o));
        if !are_replaced {
            let outcome = match earlier {
                Some(earlier) => Err(Blocked::EarlierComponent(earlier)),
                None => restart_one(p, component, storage, template_in_force[component], &kept),
            };
            let step = outcome.unwrap_or_else(RestartStep::Waits);
            p.report(Reason::Restarting { component, left: due.len(), step });
        }
        // A pod that waits for a person holds up no other component, unless the version changes:
        // a newer daemon must not get ahead of the ones that it depends on.
        let version = p.desired.spec.pods(component).version();
        let all_wait = !due.is_empty() && has_a_member_that_cannot_return(p, component);
        let holds_up = |ordinal: &u32| {
            !(all_wait || kept.contains(ordinal))
                || p.pod(component, *ordinal).is_some_and(|pod| pod.revision.version != version)
        };
        if due.iter().any(holds_up) || is_coming_back(p, component) {
            earlier = earlier.or(Some(component));
        }
    }
}

/// Whether only a person can make it safe to stop this pod. If so, status says why.
fn must_stay(p: &mut Planner<'_>, component: Component, ordinal: u32) -> bool {
    p.pod(component, ordinal).is_some_and(|pod| !pod.terminating)
        && keep_majority::needs_no_person(p, &p.disruptions, component, ordinal)
            .inspect_err(|blocked| p.report_blocked(blocked))
            .is_err()
}

fn restart_one(
    p: &mut Planner<'_>,
    component: Component,
    storage: Option<&Storage<'_>>,
    template_in_force: bool,
    kept: &[u32],
) -> Result<RestartStep, Blocked> {
    let trying = p.pod_names(component, templates::on_trial(p, component).iter().map(|(o, _)| *o));
    if !trying.0.is_empty() {
        return Err(Blocked::TemplateOnTrial(trying));
    }
    if !template_in_force {
        return Err(Blocked::TemplateNotInForce);
    }
    let (ordinal, pod, why) = next(p, component, kept).ok_or(Blocked::AlreadyStopping)?;
    let target = PodRef::to(component, ordinal, pod);
    let restart = keep_majority::restart(p.cluster, &mut p.disruptions, storage, target, why)
        .inspect_err(|blocked| leaders::work_on(p, ordinal, blocked))?;
    p.act(restart);
    Ok(RestartStep::Stopping { pod: p.desired.names.pod(component, ordinal), why })
}

/// Whether a pod has long been Pending because its volume cannot follow it. No other pod of the
/// component restarts until a person has seen to that.
fn has_a_member_that_cannot_return(p: &Planner<'_>, component: Component) -> bool {
    p.needed_pods(component).into_iter().any(|(ordinal, pod)| {
        matches!(&pod.state, PodState::Unschedulable(cause) if pending::blames_volume(cause))
            && p.is_member(component, ordinal)
            && p.is_overdue(("not ready", &pod.identity.uid))
    })
}

/// Whether a member's replacement is still on its way.
fn is_coming_back(p: &Planner<'_>, component: Component) -> bool {
    let is_member = |it: &u32| p.is_member(component, *it) && !p.is_extra(component, *it);
    (0..p.wanted(component)).filter(is_member).any(|ordinal| {
        p.pod(component, ordinal).is_none_or(|pod| {
            !pod.is_up() && p.since(pod.created) < p.desired.spec.pending_grace_period()
        })
    })
}

/// A pod that is not ready goes first, and the meta leader last so that there is one election.
/// But the extra metad goes before all, since the others wait for it. One of `kept` is chosen only
/// when no other is left.
fn next<'a>(p: &Planner<'a>, component: Component, kept: &[u32]) -> Option<(u32, &'a Pod, Why)> {
    let leader = p.catalogue().filter(|_| component == Metad).map(|catalogue| catalogue.leader);
    let stale = p
        .staying_pods(component)
        .filter_map(|(o, pod)| Some((o, pod, *p.stale[component].get(&o)?)));
    let running = stale.filter(|(ordinal, pod, _)| {
        pod.running_since().is_some() && !p.disruptions.stops(component, *ordinal)
    });
    running.max_by_key(|(ordinal, pod, _)| {
        (
            !kept.contains(ordinal),
            p.is_extra(component, *ordinal),
            !pod.ready,
            Some(*ordinal) != leader,
            *ordinal,
        )
    })
}

fn warn_of_spaces_with_few_copies(p: &mut Planner<'_>, catalogue: &Catalogue) {
    let spaces: List = catalogue
        .spaces
        .iter()
        .filter(|space| space.replica_factor < 3)
        .map(|space| format!("space `{}`", space.name))
        .collect();
    if !spaces.0.is_empty() {
        p.report(Reason::RestartInterrupts(spaces));
    }
}
