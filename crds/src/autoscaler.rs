//! `NebulaAutoscaler`. Its spec and status are the official operator's, so either CRD stores them whole.

use k8s_openapi::{
    api::autoscaling::v2::{HorizontalPodAutoscalerBehavior, MetricSpec, MetricStatus},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Embedded, GoDuration};

/// Which cluster's graphd is scaled, and how.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "autoscaling.nebula-graph.io",
    version = "v1alpha1",
    kind = "NebulaAutoscaler",
    shortname = "na",
    namespaced,
    status = "NebulaAutoscalerStatus",
    doc = "Scales a NebulaCluster's graphd with its load, through a HorizontalPodAutoscaler."
)]
#[serde(rename_all = "camelCase")]
pub struct NebulaAutoscalerSpec {
    /// The cluster, which must be in the same namespace.
    pub nebula_cluster_ref: ClusterReference,
    /// The limits and targets of graphd.
    pub graphd_policy: ScalingPolicy,
    /// Has no effect. Kubernetes looks at the metrics every 15 s, unless its controller manager is set otherwise.
    pub polling_period: Option<GoDuration>,
}

/// Names a NebulaCluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterReference {
    /// Its name.
    #[schemars(length(min = 1))]
    pub name: String,
}

/// The fields of the same names in a HorizontalPodAutoscaler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalingPolicy {
    /// The fewest pods. Default: 1. A cluster in `ha-mode` keeps at least 2.
    pub min_replicas: Option<i32>,
    /// The most pods, up to 1000.
    pub max_replicas: i32,
    /// The targets, as `autoscaling/v2` metrics. Default: 80% of the requested CPU.
    pub metrics: Option<Vec<Embedded<MetricSpec>>>,
    /// How fast the count may change, as in `autoscaling/v2`.
    pub behavior: Option<Embedded<HorizontalPodAutoscalerBehavior>>,
}

/// How an autoscaler stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NebulaAutoscalerStatus {
    /// The generation of the spec that this is about.
    pub observed_generation: i64,
    /// The counts and metrics of graphd.
    pub graphd_status: ScalingStatus,
    /// `Active`, `AbleToScale`, `Limited` and `Ready`.
    pub conditions: Vec<AutoscalerCondition>,
}

/// What the HorizontalPodAutoscaler last saw and did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ScalingStatus {
    /// When the count was last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_scale_time: Option<Time>,
    /// The present count.
    pub current_replicas: i32,
    /// The count that the metrics call for, within the limits.
    pub desired_replicas: i32,
    /// The last readings. A change in them alone is written at most once a minute.
    pub current_metrics: Vec<Embedded<MetricStatus>>,
}

/// One aspect of an autoscaler's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AutoscalerCondition {
    /// Which aspect it is about.
    #[serde(rename = "type")]
    pub kind: String,
    /// True, False or Unknown.
    pub status: String,
    /// The cause, in one word.
    pub reason: String,
    /// The cause, with the remedy.
    pub message: String,
    /// When `status` last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

impl NebulaAutoscalerStatus {
    /// The condition of that type.
    pub fn condition(&self, kind: &str) -> Option<&AutoscalerCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}
