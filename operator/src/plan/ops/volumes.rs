//! Grows volume claims. A StatefulSet's claim templates cannot change, so each claim is patched.

use std::collections::BTreeMap;

use nebula_crds::{Component, format_bytes};

use super::planner::Planner;
use crate::plan::{
    assess::volumes::{self, Difference},
    list::List,
    reason::Reason,
    rules::action::{Action, ClaimRef},
};

pub(super) fn resize(p: &mut Planner<'_>, component: Component) {
    if p.objects(component).workload.is_none() {
        return;
    }
    if volumes::names_differ(p, component) {
        p.report(Reason::VolumeNeedsSuspend(component));
    }
    let (mut growing, mut differing) = (Vec::new(), Vec::new());
    let mut refused = BTreeMap::<_, Vec<_>>::new();
    for ordinal in 0..p.wanted(component) {
        for (template, claim, difference) in volumes::differences(p, component, ordinal) {
            let name = p.desired.names.claim(&template.name, component, ordinal);
            let class = claim.class.as_deref().unwrap_or_default();
            let refusal = match difference {
                Difference::MayGrow | Difference::Growing => {
                    let claim = ClaimRef::to(component, ordinal, (&template.name, claim));
                    let growth = Action::GrowClaim { claim, template: template.clone() };
                    p.act_in_order((difference == Difference::MayGrow).then_some(growth));
                    growing.push(name);
                    continue;
                }
                Difference::Harmless => {
                    differing.push(name);
                    continue;
                }
                _ if volumes::may_replace(p) => continue,
                Difference::OtherClass => {
                    (format!("leave StorageClass `{class}`"), "set storageClassName back")
                }
                Difference::Smaller => {
                    (format!("shrink from {}", format_bytes(claim.requested)), "set the size back")
                }
                Difference::CannotGrow => (
                    format!("grow in StorageClass `{class}`"),
                    "set allowVolumeExpansion on the class, set the size back",
                ),
            };
            refused.entry(refusal).or_default().push(name);
        }
    }
    for ((change, remedy), claims) in refused {
        p.report(Reason::VolumeChangeRefused { claims: List(claims), change, remedy });
    }
    if !growing.is_empty() {
        p.report(Reason::GrowingVolumes(List(growing)));
    }
    if !differing.is_empty() {
        p.report(Reason::VolumesDiffer(List(differing)));
    }
}

/// The claims to make before a new pod, where the StatefulSet's own would be out of date.
pub(super) fn ahead_of_pod(p: &Planner<'_>, component: Component, ordinal: u32) -> Vec<Action> {
    let objects = p.objects(component);
    let live = objects.workload.iter().flat_map(|workload| &workload.claims);
    let outdated = live.filter_map(|live| {
        let wanted = p.desired.components[component]
            .claims
            .iter()
            .find(|wanted| wanted.name == live.name)?;
        (wanted != live && objects.claims_of(ordinal).all(|(name, _)| *name != live.name))
            .then_some(wanted)
    });
    outdated
        .map(|template| Action::CreateClaim { component, ordinal, template: template.clone() })
        .collect()
}
