//! Changes that would cut daemons off from their data or from each other.

use nebula_crds::Component;

use super::{List, Planner, Reason};
use crate::{
    facts::Membership,
    names::is_data_template,
    render::{ClaimTemplate, flags},
};

/// Admission rules refuse most of these, but an object can predate them.
pub(super) fn changed_identity(p: &Planner<'_>) -> Option<Reason> {
    let spec = &p.desired.spec;
    let differs = |what: String, from: Option<String>, to: String| {
        from.filter(|from| *from != to).map(|from| Reason::ImmutableSetting { what, from, to })
    };
    let data_volumes = |claims: &[ClaimTemplate]| {
        claims.iter().filter(|c| is_data_template(&c.name)).count().to_string()
    };
    let domain =
        |addresses: &str| Some(addresses.split_once(".svc.")?.1.split_once(':')?.0.to_owned());

    let metad = p.objects(Component::Metad);
    let members = match &metad.workload {
        Some(live) => live.meta_addresses.as_ref().map(|addresses| addresses.split(',').count()),
        None => metad.claims.keys().next_back().map(|last| *last as usize + 1),
    };
    let count = p.wanted(Component::Metad).to_string();
    differs("spec.metad.replicas".into(), members.map(|count| count.to_string()), count).or_else(
        || {
            [Component::Metad, Component::Storaged].into_iter().find_map(|component| {
                let live = p.objects(component).workload.as_ref()?;
                let changes = [
                    differs(
                        "the operator's cluster domain".into(),
                        live.meta_addresses.as_deref().and_then(domain),
                        p.desired.names.domain.clone(),
                    ),
                    differs(
                        format!("spec.{component}.config.port"),
                        live.thrift_port.map(|port| port.to_string()),
                        spec.thrift_port(component).to_string(),
                    ),
                    differs(
                        format!("the number of {component} data volumes"),
                        Some(data_volumes(&live.claims)),
                        data_volumes(&p.desired.components[component].claims),
                    ),
                    differs(
                        format!("spec.{component}.config.data_path"),
                        live.data_path.clone(),
                        flags::data_path(spec, component).unwrap_or_default(),
                    ),
                ];
                changes.into_iter().flatten().next()
            })
        },
    )
}

/// Data claims that a StatefulSet would not mount if it were made now, as when a cluster is made
/// again on its old claims from a manifest that has lost `dataVolumeClaims`.
pub(super) fn volumes_left_out(p: &Planner<'_>) -> Option<Reason> {
    let mut left_out = Vec::new();
    for component in Component::ALL.into_iter().filter(|it| p.objects(*it).workload.is_none()) {
        let (objects, mounted) = (p.objects(component), &p.desired.components[component].claims);
        for (&ordinal, claims) in &objects.claims {
            let main = objects.main_claim(ordinal);
            let has_left =
                main.is_some_and(|(_, claim)| claim.membership == Some(Membership::Left));
            for (template, claim) in claims.iter().filter(|(name, _)| is_data_template(name)) {
                let may_hold_data = claim.volume.is_some() && !claim.terminating && !has_left;
                if may_hold_data && mounted.iter().all(|it| it.name != *template) {
                    left_out.push(p.desired.names.claim(template, component, ordinal));
                }
            }
        }
    }
    (!left_out.is_empty()).then_some(Reason::DataVolumesLeftOut(List(left_out)))
}

/// A downgrade or a jump of major version, unless the user has allowed it.
pub(super) fn refused_version(p: &Planner<'_>, component: Component) -> Option<Reason> {
    let to = p.desired.spec.pods(component).version();
    let target = version(to).filter(|_| p.desired.allowed_version.as_deref() != Some(to))?;
    let running = |component| {
        let up = p.objects(component).pods.values().filter(|pod| pod.ready);
        up.map(|pod| pod.revision.version.as_str())
    };
    // With no pod up, as when suspended, status has the version that last ran.
    let recorded = p.seen.status.component(component).version.as_deref();
    let from = running(component).max_by_key(|tag| version(tag)).or(recorded)?;
    let current = version(from)?;
    let undoes_an_upgrade =
        Component::ALL.into_iter().any(|other| running(other).any(|tag| tag == to));
    let what = if target[0] != current[0] {
        "a change of major version"
    } else if target < current && !undoes_an_upgrade {
        "a downgrade"
    } else {
        return None;
    };
    Some(Reason::VersionRefused { component, from: from.into(), to: to.into(), what })
}

/// The numbers of a tag such as `v3.8.0` or `3.6.0-rc1`. Other tags are not judged.
pub(super) fn version(tag: &str) -> Option<[u32; 3]> {
    let core = tag.strip_prefix('v').unwrap_or(tag).split(['-', '+', '_', '@']).next()?;
    let numbers: Vec<u32> =
        core.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    numbers.try_into().ok()
}
