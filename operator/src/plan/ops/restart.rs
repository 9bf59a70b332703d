//! Restarts running pods: metad with its leader last, then storaged, then graphd, one at a time.

use nebula_crds::Component::{self, Metad, Storaged};

use super::{leaders, planner::Planner};
use crate::{
    desired::PerComponent,
    facts::{Catalogue, Pod},
    plan::{
        assess::{Storage, templates},
        blocked::{Blocked, RestartStep, Why},
        list::List,
        reason::Reason,
        rules::{action::PodRef, keep_data, keep_majority},
    },
};

pub(super) fn restart_next(
    p: &mut Planner<'_>,
    storage: Option<&Storage<'_>>,
    template_in_force: &PerComponent<bool>,
) {
    if let Some(storage) = storage.filter(|_| !p.stale[Storaged].is_empty()) {
        warn_of_spaces_with_few_copies(p, storage.catalogue);
    }
    let mut earlier = None;
    for component in Component::ALL {
        let due: Vec<_> = p.stale[component].keys().copied().collect();
        let kept: Vec<_> = due.iter().copied().filter(|o| must_stay(p, component, *o)).collect();
        if !due.is_empty() {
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
        let holds_up = |ordinal: &u32| {
            !kept.contains(ordinal)
                || p.pod(component, *ordinal).is_some_and(|pod| pod.revision.version != version)
        };
        if due.iter().any(holds_up) || is_coming_back(p, component) {
            earlier = earlier.or(Some(component));
        }
    }
}

/// Whether only a person can make it safe to stop this pod. If so, status says why.
fn must_stay(p: &mut Planner<'_>, component: Component, ordinal: u32) -> bool {
    if p.pod(component, ordinal).is_none_or(|pod| pod.terminating) {
        return false;
    }
    // While another pod is away, this one has the last copy only until that pod is back.
    let others_are_back =
        keep_majority::others_are_back(p, &p.disruptions, component, ordinal).is_ok();
    keep_data::has_a_node_to_return_to(p, component, ordinal)
        .and_then(|()| keep_data::claim_is_not_deleted(p, component, ordinal))
        .and_then(|()| match others_are_back {
            true => keep_data::has_another_copy(p, &p.disruptions, component, ordinal)
                .and_then(|()| keep_data::budget_allows(p, &p.disruptions, component, ordinal)),
            false => Ok(()),
        })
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
    p.act_in_order(restart);
    Ok(RestartStep::Stopping { pod: p.desired.names.pod(component, ordinal), why })
}

/// Whether a member's replacement is still on its way.
fn is_coming_back(p: &Planner<'_>, component: Component) -> bool {
    (0..p.wanted(component)).filter(|ordinal| p.is_member(component, *ordinal)).any(|ordinal| {
        p.pod(component, ordinal).is_none_or(|pod| {
            !pod.is_up() && p.since(pod.created) < p.desired.spec.pending_grace_period()
        })
    })
}

/// A pod that is not ready goes first, and the meta leader last so that there is one election.
/// One of `kept` is chosen only when no other is left.
fn next<'a>(p: &Planner<'a>, component: Component, kept: &[u32]) -> Option<(u32, &'a Pod, Why)> {
    let leader = p.catalogue().filter(|_| component == Metad).map(|catalogue| catalogue.leader);
    let stale = p
        .staying_pods(component)
        .filter_map(|(o, pod)| Some((o, pod, *p.stale[component].get(&o)?)));
    let running = stale.filter(|(ordinal, pod, _)| {
        pod.running_since().is_some() && !p.disruptions.stops(component, *ordinal)
    });
    running.max_by_key(|(ordinal, pod, _)| {
        (!kept.contains(ordinal), !pod.ready, Some(*ordinal) != leader, *ordinal)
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
