//! A NebulaAutoscaler's status, from that of its HPA. Pure.

use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscalerStatus;
use nebula_crds::{AutoscalerCondition, NebulaAutoscalerStatus, ScalingStatus};
use serde_json::json;

use super::{Facts, Obstacle};
use crate::facts::stored_time;

const LONGEST_MESSAGE: usize = 900;

pub(super) fn status(
    facts: &Facts,
    obstacle: Option<&Obstacle>,
    stored: &NebulaAutoscalerStatus,
    now: Timestamp,
) -> NebulaAutoscalerStatus {
    let hpa = facts.own_hpa().filter(|_| !obstacle.is_some_and(Obstacle::removes_the_hpa));
    let hpa = hpa.and_then(|hpa| hpa.status.as_ref()).filter(|it| it.conditions.is_some());
    let mut conditions = conditions(facts, obstacle, hpa);
    for (kind, condition) in &mut conditions {
        let before = stored.condition(kind).filter(|before| before.status == condition.status);
        let since = before.and_then(|before| before.last_transition_time.clone());
        condition.last_transition_time = since.or(Some(stored_time(now)));
        condition.kind = (*kind).into();
    }
    let replicas = facts.cluster.as_ref().map_or(0, |cluster| cluster.replicas);
    // The HPA leaves an empty entry for a metric that it could not read.
    let metrics = hpa.iter().flat_map(|hpa| hpa.current_metrics.iter().flatten());
    let metrics = metrics.filter(|metric| !metric.type_.is_empty());
    NebulaAutoscalerStatus {
        observed_generation: facts.autoscaler.metadata.generation.unwrap_or(0),
        graphd_status: ScalingStatus {
            // A new HPA, as after a pause, does not know when the last one scaled.
            last_scale_time: hpa
                .and_then(|hpa| hpa.last_scale_time.clone())
                .or(stored.graphd_status.last_scale_time.clone()),
            current_replicas: replicas,
            // It asks for 0 until it has had metrics.
            desired_replicas: hpa
                .map(|it| it.desired_replicas)
                .filter(|it| *it > 0)
                .unwrap_or(replicas),
            current_metrics: metrics
                .filter_map(|it| serde_json::from_value(json!(it)).ok())
                .collect(),
        },
        conditions: conditions.map(|(_, condition)| condition).into(),
    }
}

fn conditions(
    facts: &Facts,
    obstacle: Option<&Obstacle>,
    hpa: Option<&HorizontalPodAutoscalerStatus>,
) -> [(&'static str, AutoscalerCondition); 4] {
    let of_hpa = |kind: &str| {
        let found = hpa?.conditions.iter().flatten().find(|it| it.type_ == kind)?;
        let (reason, message) = (found.reason.as_deref(), found.message.as_deref());
        Some(condition(&found.status, reason.unwrap_or_default(), message.unwrap_or_default()))
    };
    let otherwise = obstacle.map_or_else(
        || condition("Unknown", "Starting", "the HorizontalPodAutoscaler has not said yet"),
        blocked_by,
    );
    let active = of_hpa("ScalingActive").map(name_the_cause).unwrap_or(otherwise.clone());
    let able = of_hpa("AbleToScale").unwrap_or(otherwise.clone());
    let mut limited = of_hpa("ScalingLimited").unwrap_or(otherwise);
    if limited.reason == "TooFewReplicas" && facts.cluster.as_ref().is_some_and(|it| it.ha_mode) {
        limited.message += ", which is at least 2 in ha-mode";
    }
    let failed = [&able, &active].into_iter().filter(|it| it.status != "True");
    let failed = failed.min_by_key(|it| it.status == "Unknown");
    let failed = failed.map(|it| condition("False", &it.reason, &it.message));
    let ready = obstacle.map(blocked_by).or(failed).unwrap_or_else(|| {
        match facts.cluster.as_ref().is_some_and(|cluster| cluster.ready) {
            true => condition("True", "NebulaClusterReady", "graphd follows its load"),
            false => condition("False", "NebulaClusterNotReady", "see the cluster's status"),
        }
    });
    [("Active", active), ("AbleToScale", able), ("Limited", limited), ("Ready", ready)]
}

/// The HPA gives one reason for missing metrics and for missing requests, and no remedy for either.
fn name_the_cause(active: AutoscalerCondition) -> AutoscalerCondition {
    if !(active.reason.starts_with("FailedGet") && active.reason.ends_with("Metric")) {
        return active;
    }
    blocked_by(&match active.message.split_once("missing request for ") {
        // The pod that it names changes from one try to the next.
        Some((_, what)) => {
            Obstacle::MissingRequests(what.split(" of Pod ").next().unwrap_or(what).into())
        }
        None => Obstacle::MissingMetrics(active.message),
    })
}

fn blocked_by(obstacle: &Obstacle) -> AutoscalerCondition {
    condition("False", obstacle.into(), &obstacle.to_string())
}

fn condition(status: &str, reason: &str, message: &str) -> AutoscalerCondition {
    AutoscalerCondition {
        status: status.into(),
        reason: reason.into(),
        message: format!("{message:.LONGEST_MESSAGE$}"),
        ..AutoscalerCondition::default()
    }
}
