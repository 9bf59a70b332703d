//! What a test has asked to go wrong.

use std::collections::{HashMap, HashSet};
use std::fmt;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

#[derive(Default)]
pub(crate) struct Faults {
    pub(crate) down_nodes: HashSet<String>,
    pub(crate) removed_nodes: HashSet<String>,
    pub(crate) unpullable_images: HashSet<String>,
    pub(crate) crash_looping: HashSet<PodName>,
    /// A container dies when its pod's count passes the one it started under.
    pub(crate) kills: HashMap<PodName, u64>,
}

/// The faults that bear on one pod.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct PodFaults {
    pub(super) node_down: bool,
    pub(super) node_removed: bool,
    pub(super) unpullable: bool,
    pub(super) crash_looping: bool,
    pub(super) kills: u64,
}

impl Faults {
    pub(super) fn of(&self, pod: &Pod) -> PodFaults {
        let name = PodName::of(pod);
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
        let image = pod.spec.as_ref().and_then(|spec| spec.containers.first()?.image.as_ref());
        PodFaults {
            node_down: node.is_some_and(|node| self.down_nodes.contains(node)),
            node_removed: node.is_some_and(|node| self.removed_nodes.contains(node)),
            unpullable: image.is_some_and(|image| self.unpullable_images.contains(image)),
            crash_looping: self.crash_looping.contains(&name),
            kills: self.kills.get(&name).copied().unwrap_or_default(),
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct PodName {
    pub(super) namespace: String,
    pub(super) name: String,
}

impl PodName {
    pub(crate) fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub(super) fn of(pod: &Pod) -> Self {
        Self { namespace: pod.namespace().unwrap_or_default(), name: pod.name_any() }
    }
}

impl fmt::Display for PodName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}
