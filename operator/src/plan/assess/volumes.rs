//! How the claims differ from the spec, and which pods need new ones.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::NodeSelector;
use nebula_crds::Component::{self, Graphd, Metad, Storaged};

use super::{cluster::Cluster, stale::node_still_allowed};
use crate::{
    desired::{ClaimTemplate, MetadGroup},
    facts::{Claim, Need, Node, PodState},
};

/// How a bound claim differs from what the spec asks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Difference {
    MayGrow,
    Growing,
    /// The spec was not edited, so the claim is what changed: an autoresizer grew it, or a restore
    /// gave it another class. That does no harm.
    Harmless,
    /// Only a new volume can meet the spec.
    OtherClass,
    Smaller,
    CannotGrow,
}

/// Each bound claim of a pod that differs from the spec, with the spec's template for it.
pub(crate) fn differences<'a>(
    cluster: &Cluster<'a>,
    component: Component,
    ordinal: u32,
) -> Vec<(&'a ClaimTemplate, &'a Claim, Difference)> {
    let claims = cluster.objects(component).claims.get(&ordinal);
    let of = |wanted: &'a ClaimTemplate| {
        let claim: &Claim =
            claims?.get(&wanted.name).filter(|it| it.volume.is_some() && !it.terminating)?;
        Some((wanted, claim, difference(cluster, component, wanted, claim)?))
    };
    cluster.desired.components[component].claims.iter().filter_map(of).collect()
}

fn difference(
    cluster: &Cluster<'_>,
    component: Component,
    wanted: &ClaimTemplate,
    claim: &Claim,
) -> Option<Difference> {
    let may_replace = may_replace(cluster);
    // The StatefulSet has what the spec said when it was made.
    let original = claim.made_for.as_deref().or(live_template(cluster, component, &wanted.name));
    let original = original.unwrap_or(wanted);
    let largest_asked = original.bytes.max(if may_replace { claim.asked_size } else { 0 });
    let other_class = wanted.class.is_some() && wanted.class != claim.class;
    if other_class && (may_replace || wanted.class != original.class) {
        Some(Difference::OtherClass)
    } else if wanted.bytes < claim.requested && wanted.bytes < largest_asked {
        Some(Difference::Smaller)
    } else if wanted.bytes > claim.requested.max(claim.capacity) {
        // If classes cannot be read, the API server is the judge.
        let classes = cluster.read(Need::StorageClasses)?.storage_classes.as_ref();
        let expands = classes.is_none_or(|classes| {
            claim.class.as_ref().and_then(|name| classes.get(name)).is_some_and(|it| it.expands)
        });
        Some(if expands { Difference::MayGrow } else { Difference::CannotGrow })
    } else if claim.capacity < wanted.bytes {
        Some(Difference::Growing)
    } else {
        (other_class || claim.requested > wanted.bytes).then_some(Difference::Harmless)
    }
}

pub(crate) fn may_replace(cluster: &Cluster<'_>) -> bool {
    cluster.desired.spec.allow_volume_replacement == Some(true)
}

/// The StatefulSet's claim template of that name.
pub(crate) fn live_template<'a>(
    cluster: &Cluster<'a>,
    component: Component,
    name: &str,
) -> Option<&'a ClaimTemplate> {
    cluster.objects(component).workload.as_ref()?.claims.iter().find(|it| it.name == name)
}

/// Whether the spec adds a volume to each pod or takes one away.
pub(crate) fn names_differ(cluster: &Cluster<'_>, component: Component) -> bool {
    let names =
        |claims: &[ClaimTemplate]| BTreeSet::from_iter(claims.iter().map(|it| it.name.clone()));
    let (live, wanted) =
        (&cluster.objects(component).workload, &cluster.desired.components[component]);
    live.as_ref().is_some_and(|live| names(&live.claims) != names(&wanted.claims))
}

/// The pods whose volumes cannot follow the spec, if replacing them is allowed.
pub(super) fn to_replace(cluster: &Cluster<'_>, component: Component) -> BTreeSet<u32> {
    use Difference::{CannotGrow, OtherClass, Smaller};
    // A change to the number of metads goes first. New members get what the spec says anyway.
    let is_settled = cluster.desired.metads == MetadGroup::of(cluster.desired.spec.replicas(Metad));
    if !may_replace(cluster) || (component == Metad && !is_settled) {
        return BTreeSet::new();
    }
    let is_due = |ordinal: &u32| {
        let mut differences = differences(cluster, component, *ordinal).into_iter();
        // A replacement that was cut short has deleted claims, and left the pod running on them.
        let has_begun = cluster.objects(component).loses_claims(*ordinal)
            && cluster
                .pod(component, *ordinal)
                .is_some_and(|it| it.node.is_some() && !it.terminating);
        has_begun
            || differences.any(|(_, _, it)| matches!(it, OtherClass | Smaller | CannotGrow))
            || must_leave_its_volume(cluster, component, *ordinal)
    };
    let is_in_use = |ordinal: &u32| component == Graphd || cluster.is_member(component, *ordinal);
    (0..cluster.wanted(component)).filter(is_in_use).filter(is_due).collect()
}

/// Whether the placement rules out every node that has the pod's volumes. If no node has them at
/// all, the member is lost, which is another matter.
fn must_leave_its_volume(cluster: &Cluster<'_>, component: Component, ordinal: u32) -> bool {
    match cluster.pod(component, ordinal).map(|pod| &pod.state) {
        Some(PodState::Unschedulable(_)) => nodes_with_volumes(cluster, component, ordinal)
            .is_some_and(|nodes| {
                !nodes.is_empty() && !nodes.iter().any(|it| suits(cluster, component, ordinal, it))
            }),
        _ => {
            cluster.stale[component].contains_key(&ordinal)
                && !can_come_back(cluster, component, ordinal)
        }
    }
}

/// Whether some node suits both the placement and the pod's volumes. Whatever the cause of the
/// restart, the replacement gets the spec's placement.
pub(crate) fn can_come_back(cluster: &Cluster<'_>, component: Component, ordinal: u32) -> bool {
    let placed = cluster.pod(component, ordinal).filter(|pod| pod.node.is_some());
    placed.is_none_or(|pod| node_still_allowed(cluster, component, ordinal, pod))
        || nodes_with_volumes(cluster, component, ordinal)
            .is_some_and(|nodes| nodes.iter().any(|it| suits(cluster, component, ordinal, it)))
}

/// The nodes on which all of a pod's volumes can be used.
fn nodes_with_volumes<'a>(
    cluster: &Cluster<'a>,
    component: Component,
    ordinal: u32,
) -> Option<Vec<&'a Node>> {
    let (extra, nodes) = (cluster.read(Need::Volumes)?, cluster.seen.nodes.as_ref()?);
    let claims = cluster.objects(component).claims_of(ordinal);
    let reaches: Vec<&NodeSelector> =
        claims.filter_map(|(_, it)| extra.volumes.get(it.volume.as_ref()?)?.as_ref()).collect();
    Some(nodes.values().filter(|node| reaches.iter().all(|reach| node.matches(reach))).collect())
}

/// Whether the spec lets a pod run on that node.
pub(crate) fn suits(
    cluster: &Cluster<'_>,
    component: Component,
    ordinal: u32,
    node: &Node,
) -> bool {
    node.suits(&cluster.desired.components[component].placement)
        && fixed_zone(cluster, component, ordinal).is_none_or(|zone| node.zone() == Some(zone))
}

/// The zone that a storaged is registered in, and cannot leave.
pub(crate) fn fixed_zone<'a>(
    cluster: &Cluster<'a>,
    component: Component,
    ordinal: u32,
) -> Option<&'a str> {
    cluster.catalogue().filter(|_| component == Storaged)?.host(ordinal)?.named_zone()
}
