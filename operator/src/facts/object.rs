//! What matters of the objects that hold no data.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::{core::v1::ConfigMap, policy::v1::PodDisruptionBudget},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use kube::core::{Selector, SelectorExt};

use super::{SmallMap, annotation_of, list_in_annotation, owner};
use crate::{
    desired::{Layout, RunAs, digest},
    names::annotation,
};

/// An object that is compared by digest and written whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object {
    pub uid: String,
    pub owner: Option<String>,
    pub terminating: bool,
    /// `None` if this operator has never written it.
    pub applied: Option<String>,
    pub annotation_keys: BTreeSet<String>,
    pub dormant: Option<String>,
}

impl Object {
    pub fn of(meta: &ObjectMeta) -> Self {
        Self {
            uid: meta.uid.clone().unwrap_or_default(),
            owner: owner(meta),
            terminating: meta.deletion_timestamp.is_some(),
            applied: annotation_of(meta, annotation::APPLIED),
            annotation_keys: list_in_annotation(meta, annotation::ANNOTATION_KEYS),
            dormant: annotation_of(meta, annotation::DORMANT),
        }
    }
}

/// A component's ConfigMap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FlagFiles {
    pub uid: String,
    pub owner: Option<String>,
    /// The digest of each file, by key.
    pub files: SmallMap<String>,
    pub runtime_flags: BTreeSet<String>,
    pub run_as: RunAs,
    pub layout: Option<Layout>,
    /// The flag file, while it is the only one, as under the official operator.
    pub official: Option<String>,
}

impl FlagFiles {
    pub fn of(map: &ConfigMap) -> Self {
        Self {
            uid: map.metadata.uid.clone().unwrap_or_default(),
            owner: owner(&map.metadata),
            files: map
                .data
                .iter()
                .flatten()
                .map(|(key, file)| (key.clone(), digest(file)))
                .collect(),
            official: map
                .data
                .as_ref()
                .filter(|data| data.len() == 1)
                .and_then(|data| data.values().next().cloned()),
            runtime_flags: list_in_annotation(&map.metadata, annotation::RUNTIME_FLAGS),
            layout: annotation_of(&map.metadata, annotation::LAYOUT)
                .and_then(|json| serde_json::from_str(&json).ok()),
            run_as: annotation_of(&map.metadata, annotation::RUN_AS)
                .and_then(|name| name.parse().ok())
                .unwrap_or_default(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ZoneMap {
    pub uid: String,
    pub owner: Option<String>,
    /// Zones by pod name.
    pub entries: BTreeMap<String, String>,
}

impl ZoneMap {
    pub fn of(map: &ConfigMap) -> Self {
        Self {
            uid: map.metadata.uid.clone().unwrap_or_default(),
            owner: owner(&map.metadata),
            entries: map.data.clone().unwrap_or_default(),
        }
    }
}

/// Someone else's disruption budget.
#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    pub name: String,
    pub selector: Option<LabelSelector>,
}

impl Budget {
    pub fn of(budget: &PodDisruptionBudget) -> Self {
        Self {
            name: budget.metadata.name.clone().unwrap_or_default(),
            selector: budget.spec.as_ref().and_then(|spec| spec.selector.clone()),
        }
    }

    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        let selector = self.selector.clone().and_then(|selector| Selector::try_from(selector).ok());
        selector.is_some_and(|selector| selector.matches(labels))
    }
}
