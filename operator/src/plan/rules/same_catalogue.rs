//! SameCatalogue: daemons start only on the data and under the names that they had, and a metad that
//! has lost its catalogue is not believed.

use nebula_crds::Component::{self, Metad, Storaged};

use crate::{
    desired::flags,
    facts::{Catalogue, Membership, Need},
    names::is_data_template,
    plan::{assess::Cluster, list::List, reason::Reason},
};

/// The catalogue, if metad answers and knows every host that has joined it.
///
/// A metad that lost its data looks like a new cluster, and a storaged that joins it erases itself.
/// So one claim that metad should know and does not casts doubt on all that it says.
pub(crate) fn trusted_catalogue<'a>(cluster: &Cluster<'a>) -> Result<&'a Catalogue, Reason> {
    let catalogue = cluster.seen.meta.as_ref().map_err(|error| Reason::MetaUnreachable {
        error: error.clone(),
        overdue: cluster.metad_is_overdue(),
        first_start: cluster.metad_is_starting_for_the_first_time(),
    })?;
    let objects = cluster.objects(Storaged);
    let may_hold_data = |ordinal: u32| {
        objects.main_claim(ordinal).is_some_and(|(_, claim)| {
            claim.membership == Some(Membership::Joined)
                || (cluster.is_inherited(claim) && ordinal < cluster.wanted(Storaged))
        })
    };
    let ordinals = objects.claims.keys().copied();
    let forgotten = ordinals.filter(|o| may_hold_data(*o) && !cluster.is_member(Storaged, *o));
    let forgotten = cluster.pod_names(Storaged, forgotten);
    if forgotten.0.is_empty() {
        return Ok(catalogue);
    }
    // A cache may still show a mark that has come off.
    cluster.read(Need::Live);
    Err(Reason::CatalogueMismatch(forgotten))
}

/// Why nothing may be changed or started, if that is so.
pub(crate) fn refusal(cluster: &Cluster<'_>) -> Option<Reason> {
    [
        changed_metad_count,
        changed_layout,
        expanded_data_path,
        volumes_left_out,
        too_few_metad_volumes,
    ]
    .into_iter()
    .find_map(|check| check(cluster))
}

fn differs<T: PartialEq + ToString>(what: &str, from: Option<T>, to: Option<T>) -> Option<Reason> {
    let (from, to) = from.zip(to).filter(|(from, to)| from != to)?;
    Some(Reason::ImmutableSetting { what: what.into(), from: from.to_string(), to: to.to_string() })
}

/// The number of metads changes only from a list that we wrote. A cluster that is made again on
/// kept claims has only those to go by. Its count was odd, so if the last claim has an odd ordinal,
/// at least one more is missing.
fn changed_metad_count(cluster: &Cluster<'_>) -> Option<Reason> {
    let metad = cluster.objects(Metad);
    let is_official = metad.workload.as_ref().is_some_and(|live| live.official_revision.is_some());
    let had = match metad.layout() {
        Some(layout) => layout.metads().filter(|count| is_official || count % 2 == 0),
        None => metad.claims.keys().next_back().map(|last| (last + 1) | 1),
    };
    let had = had.filter(|_| cluster.seen.status.ledger.metads.is_none());
    differs("spec.metad.replicas", had, Some(cluster.desired.spec.replicas(Metad)))
}

/// The CRD refuses some of these, but an object can predate its rules.
fn changed_layout(cluster: &Cluster<'_>) -> Option<Reason> {
    [Metad, Storaged].into_iter().find_map(|component| {
        let (had, wanted) = (
            cluster.objects(component).layout()?,
            cluster.desired.components[component].layout.as_ref()?,
        );
        if had == *wanted {
            return None;
        }
        let volumes = format!("the number of {component} data volumes");
        [
            differs("the operator's cluster domain", had.cluster_domain(), wanted.cluster_domain()),
            differs(&format!("spec.{component}.config.port"), had.port, wanted.port),
            differs(&volumes, Some(had.data_volumes), Some(wanted.data_volumes)),
            differs(
                &format!("spec.{component}.config.data_path"),
                had.data_path.as_ref(),
                wanted.data_path.as_ref(),
            ),
        ]
        .into_iter()
        .flatten()
        .next()
    })
}

/// Kubernetes rewrites `$(NAME)` and `$$` in an argument. A cluster that has run with such a path
/// has its data under the rewritten one, so only a new cluster is refused.
fn expanded_data_path(cluster: &Cluster<'_>) -> Option<Reason> {
    let is_refused = |component: &Component| {
        let (objects, path) =
            (cluster.objects(*component), flags::data_path(&cluster.desired.spec, *component));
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
fn too_few_metad_volumes(cluster: &Cluster<'_>) -> Option<Reason> {
    let metad = cluster.objects(Metad);
    let (with, without): (Vec<_>, Vec<_>) =
        (0..cluster.desired.metads.core()).partition(|it| metad.has_data_volume(*it));
    let is_outvoted = metad.workload.is_none() && !with.is_empty() && with.len() < without.len();
    is_outvoted.then(|| Reason::MetadVolumesMissing(cluster.pod_names(Metad, without)))
}

/// Data claims that a StatefulSet would not mount if it were made now, as when a cluster is made
/// again on its old claims from a manifest that has lost `dataVolumeClaims`.
fn volumes_left_out(cluster: &Cluster<'_>) -> Option<Reason> {
    let mut left_out = Vec::new();
    for component in Component::ALL.into_iter().filter(|it| cluster.objects(*it).workload.is_none())
    {
        let (objects, mounted) =
            (cluster.objects(component), &cluster.desired.components[component].claims);
        for (&ordinal, claims) in &objects.claims {
            let main = objects.main_claim(ordinal);
            let has_left =
                main.is_some_and(|(_, claim)| claim.membership == Some(Membership::Left));
            for (template, claim) in claims.iter().filter(|(name, _)| is_data_template(name)) {
                let may_hold_data = claim.volume.is_some() && !claim.terminating && !has_left;
                if may_hold_data && mounted.iter().all(|it| it.name != *template) {
                    left_out.push(cluster.desired.names.claim(template, component, ordinal));
                }
            }
        }
    }
    (!left_out.is_empty()).then_some(Reason::DataVolumesLeftOut(List(left_out)))
}
