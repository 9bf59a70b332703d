//! Lets a lost pod back into its zone while the operator otherwise stands still.
//!
//! In zone mode every new pod waits behind a scheduling gate. If nobody lifted it during a pause
//! or a refused spec, each pod that Kubernetes replaces would be one more that stays down.

use nebula_crds::{Component, NebulaClusterStatus};

use super::planner::Planner;
use crate::{
    facts::{Objects, PodState},
    names::pod_name,
    plan::rules::action::{Action, PodRef},
};

pub(crate) fn release(p: &mut Planner<'_>) {
    for (pod, zone) in returning_pods(&p.desired.names.cluster, &p.seen.objects, &p.seen.status) {
        p.act(Action::LiftGate { pod, zones: vec![zone] });
    }
}

/// The gated pods whose predecessors had a zone, each with that zone. It needs no spec and no
/// metad: a storaged's zone is the one that metad last reported, and a graphd's is in its zone map.
pub fn returning_pods(
    cluster: &str,
    objects: &Objects,
    status: &NebulaClusterStatus,
) -> Vec<(PodRef, String)> {
    let mut returning = Vec::new();
    for component in [Component::Storaged, Component::Graphd] {
        let objects = &objects.components[component];
        let gated =
            objects.pods.iter().filter(|(_, pod)| pod.state == PodState::Gated && !pod.terminating);
        for (&ordinal, pod) in gated {
            let name = pod_name(cluster, component, ordinal);
            let zone = match component {
                Component::Storaged => status
                    .storaged
                    .hosts
                    .iter()
                    .find(|host| host.name == name)
                    .and_then(|host| host.zone.as_ref()),
                _ => objects.zone_map.as_ref().and_then(|map| map.entries.get(&name)),
            };
            returning.extend(zone.map(|zone| (PodRef::to(component, ordinal, pod), zone.clone())));
        }
    }
    returning
}
