//! Says why each wanted pod is not ready.

use std::{collections::BTreeMap, time::Duration};

use nebula_crds::Component;

use super::planner::Planner;
use crate::{
    facts::{Need, Pod, PodState},
    plan::{list::List, reason::Reason},
};

/// A StatefulSet's controller creates a pod within moments, unless something refuses it.
const CREATION_TIME: Duration = Duration::from_secs(3);
/// How many grace periods a storaged may take without opening one more partition. RocksDB shows no
/// progress while it replays a log, and that can take far longer than a pod's start.
const OPENING_PERIODS: u32 = 12;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Ipv6,
    Sidecar(String),
    OpeningData,
    Image(String),
    Crash(String),
    UnknownClass(String),
    Quota,
    Rejected,
    Volume,
    EmptyZone(String),
    NoRoom,
    Starting,
}

/// The pods that share a cause, with the first one's words for it.
#[derive(Default)]
struct Group {
    ordinals: Vec<u32>,
    detail: String,
    overdue: bool,
}

/// Whether the scheduler says that a pod's volume cannot be used where the pod could run.
pub(super) fn blames_volume(message: &str) -> bool {
    message.contains("PersistentVolume's node affinity")
        || message.contains("volume node affinity conflict")
}

pub(super) fn explain(p: &mut Planner<'_>, component: Component) {
    let mut groups: BTreeMap<Cause, Group> = BTreeMap::new();
    let wanted = p.wanted(component);
    let leaving = p
        .needed_pods(component)
        .into_iter()
        .map(|(ordinal, _)| ordinal)
        .filter(|ordinal| *ordinal >= wanted);
    for ordinal in (0..wanted).chain(leaving) {
        let ((cause, detail), overdue) = match p.pod(component, ordinal) {
            Some(pod) if pod.is_up() => continue,
            // It is not ready until a leader lists it, which can take a whole roll.
            Some(pod) if p.is_extra(component, ordinal) && pod.running_since().is_some() => {
                continue;
            }
            Some(pod) => {
                let overdue = p.is_overdue(("not ready", &pod.identity.uid));
                let is_slow = overdue && component == Component::Storaged;
                match is_slow.then(|| opening_has_stalled(p, ordinal, pod)).flatten() {
                    Some(stalled) => ((Cause::OpeningData, String::new()), stalled),
                    None => (of_pod(p, component, ordinal, pod), overdue),
                }
            }
            None => {
                (of_missing(p, component, ordinal), p.is_overdue(("missing", component, ordinal)))
            }
        };
        let group = groups.entry(cause).or_insert_with(|| Group { detail, ..Group::default() });
        group.ordinals.push(ordinal);
        group.overdue |= overdue;
    }
    for (cause, group) in groups {
        let pods = p.pod_names(component, group.ordinals);
        p.report(reason(cause, pods, group.detail, group.overdue));
    }
}

/// `None` unless the storaged is opening its data: it sends heartbeats, which start before that, and
/// some of its partitions do not answer yet. Then, whether it has opened none for too long.
fn opening_has_stalled(p: &mut Planner<'_>, ordinal: u32, pod: &Pod) -> Option<bool> {
    let started = pod.running_since().filter(|_| !pod.daemon_is_up())?;
    let host = p.catalogue()?.host(ordinal).filter(|host| host.online && host.copies > 0)?;
    let opened = p.read(Need::Raft)?.raft.copies_opened(ordinal);
    let unchanged_for = p.lasted(("opening", &pod.identity.uid, started, opened));
    let limit = p.desired.spec.pending_grace_period().saturating_mul(OPENING_PERIODS);
    (opened < host.copies).then_some(unchanged_for >= limit)
}

fn of_pod(p: &mut Planner<'_>, component: Component, ordinal: u32, pod: &Pod) -> (Cause, String) {
    let message = match pod.unready_sidecar.as_ref().unwrap_or(&pod.state) {
        _ if pod.terminating => return (Cause::Starting, String::new()),
        PodState::Crashing(cause) if pod.unready_sidecar.is_some() => {
            return (Cause::Sidecar(cause.clone()), String::new());
        }
        _ if pod.ip.is_some_and(|ip| ip.is_ipv6()) => return (Cause::Ipv6, String::new()),
        PodState::ImageUnavailable(image) => return (Cause::Image(image.clone()), String::new()),
        // graphd gives up and exits when metad keeps it waiting, so the fault is not its own.
        PodState::Crashing(_) if component == Component::Graphd && waited_for_metad(p, pod) => {
            return (Cause::Starting, String::new());
        }
        PodState::Crashing(cause) => return (Cause::Crash(cause.clone()), String::new()),
        PodState::Unschedulable(message) => message,
        PodState::Gated | PodState::Starting | PodState::Running { .. } => {
            return (Cause::Starting, String::new());
        }
    };
    let has_no_node = |zone: &&String| {
        p.seen
            .nodes
            .as_ref()
            .is_some_and(|nodes| nodes.values().all(|node| node.zone() != Some(zone)))
    };
    let cause = if let Some(zone) = pod.zone.as_ref().filter(has_no_node) {
        Cause::EmptyZone(zone.clone())
    } else if blames_volume(message) {
        Cause::Volume
    } else if message.contains("unbound immediate") {
        unknown_class(p, component, ordinal).map_or(Cause::Starting, Cause::UnknownClass)
    } else {
        Cause::NoRoom
    };
    (cause, message.clone())
}

/// A bad flag ends graphd at once. Waiting for metad ends it only after several tries, and can do
/// so for a minute after metad has started, while DNS still says that metad has no address.
fn waited_for_metad(p: &Planner<'_>, graphd: &Pod) -> bool {
    let Some(catalogue) = p.catalogue() else { return true };
    let metad_started = p.pod(Component::Metad, catalogue.leader).and_then(Pod::running_since);
    graphd.last_run.zip(metad_started).is_some_and(|((began, ended), metad_started)| {
        ended.duration_since(began).as_secs() >= 10
            && began.duration_since(metad_started).as_secs() < 60
    })
}

fn unknown_class(p: &mut Planner<'_>, component: Component, ordinal: u32) -> Option<String> {
    let classes = p.read(Need::StorageClasses)?.storage_classes.as_ref()?;
    let mut unbound =
        p.objects(component).claims_of(ordinal).filter(|(_, claim)| claim.volume.is_none());
    unbound.find_map(|(_, claim)| match &claim.class {
        Some(class) => (!classes.contains_key(class)).then(|| class.clone()),
        None => Some("(default)".into()),
    })
}

fn of_missing(p: &mut Planner<'_>, component: Component, ordinal: u32) -> (Cause, String) {
    let is_due = p.objects(component).workload.as_ref().is_some_and(|live| ordinal < live.replicas);
    let is_late = is_due && p.lasted(("due", component, ordinal)) >= CREATION_TIME;
    match is_late
        .then(|| p.read(Need::CreateFailures)?.create_failures[component].clone())
        .flatten()
    {
        Some(error) if error.contains("quota") => (Cause::Quota, error),
        Some(error) => (Cause::Rejected, error),
        None => (Cause::Starting, String::new()),
    }
}

fn reason(cause: Cause, pods: List, detail: String, overdue: bool) -> Reason {
    match cause {
        Cause::Ipv6 => Reason::Ipv6Unsupported(pods),
        Cause::Sidecar(cause) => Reason::SidecarCrashing { pods, cause },
        Cause::OpeningData => Reason::OpeningData { pods, overdue },
        Cause::Image(image) => Reason::ImagePullFailed { pods, image },
        Cause::Crash(cause) => Reason::PodsCrashing { pods, cause },
        Cause::UnknownClass(class) => Reason::UnknownStorageClass { pods, class },
        Cause::Quota => Reason::QuotaExceeded { pods, error: detail },
        Cause::Rejected => Reason::PodsRejected { pods, error: detail },
        Cause::Volume => Reason::VolumeNodeUnavailable { pods, scheduler: detail, overdue },
        Cause::EmptyZone(zone) => Reason::NoNodeInZone { pods, zone, overdue },
        Cause::NoRoom => Reason::NoRoom { pods, scheduler: detail, overdue },
        Cause::Starting => Reason::PodsStarting { pods, overdue },
    }
}
