//! Finds the pods that no longer match the spec.

use std::collections::BTreeMap;

use nebula_crds::Component;

use super::cluster::Cluster;
use crate::{facts::Pod, plan::blocked::Why};

pub(super) fn find(cluster: &Cluster<'_>, component: Component) -> BTreeMap<u32, Why> {
    // A leaving pod is not worth a restart, but one that is down must come back to be drained.
    let pods = cluster.needed_pods(component).into_iter();
    pods.filter(|(ordinal, pod)| {
        *ordinal < cluster.wanted(component) || pod.running_since().is_none()
    })
    .filter_map(|(ordinal, pod)| Some((ordinal, why(cluster, component, ordinal, pod)?)))
    .collect()
}

fn why(cluster: &Cluster<'_>, component: Component, ordinal: u32, pod: &Pod) -> Option<Why> {
    let (wanted, made_from) = (&cluster.desired.components[component], &pod.revision);
    let workload = cluster.objects(component).workload.as_ref();
    let is_new =
        |asked: Option<&String>, had: &Option<String>| asked.is_some() && asked != had.as_ref();
    let asked_by_ordinal = workload
        .and_then(|live| live.restart_ordinal.as_ref())
        .is_some_and(|o| o.trim().parse() == Ok(ordinal));
    let has_old_list = made_from.metads.is_some_and(|had| had != wanted.metads);
    if cluster.is_extra(component, ordinal) && pod.running_since().is_some() {
        // Members with the shorter list take no orders from it. Any other restart waits until it is
        // a member like the rest.
        let leads = cluster.catalogue().is_some_and(|catalogue| catalogue.leader == ordinal);
        match ordinal < wanted.metads {
            true => has_old_list.then_some(Why::MetadList),
            false => (leads && wanted.metads > 1).then_some(Why::LeavingLeader),
        }
    } else if made_from.restart_hash != wanted.restart_hash
        || made_from.startup_flags.as_ref().is_some_and(|had| *had != wanted.startup_flags_hash)
    {
        Some(Why::Changed)
    } else if has_old_list {
        Some(Why::MetadList)
    } else if is_new(cluster.desired.restart_timestamp.as_ref(), &made_from.cluster_restart)
        || is_new(workload.and_then(|live| live.restart_timestamp.as_ref()), &made_from.workload_restart)
        // Until the StatefulSet's annotation is gone, it would ask the same of the replacement.
        || (pod.restart_requested && !asked_by_ordinal)
    {
        Some(Why::Requested)
    } else if made_from.placement_hash != wanted.placement_hash
        && !node_still_allowed(cluster, component, ordinal, pod)
    {
        Some(Why::Placement)
    } else {
        None
    }
}

/// A pod that has a node is left there if the new placement allows that node.
pub(crate) fn node_still_allowed(
    cluster: &Cluster<'_>,
    component: Component,
    ordinal: u32,
    pod: &Pod,
) -> bool {
    let node = cluster.node_of(pod);
    let zone = pod.zone.as_deref().or_else(|| node?.zone());
    // A registered host keeps its zone whatever the list says.
    let zone_is_listed = !cluster.desired.is_zoned(component)
        || cluster.is_member(component, ordinal)
        || cluster.seen.nodes.is_none() && zone.is_none()
        || zone.is_some_and(|zone| cluster.desired.zones.iter().any(|listed| listed == zone));
    pod.node.is_some()
        && zone_is_listed
        && node.is_none_or(|node| node.suits(&cluster.desired.components[component].placement))
}
