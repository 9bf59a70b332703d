//! The nodes that load may choose between. Pure.
//!
//! The scheduler adds up its scores, and gives the best node by node affinity full marks however
//! small the weights are. So a preference for idle nodes could outvote the user's own preferences,
//! and the spreading of replicas. To prevent that, only nodes that are best by both are candidates.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    NodeSelector, Pod, PodAffinityTerm, PodSpec, PreferredSchedulingTerm,
};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use crate::{
    desired::Placement,
    facts::{Node, Nodes},
    names::label,
};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoCandidate {
    #[error("no node suits the pod")]
    NoneSuits,
    #[error("the pod's affinity to other pods comes first")]
    AffinityToOthers,
    #[error("the pod's node affinity and its spread favour different nodes, and both come first")]
    RulesDisagree,
}

/// `volumes` says where the pod's volumes can be used. `peers` has the node of each other pod of its
/// component and cluster.
pub fn candidates<'a>(
    pod: &Pod,
    volumes: &[NodeSelector],
    peers: &[&Node],
    nodes: &'a Nodes,
) -> Result<Vec<&'a Node>, NoCandidate> {
    let spec = pod.spec.as_ref().ok_or(NoCandidate::NoneSuits)?;
    let keys = spread_keys(pod, spec)?;
    let affinity =
        spec.affinity.as_ref().and_then(|it| it.node_affinity.clone()).unwrap_or_default();
    let placement = Placement {
        node_selector: spec.node_selector.clone().unwrap_or_default(),
        required_nodes: affinity.required_during_scheduling_ignored_during_execution,
        tolerations: spec.tolerations.clone().unwrap_or_default(),
        ..Placement::default()
    };
    let suits = |node: &&Node| {
        !node.draining && node.suits(&placement) && volumes.iter().all(|it| node.matches(it))
    };
    let mut found: Vec<_> = nodes.values().filter(suits).collect();

    let preferred = affinity.preferred_during_scheduling_ignored_during_execution;
    let score = |node: &Node| -> i32 {
        let holds = |term: &&PreferredSchedulingTerm| node.matches_term(&term.preference);
        preferred.iter().flatten().filter(holds).map(|term| term.weight).sum()
    };
    let best = found.iter().map(|node| score(node)).max().ok_or(NoCandidate::NoneSuits)?;
    keys.into_iter().for_each(|key| keep_emptiest_domains(&mut found, key, peers));
    found.retain(|node| score(node) == best);
    if found.is_empty() { Err(NoCandidate::RulesDisagree) } else { Ok(found) }
}

/// The node labels to spread over, the most important first: those that the pod must spread over,
/// then nodes, then those that it should. Nodes and zones count even if the pod does not name them.
fn spread_keys<'a>(pod: &Pod, spec: &'a PodSpec) -> Result<Vec<&'a str>, NoCandidate> {
    let (mut hard, mut soft) = (Vec::new(), Vec::new());
    for spread in spec.topology_spread_constraints.iter().flatten() {
        let keys = if spread.when_unsatisfiable == "DoNotSchedule" { &mut hard } else { &mut soft };
        keys.push(spread.topology_key.as_str());
    }
    // Other pods than the operator's own are not watched, so a preference about them cannot be
    // judged. A requirement needs no judging, since the scheduler enforces it whatever is preferred.
    let affinity = spec.affinity.as_ref();
    let together = affinity.and_then(|it| it.pod_affinity.as_ref());
    if together.is_some_and(|it| {
        it.preferred_during_scheduling_ignored_during_execution.iter().flatten().next().is_some()
    }) {
        return Err(NoCandidate::AffinityToOthers);
    }
    if let Some(apart) = affinity.and_then(|it| it.pod_anti_affinity.as_ref()) {
        let required = apart.required_during_scheduling_ignored_during_execution.iter().flatten();
        hard.extend(required.filter(|it| selects_peers(it, pod)).map(|it| &*it.topology_key));
        for term in apart.preferred_during_scheduling_ignored_during_execution.iter().flatten() {
            if !selects_peers(&term.pod_affinity_term, pod) {
                return Err(NoCandidate::AffinityToOthers);
            }
            soft.push(&term.pod_affinity_term.topology_key);
        }
    }
    Ok([hard, vec![label::HOSTNAME], soft, vec![label::ZONE]].concat())
}

/// Whether a term selects the pods of this one's component and cluster, and no others.
fn selects_peers(term: &PodAffinityTerm, pod: &Pod) -> bool {
    let selector = term.label_selector.clone().and_then(|it| Selector::try_from(it).ok());
    let is_local = term.namespace_selector.is_none()
        && term.namespaces.iter().flatten().all(|it| pod.metadata.namespace.as_ref() == Some(it));
    selector.filter(|it| is_local && it.matches(pod.labels())).is_some_and(|selector| {
        [label::CLUSTER, label::COMPONENT].into_iter().all(|key| {
            let mut stranger = pod.labels().clone();
            stranger.insert(key.into(), String::new());
            !selector.matches(&stranger)
        })
    })
}

/// Keeps the nodes whose value of that label the fewest peers have. Those without the label go last.
fn keep_emptiest_domains(nodes: &mut Vec<&Node>, key: &str, peers: &[&Node]) {
    let mut counts: BTreeMap<&String, usize> = BTreeMap::new();
    for domain in peers.iter().filter_map(|node| node.labels.get(key)) {
        *counts.entry(domain).or_default() += 1;
    }
    let crowding = |node: &Node| {
        node.labels.get(key).map_or(usize::MAX, |domain| counts.get(domain).copied().unwrap_or(0))
    };
    let least = nodes.iter().map(|node| crowding(node)).min();
    nodes.retain(|node| Some(crowding(node)) == least);
}
