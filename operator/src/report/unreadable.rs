//! The status of a cluster that no plan can be made for, because its spec or a Secret is unusable.

use jiff::Timestamp;
use nebula_crds::{
    Component::{Graphd, Metad, Storaged},
    Condition, NebulaClusterStatus,
};

use super::conditions::{condition, findings, idle};
use crate::{
    facts::{Objects, Pod},
    names::ordinal_after,
    plan::Reason,
};

/// Pod counts and `Available` follow the pods. What only metad can tell stays as last seen.
pub fn unreadable(
    reason: &Reason,
    cluster: &str,
    objects: &Objects,
    generation: i64,
    now: Timestamp,
    stored: &NebulaClusterStatus,
) -> NebulaClusterStatus {
    let findings = findings(std::slice::from_ref(reason), &[]);
    let verdict = |status| (status, findings[0].reason.clone(), findings[0].message.clone());
    let judged = |kind, verdict| condition(kind, verdict, generation, now, stored);
    let (is_available, cause, message) = available(cluster, objects, stored);
    let available = match is_available {
        Some(status) => judged("Available", (status, cause.into(), message.into())),
        None => unknown(stored, judged("Available", (false, cause.into(), message.into()))),
    };
    let conditions = vec![
        judged("Ready", verdict(false)),
        available,
        judged("Progressing", idle()),
        judged("Degraded", verdict(true)),
    ];
    let mut status = NebulaClusterStatus {
        observed_generation: generation,
        conditions,
        findings,
        ..stored.clone()
    };
    for (component, own) in [
        (Metad, &mut status.metad),
        (Storaged, &mut status.storaged.component),
        (Graphd, &mut status.graphd),
    ] {
        let pods = &objects.components[component].pods;
        let count = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
        if let Some(workload) = &mut own.workload {
            workload.replicas = count(pods.len());
            workload.ready_replicas = count(pods.values().filter(|pod| pod.is_up()).count());
            workload.available_replicas = workload.ready_replicas;
        }
    }
    status
}

/// The stored condition is kept while it says the same, so that its timestamps cause no write.
fn unknown(stored: &NebulaClusterStatus, new: Condition) -> Condition {
    match stored.condition("Available").filter(|old| old.status == "Unknown") {
        Some(old) => Condition { observed_generation: new.observed_generation, ..old.clone() },
        None => {
            let last_transition_time = new.last_update_time.clone();
            Condition { status: "Unknown".into(), last_transition_time, ..new }
        }
    }
}

/// `None` where it depends on which partitions the missing hosts hold.
fn available(
    cluster: &str,
    objects: &Objects,
    stored: &NebulaClusterStatus,
) -> (Option<bool>, &'static str, &'static str) {
    let [metad, storaged, graphd] = [Metad, Storaged, Graphd].map(|it| &objects.components[it]);
    let metads = metad.workload.as_ref().map_or(0, |workload| workload.replicas as usize);
    let holders = stored.storaged.hosts.iter().filter(|host| host.partitions > 0);
    let workload = format!("{cluster}-{Storaged}");
    let (up, down): (Vec<_>, Vec<_>) = holders
        .filter_map(|host| ordinal_after(&workload, &host.name))
        .partition(|ordinal| storaged.pod(*ordinal).is_some_and(Pod::daemon_is_up));
    if !graphd.pods.values().any(|pod| pod.is_up()) {
        (Some(false), "NoGraphd", "no graphd is ready")
    } else if metad.pods.values().filter(|pod| pod.daemon_is_up()).count() * 2 <= metads {
        (Some(false), "MetaUnreachable", "no majority of metads is ready")
    } else if down.is_empty() {
        (Some(true), "Available", "queries can be served")
    } else if up.is_empty() {
        (Some(false), "NoMajority", "no storaged with data is ready")
    } else {
        (
            None,
            "MetaUnreachable",
            "a storaged with data is not ready, and metad is not asked what it holds",
        )
    }
}
