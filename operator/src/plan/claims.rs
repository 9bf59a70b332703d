//! Deletes the claims of pods that were scaled away, and frees pods that unused claims hold back.

use nebula_crds::{Component, VolumePolicy};

use super::{
    Action, ClaimRef, Planner, PodRef, Reason, Why, movement::Storage, pending, register, volumes,
};
use crate::facts::{Claim, Pod, PodState};

pub(super) fn delete_unused(
    p: &mut Planner<'_>,
    component: Component,
    storage: Option<&Storage<'_>>,
) {
    let mut doomed = Vec::new();
    for (ordinal, pod) in p.staying_pods(component) {
        register::mark_started(p, component, ordinal, pod);
        let is_trusted = component == Component::Graphd || storage.is_some();
        let terminating =
            p.objects(component).claims_of(ordinal).any(|(_, claim)| claim.terminating);
        if !free(p, component, ordinal, pod, is_trusted) && terminating && !pod.rebuild_requested {
            doomed.push(ordinal);
        }
    }
    p.say_of(component, doomed, Reason::ClaimsTerminating);

    let objects = p.objects(component);
    let retain = p.desired.spec.storaged.scale_in_volume_policy == Some(VolumePolicy::Retain);
    let Some(workload) =
        objects.workload.as_ref().filter(|_| component != Component::Storaged || !retain)
    else {
        return;
    };
    let mut deleting = Vec::new();
    for (&ordinal, claims) in objects.claims.range(workload.replicas.max(p.wanted(component))..) {
        // OnlyOurs: what an earlier cluster left behind is not ours to judge.
        if objects.main_claim(ordinal).is_some_and(|(_, claim)| register::is_inherited(p, claim)) {
            continue;
        }
        deleting.push(ordinal);
        let retired = match component {
            Component::Metad => false,
            Component::Storaged => storage.is_some_and(|storage| storage.is_retired(p, ordinal)),
            Component::Graphd => true,
        };
        // Until its controller has seen the lower count, it may make the pod or the claims again.
        if retired && workload.is_observed() && !objects.pods.contains_key(&ordinal) {
            let remaining = claims.iter().filter(|(_, claim)| !claim.terminating);
            p.act_in_order(remaining.map(|claim| Action::DeleteClaim {
                claim: ClaimRef::to(component, ordinal, claim),
            }));
        }
    }
    p.say_of(component, deleting, Reason::DeletingClaims);
}

/// Replaces a pod that cannot run on the claims that it has, if those hold nothing.
/// Returns whether it sees to the pod.
fn free(
    p: &mut Planner<'_>,
    component: Component,
    ordinal: u32,
    pod: &Pod,
    is_trusted: bool,
) -> bool {
    let objects = p.objects(component);
    let claims = || objects.claims_of(ordinal);
    let terminating = claims().any(|(_, claim)| claim.terminating);
    let is_outsider = is_trusted && !p.is_member(component, ordinal);
    let replace = Action::DeletePod {
        pod: PodRef::to(component, ordinal, pod),
        why: Why::NewClaims,
        grace_seconds: None,
    };
    let PodState::Unschedulable(message) = &pod.state else {
        // It must not be registered on a claim that will go with it.
        let is_doomed = is_outsider && terminating;
        p.act_in_order(is_doomed.then_some(replace));
        return is_doomed;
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
        p.act_in_order(renewed.into_iter().chain([replace]));
        return true;
    }

    let is_unused = is_outsider
        && claims()
            .all(|(_, claim)| claim.membership.is_none() && !register::is_inherited(p, claim));
    let has_old_class = |(name, claim): &(&String, &Claim)| {
        let wanted =
            p.desired.components[component].claims.iter().find(|wanted| wanted.name == **name);
        claim.volume.is_none()
            && wanted.is_some_and(|wanted| wanted.class.is_some() && wanted.class != claim.class)
    };
    let is_tied = is_unused && pending::blames_volume(message);
    let released = claims().filter(|claim| is_tied || has_old_class(claim));
    let released: Vec<_> = released
        .map(|claim| Action::DeleteClaim { claim: ClaimRef::to(component, ordinal, claim) })
        .collect();
    let releases = !released.is_empty();
    p.act_in_order(released.into_iter().chain(is_tied.then_some(replace)));
    releases
}
