//! The events of a cluster.

use std::collections::BTreeMap;

use nebula_crds::Finding;

use crate::{
    live::{Shared, events::publish, fold::ClusterObject},
    plan::List,
};

const KIND: &str = "NebulaCluster";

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
        publish(shared, (KIND, &cluster.metadata), "Normal", kind, descriptions.to_string()).await;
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
    publish(shared, (KIND, &cluster.metadata), kind, &finding.reason, finding.message.clone())
        .await;
}
