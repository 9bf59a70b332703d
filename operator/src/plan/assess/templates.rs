//! Whether a StatefulSet has the spec's pod template, and whether that template has proved to work.

use nebula_crds::Component;

use super::cluster::Cluster;
use crate::facts::{Pod, Workload};

pub(crate) fn is_desired(cluster: &Cluster<'_>, component: Component, live: &Workload) -> bool {
    live.template_hash == cluster.desired.components[component].template_hash
        && lists_wanted_metads(cluster, component, live)
        && live.revision.workload_restart == live.restart_timestamp
        && live.owner.as_ref() == Some(&cluster.desired.uid)
}

pub(crate) fn lists_wanted_metads(
    cluster: &Cluster<'_>,
    component: Component,
    live: &Workload,
) -> bool {
    live.revision.metads.is_none_or(|had| had == cluster.desired.components[component].metads)
}

/// The pods that are trying the new template, if none is ready on it while older ones are.
pub(crate) fn on_trial<'a>(cluster: &Cluster<'a>, component: Component) -> Vec<(u32, &'a Pod)> {
    let wanted = &cluster.desired.components[component];
    let (new, old): (Vec<_>, Vec<_>) = cluster
        .needed_pods(component)
        .into_iter()
        .filter(|(ordinal, pod)| !pod.terminating && !cluster.is_extra(component, *ordinal))
        .partition(|(_, pod)| pod.revision.restart_hash == wanted.restart_hash);
    if new.iter().any(|(_, pod)| pod.ready) || !old.iter().any(|(_, pod)| pod.ready) {
        return Vec::new();
    }
    // A new pod that merely finds no room says nothing about the template. Nor does a Pending one
    // whose placement has been corrected since: it must be replaced, which takes the new template.
    new.into_iter()
        .filter(|(ordinal, pod)| {
            let is_needed =
                component == Component::Graphd || cluster.is_member(component, *ordinal);
            pod.node.is_some()
                || (is_needed && pod.revision.placement_hash == wanted.placement_hash)
        })
        .collect()
}

/// Whether no pod has had a node and no claim a volume, so that nothing can be lost.
pub(crate) fn never_ran(cluster: &Cluster<'_>, component: Component) -> bool {
    let objects = cluster.objects(component);
    let mut claims = objects.claims.values().flat_map(|claims| claims.values());
    objects.pods.values().all(|pod| pod.node.is_none())
        && !objects.claims.is_empty()
        && claims.all(|claim| claim.volume.is_none())
}
