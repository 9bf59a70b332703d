//! What matters of a StorageClass.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, TopologySelectorTerm},
    storage::v1 as storage,
};

use super::annotation_of;

pub type StorageClasses = BTreeMap<String, StorageClass>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StorageClass {
    pub expands: bool,
    /// Whether a claim that names no class gets this one.
    pub is_default: bool,
    /// The nodes for which it can make a volume. `None` is all.
    pub nodes: Option<NodeSelector>,
}

impl StorageClass {
    /// With its name.
    pub fn of(class: storage::StorageClass) -> (String, Self) {
        let default = annotation_of(&class.metadata, "storageclass.kubernetes.io/is-default-class");
        let topologies = class.allowed_topologies.filter(|terms| !terms.is_empty());
        let facts = Self {
            expands: class.allow_volume_expansion == Some(true),
            is_default: default.as_deref() == Some("true"),
            nodes: topologies.map(|terms| NodeSelector {
                node_selector_terms: terms.into_iter().map(node_term).collect(),
            }),
        };
        (class.metadata.name.unwrap_or_default(), facts)
    }
}

fn node_term(term: TopologySelectorTerm) -> NodeSelectorTerm {
    let rules = term.match_label_expressions.into_iter().flatten().map(|rule| {
        NodeSelectorRequirement { key: rule.key, operator: "In".into(), values: Some(rule.values) }
    });
    NodeSelectorTerm { match_expressions: Some(rules.collect()), match_fields: None }
}
