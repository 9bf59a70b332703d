//! Finds the members whose data is on a node that will not return.

use nebula_crds::Component::{self, Metad};

use super::cluster::Cluster;
use crate::{
    facts::{Need, Pod, PodState},
    names::is_data_template,
};

/// Whether a data volume is tied to one node that is gone or out of service. A crash loop, a bad
/// config, a node that is merely unreachable and a zone without nodes are none of those.
pub(crate) fn is_lost(cluster: &Cluster<'_>, component: Component, ordinal: u32) -> bool {
    let pod = cluster.pod(component, ordinal);
    // A new pod may yet get a node, and asking about the volumes of each would cost a request.
    let awaits_scheduler = |pod: &Pod| pod.node.is_none() && pod.state == PodState::Starting;
    if component == Metad && pod.is_some_and(awaits_scheduler) {
        return false;
    }
    let has_good_node =
        pod.and_then(|pod| cluster.node_of(pod)).is_some_and(|node| !node.out_of_service);
    let data = cluster
        .objects(component)
        .claims_of(ordinal)
        .filter(|(template, claim)| is_data_template(template) && !claim.terminating);
    let volumes: Vec<_> = data.filter_map(|(_, claim)| claim.volume.as_ref()).collect();
    let Some(nodes) = cluster.seen.nodes.as_ref().filter(|_| !has_good_node && !volumes.is_empty())
    else {
        return false;
    };
    let Some(extra) = cluster.read(Need::Volumes) else { return false };
    volumes.into_iter().filter_map(|volume| extra.volumes.get(volume)?.as_ref()).any(|reach| {
        let rules = reach
            .node_selector_terms
            .iter()
            .flat_map(|term| term.match_expressions.iter().chain(&term.match_fields).flatten());
        let names_a_node = rules.map(|rule| rule.key.to_lowercase()).any(|key| {
            key.ends_with("hostname")
                || key.ends_with("node")
                || key.ends_with("nodename")
                || key == "metadata.name"
        });
        names_a_node
            && nodes.values().filter(|node| node.matches(reach)).all(|node| node.out_of_service)
    })
}
