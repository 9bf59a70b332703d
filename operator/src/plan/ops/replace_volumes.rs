//! Gives pods new volumes when theirs cannot follow the spec: metad, then storaged, then graphd,
//! one pod at a time.

use nebula_crds::Component::{self, Metad};

use super::{planner::Planner, rebuild};
use crate::{
    desired::{ClaimTemplate, PerComponent},
    facts::{Claim, Pod},
    plan::{
        assess::{Storage, templates, volumes},
        blocked::{Blocked, Why},
        reason::Reason,
        rules::{
            action::{Action, ClaimRef, PodRef},
            drain_first, keep_data, new_volume_first,
        },
    },
};

/// Returns whether a metad or storaged is about to lose its volumes.
pub(super) fn replace_next(
    p: &mut Planner<'_>,
    storage: Option<&Storage<'_>>,
    template_in_force: &PerComponent<bool>,
    is_rebuilding: bool,
) -> bool {
    let (mut earlier, mut is_replacing) = (None, false);
    for component in Component::ALL {
        let is_renewed = take_back(p, component, storage);
        if let Some(ordinal) = next(p, component) {
            let outcome = match earlier {
                Some(earlier) => Err(Blocked::EarlierComponent(earlier)),
                // A rebuild waits for any pod that has lost its claims, and that pod for metad.
                None if is_rebuilding
                    && component != Metad
                    && !p.objects(component).loses_claims(ordinal) =>
                {
                    Err(Blocked::OtherDisruption)
                }
                None if is_renewed || !template_in_force[component] => {
                    Err(Blocked::TemplateNotInForce)
                }
                None => replace_one(p, component, ordinal, storage),
            };
            let pod = p.desired.names.pod(component, ordinal);
            if let Err(Blocked::Refused(why)) = outcome {
                p.report(Reason::VolumeReplacementRefused { pod, why });
                continue;
            }
            is_replacing |= component != Component::Graphd
                && outcome.as_ref().err().is_none_or(Blocked::is_a_handover);
            let (left, step) =
                (p.replaced[component].len(), rebuild::take(p, (component, ordinal), outcome));
            p.report(Reason::ReplacingVolumes { component, left, pod, step });
            earlier = earlier.or(Some(component));
        } else if holds_up_later_ones(p, component) {
            earlier = earlier.or(Some(component));
        }
    }
    is_replacing
}

/// A pod that is not up goes first, and the meta leader last. `None` if there is nothing to do, or
/// if any pod is refused.
fn next(p: &mut Planner<'_>, component: Component) -> Option<u32> {
    let due = &p.cluster.replaced[component];
    if let Some((ordinal, why)) = new_volume_first::first_refusal(p, component) {
        let pod = p.desired.names.pod(component, ordinal);
        p.report(Reason::VolumeReplacementRefused { pod, why });
        return None;
    }
    let leader = p.catalogue().filter(|_| component == Metad).map(|catalogue| catalogue.leader);
    due.iter().copied().max_by_key(|ordinal| {
        let is_up = p.pod(component, *ordinal).is_some_and(Pod::daemon_is_up);
        (p.objects(component).loses_claims(*ordinal), !is_up, Some(*ordinal) != leader, *ordinal)
    })
}

/// The last pod to get new volumes must be back, and a newer daemon must not get ahead of the ones
/// that it depends on.
fn holds_up_later_ones(p: &Planner<'_>, component: Component) -> bool {
    let version = p.desired.spec.pods(component).version();
    (0..p.wanted(component)).filter(|it| p.is_member(component, *it)).any(|ordinal| {
        p.pod(component, ordinal)
            .is_none_or(|it| !it.daemon_is_up() || it.revision.version != version)
    })
}

fn replace_one(
    p: &mut Planner<'_>,
    component: Component,
    ordinal: u32,
    storage: Option<&Storage<'_>>,
) -> Result<Vec<Action>, Blocked> {
    let storage = storage.ok_or(Blocked::CatalogueUnknown)?;
    if p.disruptions.affect_members() {
        return Err(Blocked::OtherDisruption);
    }
    // Plain restarts go first: a bad template then shows on a pod that still has its data.
    let may_restart = |it: &u32| {
        !p.objects(component).loses_claims(*it) && volumes::can_come_back(p, component, *it)
    };
    let restarts = p.pod_names(component, p.stale[component].keys().copied().filter(may_restart));
    let is_serving = p.pod(component, ordinal).is_some_and(Pod::daemon_is_up)
        && !p.objects(component).loses_claims(ordinal);
    if is_serving && !restarts.0.is_empty() {
        return Err(Blocked::RestartsDue(restarts));
    }
    let outcome =
        new_volume_first::replace(p.cluster, &mut p.disruptions, storage, (component, ordinal));
    if outcome == Err(Blocked::OldClaimTemplates) {
        renew_workload(p, component);
    }
    outcome
}

/// A StatefulSet's claim templates cannot be edited, and its controller makes a missing claim at
/// once. So it is deleted without its pods, and then made again like any that is missing.
fn renew_workload(p: &mut Planner<'_>, component: Component) {
    let Some(deletion) = keep_data::orphan_workload(p.cluster, component) else { return };
    let mut step = Vec::new();
    let objects = p.objects(component);
    for (&ordinal, _) in objects.claims.range(..p.wanted(component)) {
        for claim in objects.claims_of(ordinal).filter(|(_, it)| it.made_for.is_none()) {
            let template = volumes::live_template(p, component, claim.0).cloned();
            let claim = ClaimRef::to(component, ordinal, claim);
            step.extend(template.map(|template| Action::RecordClaimTemplate { claim, template }));
        }
    }
    p.act_in_order(step.into_iter().chain([deletion]));
}

/// Undoes what is left of an edit that was taken back, even if `allowVolumeReplacement` went with it:
/// the StatefulSet's claim templates, and claims that never got a volume.
/// Returns whether the StatefulSet is being made again.
fn take_back(p: &mut Planner<'_>, component: Component, storage: Option<&Storage<'_>>) -> bool {
    let (objects, wanted) = (p.objects(component), &p.desired.components[component].claims);
    let Some(live) = objects.workload.as_ref().filter(|live| !live.terminating) else {
        return false;
    };
    let mut claims = objects.claims.values().flat_map(|claims| claims.values());
    let is_on = volumes::may_replace(p) || claims.any(|claim| claim.made_for.is_some());
    if !is_on || volumes::names_differ(p, component) || templates::never_ran(p, component) {
        return false;
    }
    let waiting = p.staying_pods(component).filter(|(_, pod)| pod.node.is_none());
    let waiting =
        waiting.map(|(ordinal, pod)| (ordinal, pod, unwanted_claims(p, component, ordinal)));
    let waiting: Vec<_> = waiting.filter(|(_, _, claims)| !claims.is_empty()).collect();
    if live.claims != *wanted {
        let was_reverted = p.replaced[component].is_empty()
            && live
                .claims
                .iter()
                .zip(wanted)
                .any(|(live, wanted)| is_reverted(p, component, live, wanted));
        let is_renewed = was_reverted || !waiting.is_empty();
        if is_renewed {
            renew_workload(p, component);
        }
        return is_renewed;
    }
    for (ordinal, pod, claims) in waiting.into_iter().filter(|_| live.is_observed()) {
        if p.disruptions.stops(component, ordinal) {
            continue;
        }
        let release = |claim| drain_first::release_claim(p, component, storage, ordinal, claim);
        let released: Vec<_> = claims.into_iter().filter_map(release).collect();
        let pod = PodRef::to(component, ordinal, pod);
        let pod = keep_data::replace_unused_pod(p.cluster, &mut p.disruptions, pod, Why::NewClaims);
        p.act_in_order(released.into_iter().chain(pod));
    }
    false
}

/// Whether the StatefulSet was made for an edit, and the spec is again what the claims were made
/// for. Claims that have merely grown do not count.
fn is_reverted(
    p: &Planner<'_>,
    component: Component,
    live: &ClaimTemplate,
    wanted: &ClaimTemplate,
) -> bool {
    let mut claims = p.objects(component).claims.values().flat_map(|claims| claims.values());
    (live.class != wanted.class || live.bytes > wanted.bytes)
        && claims.any(|claim| claim.made_for.as_deref() == Some(wanted))
}

/// A pod's claims that have no volume, and ask for one that the spec no longer wants.
fn unwanted_claims<'a>(
    p: &Planner<'a>,
    component: Component,
    ordinal: u32,
) -> Vec<(&'a String, &'a Claim)> {
    let is_unwanted = |(name, claim): &(&String, &Claim)| {
        let wanted = p.desired.components[component].claims.iter().find(|it| it.name == **name);
        let asked = claim.made_for.as_deref().or(volumes::live_template(p, component, name));
        wanted.zip(asked).is_some_and(|(wanted, asked)| {
            // Kubernetes fills in the default class, so only the template shows that none was named.
            let other_class = match wanted.class {
                Some(_) => claim.class != wanted.class,
                None => asked.class.is_some() && claim.class == asked.class,
            };
            other_class || claim.requested != wanted.bytes
        })
    };
    let claims = p.objects(component).claims_of(ordinal);
    claims.filter(|(_, it)| it.volume.is_none() && !it.terminating).filter(is_unwanted).collect()
}
