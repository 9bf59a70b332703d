//! What matters of a node.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{
        self as core, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Taint, Toleration,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use nebula_crds::parse_quantity;

use crate::{desired::Placement, names::label};

/// Autoscalers set these just before they drain a node.
const DRAIN_TAINTS: [&str; 3] =
    ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption"];
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

pub type Nodes = BTreeMap<String, Node>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    /// The taints that say who may run here, rather than how the node is doing.
    pub taints: Vec<Taint>,
    pub draining: bool,
    /// A person has declared that it is shut down.
    pub out_of_service: bool,
    pub allocatable: Amounts,
}

/// CPU and memory.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amounts {
    pub millicores: u64,
    pub bytes: u64,
}

impl Amounts {
    /// What is not given counts as none.
    pub fn of(resources: Option<&BTreeMap<String, Quantity>>) -> Self {
        let amount = |name: &str, divisor: u128| {
            let thousandths = parse_quantity(&resources?.get(name)?.0)?;
            u64::try_from(thousandths / divisor).ok()
        };
        Self {
            millicores: amount("cpu", 1).unwrap_or(0),
            bytes: amount("memory", 1000).unwrap_or(0),
        }
    }
}

impl Node {
    pub fn of(node: &core::Node) -> Self {
        let spec = node.spec.as_ref();
        let taints = || spec.and_then(|spec| spec.taints.as_ref()).into_iter().flatten();
        let drains = |taint: &Taint| DRAIN_TAINTS.contains(&taint.key.as_str());
        let reserves = |taint: &&Taint| {
            taint.effect != "PreferNoSchedule"
                && !taint.key.starts_with("node.kubernetes.io/")
                && !drains(taint)
        };
        Self {
            name: node.metadata.name.clone().unwrap_or_default(),
            labels: node.metadata.labels.clone().unwrap_or_default(),
            taints: taints().filter(reserves).cloned().collect(),
            draining: spec.and_then(|spec| spec.unschedulable) == Some(true)
                || taints().any(drains),
            out_of_service: taints().any(|taint| taint.key == OUT_OF_SERVICE),
            allocatable: Amounts::of(node.status.as_ref().and_then(|it| it.allocatable.as_ref())),
        }
    }

    pub fn zone(&self) -> Option<&str> {
        self.labels.get(label::ZONE).map(String::as_str)
    }

    /// Whether a pod with that placement may run here. Rules between pods are not judged.
    pub fn suits(&self, placement: &Placement) -> bool {
        placement.node_selector.iter().all(|(key, value)| self.labels.get(key) == Some(value))
            && placement.required_nodes.as_ref().is_none_or(|required| self.matches(required))
            && self
                .taints
                .iter()
                .all(|taint| placement.tolerations.iter().any(|t| tolerates(t, taint)))
    }

    pub fn matches(&self, selector: &NodeSelector) -> bool {
        selector.node_selector_terms.iter().any(|term| self.matches_term(term))
    }

    pub fn matches_term(&self, term: &NodeSelectorTerm) -> bool {
        let labels = term.match_expressions.as_deref().unwrap_or_default();
        let fields = term.match_fields.as_deref().unwrap_or_default();
        !(labels.is_empty() && fields.is_empty())
            && labels.iter().all(|rule| holds(rule, self.labels.get(&rule.key)))
            && fields.iter().all(|rule| holds(rule, Some(&self.name)))
    }
}

fn holds(rule: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = || number(value).zip(number(values.first()));
    match rule.operator.as_str() {
        "In" => value.is_some_and(|value| values.contains(value)),
        "NotIn" => value.is_none_or(|value| !values.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let covers =
        |field: &Option<String>, actual: &str| text(field).is_empty() || text(field) == actual;
    covers(&toleration.effect, &taint.effect)
        && covers(&toleration.key, &taint.key)
        && (text(&toleration.operator) == "Exists" || text(&toleration.value) == text(&taint.value))
}
