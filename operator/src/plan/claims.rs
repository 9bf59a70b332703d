//! Deletes the claims of pods that were scaled away, and frees pods that unused claims hold back.

use nebula_crds::{Component, VolumePolicy};

use super::{Action, ClaimRef, Planner, PodRef, Reason, Why, movement::Storage, pending, register};
use crate::facts::{Pod, PodState};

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
/// Only a new pod makes the StatefulSet's controller create new claims.
fn free(
    p: &mut Planner<'_>,
    component: Component,
    ordinal: u32,
    pod: &Pod,
    is_trusted: bool,
) -> bool {
    let objects = p.objects(component);
    let claims = || objects.claims_of(ordinal);
    let expected = objects.workload.as_ref().map_or(0, |workload| workload.claims.len());
    let lacks_claims = claims().filter(|(_, claim)| !claim.terminating).count() < expected;
    let is_outsider = is_trusted && !p.is_member(component, ordinal);
    let is_unused = is_outsider
        && !pod.has_run
        && claims()
            .all(|(_, claim)| claim.membership.is_none() && !register::is_inherited(p, claim));
    let template_of =
        |name: &str| p.desired.components[component].claims.iter().find(|claim| claim.name == name);
    let has_old_class = claims().any(|(name, claim)| {
        claim.volume.is_none()
            && template_of(name)
                .is_some_and(|wanted| wanted.class.is_some() && wanted.class != claim.class)
    });

    let release = match &pod.state {
        PodState::Unschedulable(message)
            if lacks_claims && message.contains("persistentvolumeclaim") =>
        {
            false
        }
        PodState::Unschedulable(message) if is_unused && pending::blames_volume(message) => true,
        PodState::Unschedulable(_)
            if has_old_class && claims().all(|(_, claim)| claim.volume.is_none()) =>
        {
            true
        }
        _ if is_outsider && claims().any(|(_, claim)| claim.terminating) => false,
        _ => return false,
    };
    let released = claims().filter(|(_, claim)| release && !claim.terminating);
    let released = released
        .map(|claim| Action::DeleteClaim { claim: ClaimRef::to(component, ordinal, claim) });
    let renewed =
        super::volumes::ahead_of_pod(p, component, ordinal).into_iter().filter(|_| !release);
    let replaced = Action::DeletePod {
        pod: PodRef::to(component, ordinal, pod),
        why: Why::NewClaims,
        grace_seconds: None,
    };
    // A claim of the wrong class would come back from the template, so the right one goes in first.
    let step: Vec<_> = match has_old_class && release {
        true => released.collect(),
        false => released.chain(renewed).chain([replaced]).collect(),
    };
    p.act_in_order(step);
    true
}
