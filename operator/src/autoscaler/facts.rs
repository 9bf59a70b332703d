//! What a pass over a NebulaAutoscaler knows. All of it comes from watches.

use std::sync::Arc;

pub use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler as Hpa;
use kube::{ResourceExt, api::DynamicObject};
use nebula_crds::NebulaClusterStatus;
use serde::{Deserialize, Serialize};

use crate::names::annotation;

/// A NebulaAutoscaler as JSON, so that one bad object cannot fail a list.
pub type Autoscaler = DynamicObject;

pub struct Facts {
    pub autoscaler: Arc<Autoscaler>,
    /// `None` if the cluster does not exist.
    pub cluster: Option<Target>,
    /// The NebulaAutoscalers of the namespace, this one included.
    pub autoscalers: Vec<Arc<Autoscaler>>,
    /// The HPAs of the namespace.
    pub hpas: Vec<Arc<Hpa>>,
}

/// The little that an autoscaler needs of its cluster.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Target {
    pub replicas: i32,
    pub ha_mode: bool,
    pub paused: bool,
    pub suspended: bool,
    /// Whether this operator runs it. If not, the official autoscaler may still be at work.
    pub managed: bool,
    pub ready: bool,
}

impl Target {
    pub fn of(cluster: &DynamicObject) -> Self {
        let spec = &cluster.data["spec"];
        let status = NebulaClusterStatus::deserialize(&cluster.data["status"]).unwrap_or_default();
        let awaits_adoption = status.findings.iter().any(|finding| finding.reason == "NotAdopted");
        Self {
            replicas: i32::deserialize(&spec["graphd"]["replicas"]).unwrap_or(1),
            ha_mode: cluster.annotations().get(annotation::HA_MODE).is_some_and(|it| it == "true"),
            paused: spec["paused"] == true,
            suspended: spec["suspend"] == true,
            managed: status.operator.is_some() && !awaits_adoption,
            ready: status.is("Ready"),
        }
    }
}

/// The name of the cluster that a NebulaAutoscaler is for.
pub fn cluster_of(autoscaler: &Autoscaler) -> &str {
    autoscaler.data["spec"]["nebulaClusterRef"]["name"].as_str().unwrap_or_default()
}

/// The name of the cluster that an HPA scales, if it scales one.
pub fn target_of(hpa: &Hpa) -> Option<&str> {
    let target = &hpa.spec.as_ref()?.scale_target_ref;
    (target.kind == "NebulaCluster").then_some(&target.name)
}

pub(super) fn owns(autoscaler: &Autoscaler, hpa: &Hpa) -> bool {
    hpa.owner_references().iter().any(|owner| Some(&owner.uid) == autoscaler.metadata.uid.as_ref())
}

impl Facts {
    pub(super) fn hpa_name(&self) -> String {
        format!("{}-graphd", self.autoscaler.name_any())
    }

    pub(super) fn own_hpa(&self) -> Option<&Hpa> {
        self.hpas.iter().map(Arc::as_ref).find(|hpa| owns(&self.autoscaler, hpa))
    }
}
