//! Kubernetes events. One that cannot be written never fails a pass.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use nebula_crds::Finding;
use serde_json::json;

use crate::{
    live::{Shared, fold::ClusterObject},
    plan::List,
};

const LONGEST_NOTE: usize = 1000;

/// One event for each kind of action, so that deleting 500 claims is one event too.
pub(super) async fn publish_actions(
    shared: &Shared,
    cluster: &ClusterObject,
    done: &[(&'static str, String)],
) {
    let mut kinds: BTreeMap<_, List> = BTreeMap::new();
    for (kind, description) in done {
        kinds.entry(*kind).or_default().0.push(description.clone());
    }
    for (kind, descriptions) in kinds {
        publish(shared, cluster, "Normal", kind, descriptions.to_string()).await;
    }
}

/// Publishes only findings that may need attention. Ordinary progress shows in the conditions.
pub(super) async fn publish_finding(shared: &Shared, cluster: &ClusterObject, finding: &Finding) {
    let kind = match (finding.severity.as_str(), finding.reason.as_str()) {
        ("Degraded", _)
        | (_, "NoRoom" | "RestartInterrupts" | "FlagDrift" | "Unsupported" | "ShardOverlap")
        | (_, "TemporaryData" | "UnknownFlags" | "VersionChanging" | "VolumeTooSmall") => "Warning",
        (_, "Paused" | "Suspended" | "NotAdopted" | "SizeUnknown") => "Normal",
        _ => return,
    };
    publish(shared, cluster, kind, &finding.reason, finding.message.clone()).await;
}

async fn publish(
    shared: &Shared,
    cluster: &ClusterObject,
    kind: &str,
    reason: &str,
    mut note: String,
) {
    let meta = &cluster.metadata;
    note.truncate(note.floor_char_boundary(LONGEST_NOTE));
    let event = json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": { "generateName": meta.name.as_ref().map(|name| format!("{name}-")) },
        "eventTime": MicroTime(Timestamp::now()),
        "type": kind,
        "reason": reason,
        "action": "Reconcile",
        "note": note,
        "reportingController": "nebula-graph.io/operator",
        "reportingInstance": "nebula-operator",
        "regarding": {
            "apiVersion": "apps.nebula-graph.io/v1alpha1",
            "kind": "NebulaCluster",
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
