//! Where a component's pods may run.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelector, Toleration};
use nebula_crds::{Component, NebulaClusterSpec, PodSettings, Spread};
use serde_json::Value;

use super::text;
use crate::names::label;

/// The scheduling fields, with the cluster's and the component's merged.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    pub node_selector: BTreeMap<String, String>,
    pub affinity: Option<Value>,
    /// The part of `affinity` that a node must match.
    pub required_nodes: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
    pub spread: Vec<Spread>,
    pub scheduler: Option<String>,
}

impl Placement {
    pub fn of(spec: &NebulaClusterSpec, component: Component) -> Self {
        let mut placement = Self::of_pods(spec, spec.pods(component));
        // The operator assigns the zones, and a spread over them could keep a host from returning to its own.
        if component != Component::Metad && !spec.zones().is_empty() {
            placement.spread.retain(|spread| spread.topology_key != label::ZONE);
        }
        placement
    }

    pub(crate) fn of_pods(spec: &NebulaClusterSpec, pods: &PodSettings) -> Self {
        fn own_or<T: Clone>(own: &Option<Vec<T>>, shared: &Option<Vec<T>>) -> Vec<T> {
            own.clone().filter(|own| !own.is_empty()).or_else(|| shared.clone()).unwrap_or_default()
        }
        let affinity =
            pods.affinity.iter().chain(&spec.affinity).find(|affinity| affinity.if_set().is_some());
        let selectors = spec.node_selector.iter().chain(&pods.node_selector).flatten();
        Self {
            node_selector: selectors.map(|(key, value)| (key.clone(), value.clone())).collect(),
            affinity: affinity.map(|affinity| affinity.json().clone()),
            required_nodes: affinity.and_then(|affinity| {
                affinity
                    .typed()
                    .ok()?
                    .node_affinity?
                    .required_during_scheduling_ignored_during_execution
            }),
            tolerations: own_or(&pods.tolerations, &spec.tolerations),
            spread: own_or(&pods.topology_spread_constraints, &spec.topology_spread_constraints),
            scheduler: scheduler(spec).map(str::to_owned),
        }
    }
}

/// Scheduling gates do the job of the official operator's scheduler, which may be uninstalled.
pub(crate) fn scheduler(spec: &NebulaClusterSpec) -> Option<&str> {
    text(&spec.scheduler_name)
        .filter(|name| !["nebula-scheduler", "default-scheduler"].contains(name))
}
