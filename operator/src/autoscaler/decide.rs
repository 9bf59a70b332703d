//! Which HPA a NebulaAutoscaler should have, or why it has none. Pure.

use kube::ResourceExt;
use nebula_crds::NebulaAutoscalerSpec;
use serde_json::{Value, json};

use super::{
    GROUP, KIND,
    facts::{Autoscaler, Facts, Target, cluster_of, owns, target_of},
};
use crate::{desired::digest, names::annotation, render::without_nulls};

/// A cluster with more graphd than this has an invalid spec, and the operator would stop acting on it.
const MOST_REPLICAS: i32 = 1000;
const FEWEST_IN_HA_MODE: i32 = 2;

/// Why an autoscaler does not work as asked. A variant's name is the conditions' reason.
#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr, strum::VariantNames)]
pub enum Obstacle {
    #[error(
        "this namespace has no NebulaCluster `{0}`; create it, or correct spec.nebulaClusterRef.name"
    )]
    ClusterNotFound(String),
    #[error("the operator has not taken charge of the cluster yet; see the cluster's status")]
    ClusterNotManaged,
    #[error("the cluster has spec.paused set, so its count is left alone")]
    ClusterPaused,
    #[error("the cluster has spec.suspend set, so its count is left alone")]
    ClusterSuspended,
    #[error("{0} scales the same cluster, so this one does nothing; delete one of the two")]
    AnotherAutoscaler(String),
    #[error("the spec is not applied until it is corrected: {0}")]
    InvalidSpec(String),
    #[error("the HorizontalPodAutoscaler cannot be written: {0}")]
    WriteRefused(String),
    #[error(
        "a target in percent needs a request, and there is none for {0}; set it in the cluster's \
         spec.graphd.resources.requests, or in that sidecar"
    )]
    MissingRequests(String),
    #[error(
        "the count stays as it is while metrics are missing; check that metrics-server, or the \
         metric's adapter, runs: {0}"
    )]
    MissingMetrics(String),
}

impl Obstacle {
    /// Whether the count must be left alone. After a faulty edit, the earlier policy goes on instead.
    pub(super) fn removes_the_hpa(&self) -> bool {
        !matches!(self, Self::InvalidSpec(_) | Self::WriteRefused(_))
    }
}

/// The HPA to have. Its annotation `APPLIED` is a digest of its spec.
pub(super) fn wanted_hpa(facts: &Facts) -> Result<Value, Obstacle> {
    let (autoscaler, name) = (&facts.autoscaler, cluster_of(&facts.autoscaler));
    let cluster = match &facts.cluster {
        None => return Err(Obstacle::ClusterNotFound(name.into())),
        Some(Target { paused: true, .. }) => return Err(Obstacle::ClusterPaused),
        Some(Target { suspended: true, .. }) => return Err(Obstacle::ClusterSuspended),
        Some(Target { managed: false, .. }) => return Err(Obstacle::ClusterNotManaged),
        Some(cluster) => cluster,
    };
    if let Some(rival) = rival(facts) {
        return Err(Obstacle::AnotherAutoscaler(rival));
    }
    let spec: NebulaAutoscalerSpec = serde_path_to_error::deserialize(&autoscaler.data["spec"])
        .map_err(|error| Obstacle::InvalidSpec(error.to_string()))?;
    let policy = spec.graphd_policy;
    let (fewest, most) = (policy.min_replicas.unwrap_or(1), policy.max_replicas);
    if fewest < 1 || fewest > most || most > MOST_REPLICAS {
        return Err(Obstacle::InvalidSpec(format!(
            "minReplicas ({fewest}) and maxReplicas ({most}) must be in that order, and from 1 to \
             {MOST_REPLICAS}"
        )));
    }
    if facts.own_hpa().is_none() && facts.hpas.iter().any(|it| it.name_any() == facts.hpa_name()) {
        return Err(Obstacle::WriteRefused(format!(
            "the name {} is taken; remove that one, or rename this autoscaler",
            facts.hpa_name()
        )));
    }
    let floor = if cluster.ha_mode { FEWEST_IN_HA_MODE } else { 1 };
    let spec = without_nulls(json!({
        "scaleTargetRef": { "apiVersion": "apps.nebula-graph.io/v1alpha1", "kind": "NebulaCluster", "name": name },
        "minReplicas": fewest.max(floor),
        "maxReplicas": most.max(floor),
        "metrics": policy.metrics,
        "behavior": policy.behavior,
    }));
    Ok(json!({
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {
            "name": facts.hpa_name(),
            "annotations": { annotation::APPLIED: digest(spec.to_string()) },
            "ownerReferences": [{
                "apiVersion": format!("{GROUP}/v1alpha1"),
                "kind": KIND,
                "name": autoscaler.name_any(),
                "uid": autoscaler.uid(),
                "controller": true,
            }],
        },
        "spec": spec,
    }))
}

/// Kubernetes disables all the HPAs that select the same pods, so only one may exist. An HPA that
/// someone else made stays, and otherwise the oldest NebulaAutoscaler acts.
fn rival(facts: &Facts) -> Option<String> {
    let cluster = cluster_of(&facts.autoscaler);
    let foreign = facts.hpas.iter().filter(|hpa| {
        target_of(hpa) == Some(cluster) && !facts.autoscalers.iter().any(|it| owns(it, hpa))
    });
    let age = |autoscaler: &Autoscaler| (autoscaler.creation_timestamp(), autoscaler.name_any());
    let peers = facts.autoscalers.iter().filter(|it| cluster_of(it) == cluster);
    let older = peers.map(|it| age(it)).min().filter(|oldest| *oldest < age(&facts.autoscaler));
    let foreign = foreign.map(|hpa| format!("HorizontalPodAutoscaler {}", hpa.name_any())).min();
    foreign.or(older.map(|(_, name)| format!("{KIND} {name}")))
}
