//! Grows volume claims. A StatefulSet's claim templates cannot change, so each claim is patched.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::{Component, format_bytes};

use super::planner::Planner;
use crate::{
    desired::ClaimTemplate,
    facts::Need,
    plan::{
        list::List,
        reason::Reason,
        rules::action::{Action, ClaimRef},
    },
};

pub(super) fn resize(p: &mut Planner<'_>, component: Component) {
    let desired = p.desired;
    let (objects, wanted) = (p.objects(component), &desired.components[component].claims);
    let Some(workload) = &objects.workload else { return };
    let names =
        |claims: &[ClaimTemplate]| BTreeSet::from_iter(claims.iter().map(|it| it.name.clone()));
    if names(&workload.claims) != names(wanted) {
        p.report(Reason::VolumeNeedsSuspend(component));
    }

    let (mut growing, mut differing) = (Vec::new(), Vec::new());
    let mut refused = BTreeMap::<_, Vec<_>>::new();
    for (&ordinal, claims) in objects.claims.range(..p.wanted(component)) {
        for template in wanted {
            let bound = claims
                .get_key_value(&template.name)
                .filter(|(_, claim)| claim.volume.is_some() && !claim.terminating);
            let Some((key, claim)) = bound else { continue };
            let name = || desired.names.claim(key, component, ordinal);
            let mut refuse =
                |change: String, remedy| refused.entry((change, remedy)).or_default().push(name());
            // The StatefulSet has what the spec said when it was made. If the spec still asks for
            // that, the claim is what changed: an autoresizer grew it, or a restore gave it another
            // class. That does no harm. An edit that cannot be carried out is refused.
            let original =
                workload.claims.iter().find(|it| it.name == template.name).unwrap_or(template);
            let class = claim.class.clone().unwrap_or_default();
            let other_class = template.class.as_ref().is_some_and(|wanted| *wanted != class);
            if other_class && template.class != original.class {
                refuse(format!("leave StorageClass `{class}`"), "set storageClassName back");
            } else if template.bytes < claim.requested && template.bytes < original.bytes {
                refuse(
                    format!("shrink from {}", format_bytes(claim.requested)),
                    "set the size back",
                );
            } else if template.bytes > claim.requested.max(claim.capacity) {
                let Some(extra) = p.read(Need::StorageClasses) else { continue };
                // If classes cannot be read, the API server is the judge.
                if extra
                    .storage_classes
                    .as_ref()
                    .is_none_or(|classes| classes.get(&class) == Some(&true))
                {
                    p.act(Action::GrowClaim {
                        claim: ClaimRef::to(component, ordinal, (key, claim)),
                        template: template.clone(),
                    });
                    growing.push(name());
                } else {
                    refuse(
                        format!("grow in StorageClass `{class}`"),
                        "set allowVolumeExpansion on the class, or set the size back",
                    );
                }
            } else if claim.capacity < template.bytes {
                growing.push(name());
            } else if other_class || claim.requested > template.bytes {
                differing.push(name());
            }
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
