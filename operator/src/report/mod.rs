//! Turns a plan's reasons and actions into status and words. Pure.

mod conditions;
mod describe;
mod unreadable;
mod workloads;

pub use describe::{describe, is_noteworthy};
use nebula_crds::{Component, NebulaClusterStatus, OperatorStatus, StoragedStatus};
pub use unreadable::unreadable;

use crate::{
    desired::{Desired, UserIds},
    facts::Observed,
    plan::{Plan, Reason},
};

/// The status after `plan`. No value in it changes with time alone, so a settled cluster costs no
/// write.
pub fn status(
    desired: &Desired,
    seen: &Observed,
    plan: &Plan,
    stored: &NebulaClusterStatus,
) -> NebulaClusterStatus {
    let component = |component| {
        workloads::component(desired, seen, plan, component, stored.component(component))
    };
    let (hosts, leaders_counted_at) = workloads::hosts(seen, &stored.storaged);
    let findings = conditions::findings(&plan.reasons, &plan.stalled);
    let catalogue = seen.meta.as_ref().ok();
    NebulaClusterStatus {
        observed_generation: seen.lifecycle.generation,
        version: catalogue
            .map(|catalogue| catalogue.version.clone())
            .or_else(|| stored.version.clone()),
        conditions: conditions::all(seen, plan, &findings, stored),
        findings,
        metad: component(Component::Metad),
        storaged: StoragedStatus {
            component: component(Component::Storaged),
            hosts_added: hosts.iter().any(|host| host.state != "UNREGISTERED"),
            hosts,
            spaces: catalogue.map_or_else(|| stored.storaged.spaces.clone(), workloads::spaces),
            leaders_counted_at,
            movement: plan.movement,
        },
        graphd: component(Component::Graphd),
        meta_leader: catalogue
            .map(|catalogue| desired.names.pod(Component::Metad, catalogue.leader))
            .or_else(|| stored.meta_leader.clone()),
        operator: Some(OperatorStatus {
            cluster_domain: desired.settings.cluster_domain.clone(),
            namespace: desired.settings.operator_namespace.clone(),
            certificates: desired.certificates.clone(),
            pod_user_ids: (desired.settings.user_ids != UserIds::Fixed)
                .then(|| desired.settings.user_ids.to_string()),
        }),
        shards: stored.shards.clone(),
        ledger: plan.ledger.clone(),
    }
}

/// Sets the list of shards together with its finding. The shard that writes the rest of status may
/// be gone.
pub fn with_shards(stored: &NebulaClusterStatus, shards: &[String]) -> NebulaClusterStatus {
    let mut status = NebulaClusterStatus { shards: shards.to_vec(), ..stored.clone() };
    status.findings.retain(|finding| finding.reason != "ShardOverlap");
    status.findings.extend(conditions::findings(Reason::of_shards(shards).as_slice(), &[]));
    status
}

/// Whether only the progress of work under way differs, on which nobody's next step depends.
pub fn differs_in_progress_only(one: &NebulaClusterStatus, other: &NebulaClusterStatus) -> bool {
    fn without_progress(status: &NebulaClusterStatus) -> impl PartialEq {
        let conditions = status.conditions.iter().map(|condition| &condition.status);
        let lasting = status.findings.iter().filter(|finding| finding.severity != "Progressing");
        let versions = Component::ALL.map(|component| &status.component(component).version);
        (
            (status.observed_generation, &status.ledger, versions),
            (Vec::from_iter(conditions), Vec::from_iter(lasting)),
        )
    }
    one.is("Progressing") && without_progress(one) == without_progress(other)
}
