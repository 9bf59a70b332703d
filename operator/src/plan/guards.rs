//! Changes that would cut daemons off from their data or from each other.

use nebula_crds::Component::{self, Metad, Storaged};

use super::{List, Planner, Reason};
use crate::{
    facts::{Layout, Membership},
    names::is_data_template,
    render::flags,
};

/// Why nothing may be changed or started, if that is so.
pub(super) fn refusal(p: &Planner<'_>) -> Option<Reason> {
    [
        changed_metad_count,
        changed_layout,
        expanded_data_path,
        volumes_left_out,
        too_few_metad_volumes,
    ]
    .into_iter()
    .find_map(|check| check(p))
}

fn differs<T: PartialEq + ToString>(what: &str, from: Option<T>, to: Option<T>) -> Option<Reason> {
    let (from, to) = from.zip(to).filter(|(from, to)| from != to)?;
    Some(Reason::ImmutableSetting { what: what.into(), from: from.to_string(), to: to.to_string() })
}

/// A cluster that is made again on kept claims has only those to go by. The count was odd, so if
/// the last claim has an odd ordinal, at least one more is missing.
fn changed_metad_count(p: &Planner<'_>) -> Option<Reason> {
    let metad = p.objects(Metad);
    let by_claims = || metad.claims.keys().next_back().map(|last| (*last as usize + 1) | 1);
    let had = metad.layout().map_or_else(by_claims, |layout| layout.metads());
    differs("spec.metad.replicas", had, Some(p.wanted(Metad) as usize))
}

/// The CRD refuses some of these, but an object can predate its rules.
fn changed_layout(p: &Planner<'_>) -> Option<Reason> {
    [Metad, Storaged].into_iter().find_map(|component| {
        let (had, wanted) = (p.objects(component).layout()?, Layout::wanted(p.desired, component)?);
        let volumes = format!("the number of {component} data volumes");
        [
            differs("the operator's cluster domain", had.cluster_domain(), wanted.cluster_domain()),
            differs(&format!("spec.{component}.config.port"), had.port, wanted.port),
            differs(&volumes, Some(had.data_volumes), Some(wanted.data_volumes)),
            differs(&format!("spec.{component}.config.data_path"), had.data_path, wanted.data_path),
        ]
        .into_iter()
        .flatten()
        .next()
    })
}

/// Kubernetes rewrites `$(NAME)` and `$$` in an argument. A cluster that has run with such a path
/// has its data under the rewritten one, so only a new cluster is refused.
fn expanded_data_path(p: &Planner<'_>) -> Option<Reason> {
    let is_refused = |component: &Component| {
        let (objects, path) =
            (p.objects(*component), flags::data_path(&p.desired.spec, *component));
        let is_new = objects.flag_files.is_none() && objects.claims.is_empty();
        is_new && path.is_some_and(|path| path.contains("$(") || path.contains("$$"))
    };
    let component = [Metad, Storaged].into_iter().find(is_refused)?;
    Some(Reason::InvalidSpec(format!(
        "spec.{component}.config.data_path: Kubernetes would rewrite `$(` and `$$`; use a path without them"
    )))
}

/// Empty metads vote like any other. If they were a majority, they could elect one of themselves
/// and replace the catalogue with an empty one.
fn too_few_metad_volumes(p: &Planner<'_>) -> Option<Reason> {
    let metad = p.objects(Metad);
    let has_volume = |ordinal: &u32| {
        metad.claims_of(*ordinal).any(|(template, claim)| {
            is_data_template(template) && claim.volume.is_some() && !claim.terminating
        })
    };
    let (with, without): (Vec<_>, Vec<_>) = (0..p.wanted(Metad)).partition(has_volume);
    let is_outvoted = metad.workload.is_none() && !with.is_empty() && with.len() < without.len();
    is_outvoted.then(|| Reason::MetadVolumesMissing(p.pod_names(Metad, without)))
}

/// Data claims that a StatefulSet would not mount if it were made now, as when a cluster is made
/// again on its old claims from a manifest that has lost `dataVolumeClaims`.
fn volumes_left_out(p: &Planner<'_>) -> Option<Reason> {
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
