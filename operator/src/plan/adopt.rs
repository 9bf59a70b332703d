//! Takes over a cluster from the official operator, restarting nothing.
//!
//! Pods and objects are first stamped as they are. Only then do the StatefulSets get our
//! templates, which ends the adoption.

use nebula_crds::Component;

use super::{Action, Planner, PodRef, Reason};
use crate::{
    facts::{Kind, Pod, Workload},
    render::client_service_name,
};

fn is_official(workload: &Workload) -> bool {
    workload.official_revision.is_some()
}

fn official_workloads<'a>(p: &Planner<'a>) -> Vec<(Component, &'a Workload)> {
    let all = Component::ALL.into_iter().filter_map(|c| Some((c, p.objects(c).workload.as_ref()?)));
    all.filter(|(_, workload)| is_official(workload)).collect()
}

/// A pod that the official operator had yet to roll stays due for its restart.
fn is_current(p: &Planner<'_>, component: Component, pod: &Pod) -> bool {
    let rolling_to =
        p.objects(component).workload.as_ref().and_then(|live| live.official_revision.as_ref());
    pod.revision.version == p.desired.spec.pods(component).version()
        && rolling_to.is_none_or(|revision| pod.official_revision.as_ref() == Some(revision))
}

/// Returns whether stamping is under way, in which case nothing else may be done.
pub(super) fn take_over(p: &mut Planner<'_>) -> bool {
    if official_workloads(p).is_empty() {
        return false;
    }
    for component in Component::ALL {
        for (ordinal, pod) in &p.objects(component).pods {
            if pod.revision.restart_hash.is_empty() && !pod.terminating {
                let current = is_current(p, component, pod);
                p.act(Action::AdoptPod { pod: PodRef::to(component, *ordinal, pod), current });
            }
        }
    }
    let client_service = (Kind::Service, client_service_name(&p.desired.names));
    for (key, object) in &p.seen.objects.others {
        if object.applied.is_none() && p.desired.objects.contains_key(key) {
            p.act(Action::AdoptObject { key: key.clone(), dormant: *key == client_service });
        }
    }
    if p.desired.adopt {
        p.say(Reason::Adopting);
    }
    !p.plan.steps.is_empty()
}

/// The reason to hold still, with what taking over would change.
pub(super) fn awaits_consent(p: &Planner<'_>) -> Option<Reason> {
    let official = official_workloads(p);
    if official.is_empty() || p.desired.adopt {
        return None;
    }
    let mut changes =
        vec!["replace the pod templates and add disruption budgets, with no restart".to_owned()];
    for (component, workload) in official {
        let behind =
            p.staying_pods(component).filter(|(_, pod)| !is_current(p, component, pod)).count();
        if behind > 0 {
            changes.push(format!("finish the update of {behind} {component} pods"));
        }
        if workload.replicas != p.wanted(component) {
            changes.push(format!(
                "scale {component} from {} to {}",
                workload.replicas,
                p.wanted(component)
            ));
        }
    }
    let hosts = p.catalogue().into_iter().flat_map(|catalogue| catalogue.ours());
    let leftovers = hosts.filter(|(_, host)| p.is_leaving(host)).map(|(ordinal, _)| ordinal);
    let leftovers = p.pod_names(Component::Storaged, leftovers);
    if !leftovers.0.is_empty() {
        changes.push(format!("drain and unregister {leftovers}"));
    }
    Some(Reason::NotAdopted(format!("Taking it over would {}", changes.join("; "))))
}
