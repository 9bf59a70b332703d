//! Disruption budgets.

use nebula_crds::Component;
use serde_json::{Value, json};

use super::Rendered;
use crate::{
    desired::Desired,
    kind::{Kind, ObjectKey},
    names::{Names, annotation, label},
};

/// One of a component's budgets. No pod is in both, for Kubernetes would then never evict it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DisruptionBudget {
    /// Keeps that many graphd, or that many metad or storaged that are labelled as caught up. One
    /// that followed readiness alone would allow the next eviction while a replacement is empty.
    Members { min_available: u32 },
    /// Keeps every Ready metad or storaged that lacks the label. It may have caught up a moment
    /// ago, and a majority may rest on it.
    Unverified,
}

impl DisruptionBudget {
    /// The budgets of a healthy component with that many pods.
    pub fn when_healthy(component: Component, replicas: u32) -> impl Iterator<Item = Self> {
        let members = Self::Members { min_available: replicas.saturating_sub(1) };
        (component != Component::Graphd).then_some(Self::Unverified).into_iter().chain([members])
    }

    pub fn key(self, names: &Names, component: Component) -> ObjectKey {
        let name = match self {
            Self::Members { .. } => names.workload(component),
            Self::Unverified => names.unverified_budget(component),
        };
        (Kind::PodDisruptionBudget, name)
    }

    /// What a current budget has in its `applied-hash` annotation. Raise the version when `render`
    /// changes, so that existing ones are written again.
    pub fn stamp(self) -> String {
        match self {
            Self::Members { min_available } => format!("v2-{min_available}"),
            Self::Unverified => "v2".into(),
        }
    }

    /// A labelled pod that is not Ready may have a working daemon beside a failing sidecar, so it
    /// is kept too. A pod whose daemon fails loses the label, and can then always be evicted.
    pub fn render(self, desired: &Desired, component: Component) -> Value {
        let (min_available, labelled, unready_pods) = match (self, component) {
            (Self::Members { min_available }, Component::Graphd) => {
                (json!(min_available), None, "AlwaysAllow")
            }
            (Self::Members { min_available }, _) => {
                (json!(min_available), Some("Exists"), "IfHealthyBudget")
            }
            (Self::Unverified, _) => (json!("100%"), Some("DoesNotExist"), "AlwaysAllow"),
        };
        let by_label = labelled.map(|test| json!([{ "key": label::CAUGHT_UP, "operator": test }]));
        let body = json!({ "spec": {
            "minAvailable": min_available,
            "unhealthyPodEvictionPolicy": unready_pods,
            "selector": {
                "matchLabels": desired.names.labels(component.name()),
                "matchExpressions": by_label,
            },
        }});
        let (kind, name) = self.key(&desired.names, component);
        let mut budget = Rendered::new(desired, kind, name, component.name(), body).json;
        budget["metadata"]["annotations"][annotation::APPLIED] = json!(self.stamp());
        budget
    }
}
