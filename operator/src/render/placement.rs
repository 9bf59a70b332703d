//! The scheduling fields of a pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::NodeSelector;
use serde_json::{Value, json};

use super::non_empty;
use crate::{desired::Placement, names::label};

/// Writes the scheduling fields into a pod's spec. `peers` selects the component's pods.
pub(super) fn write(placement: &Placement, pod: &mut Value, peers: &BTreeMap<String, String>) {
    let spread = placement.spread.iter().map(|spread| {
        json!({
            "maxSkew": 1,
            "topologyKey": spread.topology_key,
            "whenUnsatisfiable": spread.when_unsatisfiable,
            "labelSelector": { "matchLabels": peers },
        })
    });
    pod["nodeSelector"] =
        json!(Some(&placement.node_selector).filter(|selector| !selector.is_empty()));
    pod["affinity"] = json!(placement.affinity);
    pod["tolerations"] = json!(Some(&placement.tolerations).filter(|list| !list.is_empty()));
    pod["topologySpreadConstraints"] = json!(non_empty(spread.collect()));
    pod["schedulerName"] = json!(placement.scheduler);
}

/// A soft spread constraint would do nothing on nodes that have no zone label.
pub(super) fn prefer_apart(pod: &mut Value, peers: &BTreeMap<String, String>) {
    let preferred =
        &mut pod["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"];
    let mut terms = preferred.as_array().cloned().unwrap_or_default();
    terms.extend([label::HOSTNAME, label::ZONE].map(|key| {
        json!({
            "weight": 100,
            "podAffinityTerm": { "topologyKey": key, "labelSelector": { "matchLabels": peers } },
        })
    }));
    *preferred = Value::Array(terms);
}

/// A gated pod's required node affinity, narrowed to `zones`.
pub fn zone_affinity(required: Option<&NodeSelector>, zones: &[String]) -> Value {
    let in_zones = json!({ "key": label::ZONE, "operator": "In", "values": zones });
    let mut terms: Vec<_> = required
        .iter()
        .flat_map(|required| &required.node_selector_terms)
        .map(|term| json!(term))
        .collect();
    if terms.is_empty() {
        terms.push(json!({}));
    }
    for term in &mut terms {
        let mut rules = term["matchExpressions"].as_array().cloned().unwrap_or_default();
        rules.push(in_zones.clone());
        term["matchExpressions"] = Value::Array(rules);
    }
    json!({ "nodeSelectorTerms": terms })
}
