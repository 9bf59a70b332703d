//! Takes over a cluster from the official operator, restarting nothing.
//!
//! Pods and objects are first stamped as they are. Only then do the StatefulSets get our
//! templates, which ends the adoption.

use k8s_openapi::api::core::v1::EnvVar;
use nebula_crds::parse_quantity;
use sha2::{Digest, Sha512};

use nebula_crds::Component;

use super::planner::Planner;
use crate::{
    desired::flags,
    facts::{Pod, Workload},
    kind::Kind,
    plan::{
        assess::Cluster,
        reason::Reason,
        rules::action::{Action, PodRef},
    },
    render::client_service_name,
    words::counted,
};

fn is_official(workload: &Workload) -> bool {
    workload.official_revision.is_some()
}

fn official_workloads<'a>(cluster: &Cluster<'a>) -> Vec<(Component, &'a Workload)> {
    let all =
        Component::ALL.into_iter().filter_map(|c| Some((c, cluster.objects(c).workload.as_ref()?)));
    all.filter(|(_, workload)| is_official(workload)).collect()
}

/// Whether any StatefulSet still has the official operator's template.
pub(crate) fn is_pending(cluster: &Cluster<'_>) -> bool {
    !official_workloads(cluster).is_empty()
}

/// A pod that the official operator had yet to roll stays due for its restart.
fn is_current(cluster: &Cluster<'_>, component: Component, pod: &Pod) -> bool {
    let rolling_to = cluster
        .objects(component)
        .workload
        .as_ref()
        .and_then(|live| live.official_revision.as_ref());
    pod.revision.version == cluster.desired.spec.pods(component).version()
        && template_has_the_spec(cluster, component)
        && rolling_to.is_none_or(|revision| pod.official_revision.as_ref() == Some(revision))
}

/// The official operator writes a component's template only once the one before it has rolled, and
/// the spec may have been edited since it stopped.
fn template_has_the_spec(cluster: &Cluster<'_>, component: Component) -> bool {
    let (objects, settings) = (cluster.objects(component), cluster.desired.spec.pods(component));
    let official = objects.workload.as_ref().and_then(|live| live.official_daemon.as_deref());
    let is_replaced = settings
        .sidecar_containers
        .iter()
        .flatten()
        .any(|own| own.json()["name"] == component.name());
    let Some((daemon, file_digest)) = official.filter(|_| !is_replaced) else { return true };

    let value = |variable: &EnvVar| variable.value.clone().unwrap_or_default();
    let mut environment = settings.env.iter().flatten().filter_map(|own| own.typed().ok());
    let has_environment = environment.all(|own| {
        daemon.env.iter().flatten().any(|live| live.name == own.name && value(live) == value(&own))
    });
    let (own, live) = (
        settings.resources.clone().unwrap_or_default(),
        daemon.resources.clone().unwrap_or_default(),
    );
    let has_resources = [(own.requests, live.requests), (own.limits, live.limits)].into_iter().all(
        |(own, live)| {
            let own = own
                .iter()
                .filter(|(name, _)| *name != "storage")
                .map(|(name, amount)| (name, parse_quantity(&amount.0)));
            own.eq(live.iter().flatten().map(|(name, amount)| (name, parse_quantity(&amount.0))))
        },
    );
    let has_flags =
        objects.flag_files.as_ref().and_then(|files| files.official.as_ref()).is_none_or(|file| {
            let in_file = cluster
                .desired
                .spec
                .config(component)
                .0
                .iter()
                .filter(|(flag, _)| !is_sent_at_run_time(flag));
            let mut lines = in_file.map(|(flag, value)| format!("--{flag}={}", value.trim()));
            hex::encode(&Sha512::digest(file)[..8]) == *file_digest
                && lines.all(|wanted| file.lines().any(|line| line.trim() == wanted))
        });
    daemon.image == Some(format!("{}:{}", settings.image, settings.version()))
        && has_environment
        && has_resources
        && has_flags
}

/// The official operator keeps such flags out of its file.
fn is_sent_at_run_time(flag: &str) -> bool {
    let enterprise = [
        "ng_black_box_file_lifetime_seconds",
        "prioritize_intra_zone_reading",
        "stick_to_intra_zone_on_failure",
    ];
    enterprise.contains(&flag)
        || Component::ALL
            .into_iter()
            .any(|component| flags::is_outside_restart_hash(component, flag))
}

/// The reason to hold still, with what taking over would change.
pub(crate) fn awaits_consent(cluster: &Cluster<'_>) -> Option<Reason> {
    let official = official_workloads(cluster);
    if official.is_empty() || cluster.desired.adopt {
        return None;
    }
    let mut changes =
        vec!["replace the pod templates and add disruption budgets, with no restart".to_owned()];
    for (component, workload) in official {
        let behind = cluster
            .staying_pods(component)
            .filter(|(_, pod)| !is_current(cluster, component, pod))
            .count();
        if behind > 0 {
            changes.push(format!(
                "finish the update of {}",
                counted(behind, &format!("{component} pod"))
            ));
        }
        if workload.replicas != cluster.wanted(component) {
            changes.push(format!(
                "scale {component} from {} to {}",
                workload.replicas,
                cluster.wanted(component)
            ));
        }
    }
    if let Some(megabytes) = flags::block_cache_mb(&cluster.desired.spec, Component::Storaged) {
        changes.push(format!(
            "give each storaged a block cache of at most {megabytes} MB at its next restart, \
             unless storaged.config.rocksdb_block_cache is set"
        ));
    }
    let hosts = cluster.catalogue().into_iter().flat_map(|catalogue| catalogue.ours());
    let leftovers = hosts.filter(|(_, host)| cluster.is_leaving(host)).map(|(ordinal, _)| ordinal);
    let leftovers = cluster.pod_names(Component::Storaged, leftovers);
    if !leftovers.0.is_empty() {
        changes.push(format!("drain and unregister {leftovers}"));
    }
    Some(Reason::NotAdopted(format!("Taking it over would {}", changes.join("; "))))
}

/// Returns whether stamping is under way, in which case nothing else may be done.
pub(super) fn take_over(p: &mut Planner<'_>) -> bool {
    if official_workloads(p).is_empty() {
        return false;
    }
    let mut stamps = Vec::new();
    for component in Component::ALL {
        for (ordinal, pod) in &p.objects(component).pods {
            if pod.revision.restart_hash.is_empty() && !pod.terminating {
                let current = is_current(p, component, pod);
                stamps
                    .push(Action::AdoptPod { pod: PodRef::to(component, *ordinal, pod), current });
            }
        }
    }
    let client_service = (Kind::Service, client_service_name(&p.desired.names));
    for (key, object) in &p.seen.objects.others {
        if object.applied.is_none() && p.desired.objects.contains_key(key) {
            stamps.push(Action::AdoptObject { key: key.clone(), dormant: *key == client_service });
        }
    }
    if p.desired.adopt {
        p.report(Reason::Adopting);
    }
    let is_under_way = !stamps.is_empty();
    stamps.into_iter().for_each(|stamp| p.act(stamp));
    is_under_way
}
