//! Kubernetes events. One that cannot be written never fails a pass.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use serde_json::json;

use super::Shared;

const LONGEST_NOTE: usize = 1000;

/// Publishes an event about an object of ours. `severity` is Normal or Warning.
pub async fn publish(
    shared: &Shared,
    (kind, meta): (&str, &ObjectMeta),
    severity: &str,
    reason: &str,
    mut note: String,
) {
    note.truncate(note.floor_char_boundary(LONGEST_NOTE));
    let api_version = match kind {
        "Pod" => "v1",
        "NebulaAutoscaler" => "autoscaling.nebula-graph.io/v1alpha1",
        _ => "apps.nebula-graph.io/v1alpha1",
    };
    let event = json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": { "generateName": meta.name.as_ref().map(|name| format!("{name}-")) },
        "eventTime": MicroTime(Timestamp::now()),
        "type": severity,
        "reason": reason,
        "action": "Reconcile",
        "note": note,
        "reportingController": "nebula-graph.io/operator",
        "reportingInstance": "nebula-operator",
        "regarding": {
            "apiVersion": api_version,
            "kind": kind,
            "namespace": meta.namespace,
            "name": meta.name,
            "uid": meta.uid,
        },
    });
    let path = format!(
        "/apis/events.k8s.io/v1/namespaces/{}/events",
        meta.namespace.as_deref().unwrap_or_default()
    );
    if (shared.may_write)()
        && let Err(error) = shared.api.post(&path, &event).await
    {
        tracing::debug!("cannot write an event: {error}");
    }
}
