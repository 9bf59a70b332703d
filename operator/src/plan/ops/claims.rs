//! Deletes the claims of pods that were scaled away, and frees pods that unused claims hold back.

use std::collections::BTreeSet;

use nebula_crds::{Component, VolumePolicy};

use super::{pending, planner::Planner, register, volumes};
use crate::{
    facts::{Claim, Pod, PodState},
    plan::{
        assess::Storage,
        blocked::Why,
        reason::Reason,
        rules::{
            action::{Action, PodRef},
            drain_first, keep_data, new_volume_first, only_ours,
        },
    },
};

pub(super) fn delete_unused(
    p: &mut Planner<'_>,
    component: Component,
    storage: Option<&Storage<'_>>,
    registering: &BTreeSet<u32>,
) {
    let mut losing_claims = Vec::new();
    // A leaving host must run to be drained, so its claims matter as much as the others'.
    for (ordinal, pod) in p.needed_pods(component).into_iter().filter(|(_, pod)| !pod.terminating) {
        register::mark_started(p, component, ordinal, pod, registering.contains(&ordinal));
        let terminating = p.objects(component).loses_claims(ordinal);
        let awaits_rebuild = (pod.rebuild_requested && ordinal < p.wanted(component))
            || (terminating
                && p.replaced[component].contains(&ordinal)
                && new_volume_first::first_refusal(p, component).is_none());
        if !renew_claims(p, component, storage, ordinal, pod) && terminating && !awaits_rebuild {
            losing_claims.push(ordinal);
        }
    }
    p.report_pods(component, losing_claims, Reason::ClaimsTerminating);

    let objects = p.objects(component);
    let retain = p.desired.spec.storaged.scale_in_volume_policy == Some(VolumePolicy::Retain);
    // The claims of a metad go as one step of the change to their number.
    let are_deleted =
        component == Component::Graphd || (component == Component::Storaged && !retain);
    let Some(workload) = objects.workload.as_ref().filter(|_| are_deleted) else { return };
    let mut deleting = Vec::new();
    for (&ordinal, _) in objects.claims.range(workload.replicas.max(p.wanted(component))..) {
        if !only_ours::has_inherited_claims(p, component, ordinal) {
            deleting.push(ordinal);
            p.act_in_order(drain_first::delete_claims(p.cluster, component, storage, ordinal));
        }
    }
    p.report_pods(component, deleting, Reason::DeletingClaims);
}

/// Replaces a pod that cannot run on the claims that it has, if those hold nothing.
/// Returns whether that is being done, so that status need not ask a person.
fn renew_claims(
    p: &mut Planner<'_>,
    component: Component,
    storage: Option<&Storage<'_>>,
    ordinal: u32,
    pod: &Pod,
) -> bool {
    let objects = p.objects(component);
    let claims = || objects.claims_of(ordinal);
    let terminating = objects.loses_claims(ordinal);
    let replace_after = |p: &mut Planner<'_>, first: Vec<Action>| {
        let pod = PodRef::to(component, ordinal, pod);
        let replace =
            keep_data::replace_unused_pod(p.cluster, &mut p.disruptions, pod, Why::NewClaims);
        p.act_in_order(first.into_iter().chain(replace));
    };
    let PodState::Unschedulable(message) = &pod.state else {
        // It must not be registered on a claim that will go with it.
        let must_go = terminating && drain_first::is_known_outsider(p, component, storage, ordinal);
        if must_go {
            replace_after(p, Vec::new());
        }
        return must_go;
    };
    // A pod without a node protects no claim, so these go by themselves.
    if terminating {
        return true;
    }

    // Only a new pod is sure to make the StatefulSet's controller create a missing claim.
    let renewed = volumes::ahead_of_pod(p, component, ordinal);
    let lacks_claims =
        claims().count() < objects.workload.as_ref().map_or(0, |live| live.claims.len());
    if lacks_claims && (message.contains("persistentvolumeclaim") || !renewed.is_empty()) {
        replace_after(p, renewed);
        return true;
    }

    let has_old_class = |(name, claim): &(&String, &Claim)| {
        let wanted =
            p.desired.components[component].claims.iter().find(|wanted| wanted.name == **name);
        claim.volume.is_none()
            && wanted.is_some_and(|wanted| wanted.class.is_some() && wanted.class != claim.class)
    };
    let is_tied = pending::blames_volume(message)
        && drain_first::claims_are_unused(p, component, storage, ordinal);
    let released = claims().filter(|claim| is_tied || has_old_class(claim));
    let released: Vec<_> = released
        .filter_map(|it| drain_first::release_claim(p, component, storage, ordinal, it))
        .collect();
    let releases = !released.is_empty();
    if is_tied {
        replace_after(p, released)
    } else {
        p.act_in_order(released)
    }
    releases
}
