//! What matters of a database pod.

use std::{collections::BTreeMap, net::IpAddr, path::Path};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{self as core, Container, ContainerStatus, PodSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use nebula_crds::Component;

use super::{Identity, annotation_of, applied_labels, created, owner};
use crate::{
    desired::count_addresses,
    names::{HOME, METADS_FLAG, ZONE_GATE, annotation, label},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub identity: Identity,
    pub created: Timestamp,
    pub terminating: bool,
    /// Whether it has no StatefulSet, which was deleted without its pods.
    pub orphaned: bool,
    pub state: PodState,
    /// Whether Kubernetes calls the whole pod Ready.
    pub ready: bool,
    /// Set if the daemon is ready, and only another container keeps the pod from being so.
    pub unready_sidecar: Option<PodState>,
    /// Whether the daemon keeps data outside any lasting volume, so that it goes with the pod.
    pub temporary_data: bool,
    /// Whether the daemon has ever run in this pod.
    pub has_run: bool,
    /// When the daemon's last finished run began, and when it ended.
    pub last_run: Option<(Timestamp, Timestamp)>,
    pub node: Option<String>,
    pub ip: Option<IpAddr>,
    pub http_port: Option<u16>,
    /// The one zone that it was let into.
    pub zone: Option<String>,
    pub revision: Revision,
    /// The StatefulSet revision of a pod that the official operator made.
    pub official_revision: Option<String>,
    /// The start time, in seconds, of the container that was seen caught up.
    pub caught_up: Option<i64>,
    pub labels: BTreeMap<String, String>,
    pub restart_requested: bool,
    pub rebuild_requested: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum PodState {
    /// It waits for the operator to give it a zone.
    Gated,
    /// The scheduler found no node, for this reason.
    Unschedulable(String),
    /// It is being scheduled or set up.
    #[default]
    Starting,
    ImageUnavailable(String),
    Crashing(String),
    Running {
        since: Timestamp,
    },
}

/// What a pod, or a template, was made from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revision {
    /// Empty if the official operator made it and it is not adopted yet.
    pub restart_hash: String,
    pub placement_hash: String,
    /// `None` if an earlier operator made it, and the value is not recorded yet.
    pub startup_flags: Option<String>,
    pub version: String,
    /// How many metads the daemon is told of.
    pub metads: Option<u32>,
    pub cluster_restart: Option<String>,
    pub workload_restart: Option<String>,
}

impl Revision {
    pub(super) fn of(meta: &ObjectMeta, daemon: Option<&Container>) -> Self {
        let image = daemon.and_then(|daemon| daemon.image.as_deref()).unwrap_or_default();
        let tagged = image.split('@').next().and_then(|image| image.rsplit('/').next());
        Self {
            restart_hash: annotation_of(meta, annotation::RESTART_HASH).unwrap_or_default(),
            placement_hash: annotation_of(meta, annotation::PLACEMENT_HASH).unwrap_or_default(),
            startup_flags: annotation_of(meta, annotation::STARTUP_FLAGS),
            version: tagged
                .and_then(|image| image.split_once(':'))
                .unwrap_or_default()
                .1
                .to_owned(),
            metads: flag(daemon, METADS_FLAG).as_deref().map(count_addresses),
            cluster_restart: annotation_of(meta, annotation::CLUSTER_RESTART),
            workload_restart: annotation_of(meta, annotation::RESTART_TIMESTAMP),
        }
    }
}

impl Pod {
    pub fn of(pod: &core::Pod, component: Component) -> Self {
        let (meta, spec, status) = (&pod.metadata, pod.spec.as_ref(), pod.status.as_ref());
        let daemon = daemon(spec, component);
        let label = |key| meta.labels.as_ref()?.get(key);
        let requested = |key| annotation_of(meta, key).as_deref() == Some("true");
        let container = daemon_status(pod, component);
        Self {
            identity: Identity::of(meta),
            created: created(meta),
            terminating: meta.deletion_timestamp.is_some(),
            orphaned: owner(meta).is_none(),
            state: state(pod, container),
            ready: condition(pod, "Ready").is_some_and(|ready| ready.status == "True"),
            unready_sidecar: container.filter(|it| it.ready).and_then(|_| unready_sidecar(pod)),
            temporary_data: spec.zip(daemon).is_some_and(|(pod, it)| has_temporary_data(pod, it)),
            last_run: container
                .and_then(last_exit)
                .and_then(|end| Some((end.started_at.as_ref()?.0, end.finished_at.as_ref()?.0))),
            has_run: container.is_some_and(|container| {
                let mut states = container.state.iter().chain(&container.last_state);
                states.any(|state| state.running.is_some() || state.terminated.is_some())
            }),
            node: spec.and_then(|spec| spec.node_name.clone()),
            ip: status.and_then(|status| status.pod_ip.as_ref()?.parse().ok()),
            http_port: port(daemon, "http"),
            zone: annotation_of(meta, annotation::ZONE),
            revision: Revision::of(meta, daemon),
            official_revision: annotation_of(meta, annotation::OFFICIAL_CONFIG_HASH)
                .map(|_| label("controller-revision-hash").cloned().unwrap_or_default()),
            caught_up: label(label::CAUGHT_UP).map(|since| since.parse().unwrap_or_default()),
            labels: applied_labels(meta),
            restart_requested: requested(annotation::RESTART),
            rebuild_requested: requested(annotation::REBUILD),
        }
    }

    /// When the daemon started, if it runs and is not being stopped.
    pub fn running_since(&self) -> Option<Timestamp> {
        match self.state {
            PodState::Running { since } if !self.terminating => Some(since),
            _ => None,
        }
    }

    /// Whether the pod is Ready, and is not being stopped. Only then does a Service lead to it.
    pub fn is_up(&self) -> bool {
        self.ready && self.running_since().is_some()
    }

    /// Whether the budget of a metad or storaged counts it as available.
    pub fn counts_for_budget(&self) -> bool {
        self.ready && self.caught_up.is_some()
    }

    /// Whether it is being deleted, and its daemon still serves during the pause before it stops.
    pub fn is_pausing_to_stop(&self) -> bool {
        self.terminating && self.ready && matches!(self.state, PodState::Running { .. })
    }

    /// Whether the daemon is ready, and is not being stopped. Daemons reach each other whatever
    /// their sidecars do, so this is what counts for a majority.
    pub fn daemon_is_up(&self) -> bool {
        (self.ready || self.unready_sidecar.is_some()) && self.running_since().is_some()
    }
}

pub(crate) fn daemon(spec: Option<&PodSpec>, component: Component) -> Option<&Container> {
    spec?.containers.iter().find(|container| container.name == component.name())
}

pub(super) fn port(container: Option<&Container>, name: &str) -> Option<u16> {
    let port = container?.ports.as_ref()?.iter().find(|port| port.name.as_deref() == Some(name))?;
    port.container_port.try_into().ok()
}

/// Our flags are one to an argument. The official operator puts them all in one shell string.
pub(crate) fn flag(daemon: Option<&Container>, prefix: &str) -> Option<String> {
    let daemon = daemon?;
    let script = daemon
        .command
        .iter()
        .chain(&daemon.args)
        .flatten()
        .flat_map(|part| part.split_whitespace());
    let mut words = daemon.args.iter().flatten().map(String::as_str).chain(script);
    words.find_map(|word| word.strip_prefix(prefix)).map(str::to_owned)
}

/// Whether any folder of `--data_path` is in the container's own file system, or on a volume that
/// is deleted with the pod.
fn has_temporary_data(pod: &PodSpec, daemon: &Container) -> bool {
    let is_temporary = |folder: &str| {
        let folder = Path::new(HOME).join(folder);
        let mounts = daemon.volume_mounts.iter().flatten();
        let innermost = mounts
            .filter(|mount| folder.starts_with(&mount.mount_path))
            .max_by_key(|mount| mount.mount_path.len());
        innermost.is_none_or(|mount| {
            let mut volumes = pod.volumes.iter().flatten().filter(|it| it.name == mount.name);
            volumes.any(|volume| volume.empty_dir.is_some() || volume.ephemeral.is_some())
        })
    };
    flag(Some(daemon), "--data_path=").is_some_and(|folders| folders.split(',').any(is_temporary))
}

/// The state of a container that is not ready, a failing one if there is any. An init container
/// that has finished counts as ready, so one that is not is a sidecar.
fn unready_sidecar(pod: &core::Pod) -> Option<PodState> {
    let status = pod.status.as_ref()?;
    let all = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    let states = all.filter(|container| !container.ready).map(|container| {
        let has_exited = container.state.as_ref().is_some_and(|state| state.terminated.is_some());
        if has_exited { crash(container) } else { trouble(container).unwrap_or_default() }
    });
    states.max_by_key(|state| *state != PodState::Starting)
}

pub(super) fn is_gated(spec: Option<&PodSpec>) -> bool {
    spec.and_then(|spec| spec.scheduling_gates.as_ref())
        .is_some_and(|gates| gates.iter().any(|gate| gate.name == ZONE_GATE))
}

fn daemon_status(pod: &core::Pod, component: Component) -> Option<&ContainerStatus> {
    let containers = pod.status.as_ref()?.container_statuses.as_ref()?;
    containers.iter().find(|container| container.name == component.name())
}

fn condition<'a>(pod: &'a core::Pod, kind: &str) -> Option<&'a core::PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
}

fn state(pod: &core::Pod, daemon: Option<&ContainerStatus>) -> PodState {
    if is_gated(pod.spec.as_ref()) {
        return PodState::Gated;
    }
    if pod.spec.as_ref().is_none_or(|spec| spec.node_name.is_none()) {
        let refusal =
            condition(pod, "PodScheduled").filter(|c| c.reason.as_deref() == Some("Unschedulable"));
        return refusal.map_or(PodState::Starting, |refusal| {
            let message = refusal.message.as_deref().unwrap_or_default();
            let cause = message.split(" preemption:").next().unwrap_or_default();
            PodState::Unschedulable(cause.trim_end_matches([',', '.', ' ']).to_owned())
        });
    }
    if let Some(running) = daemon.and_then(|daemon| daemon.state.as_ref()?.running.as_ref()) {
        let since = running.started_at.as_ref().map_or(created(&pod.metadata), |time| time.0);
        return PodState::Running { since };
    }
    let init = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
    let exited = daemon
        .filter(|daemon| daemon.state.as_ref().is_some_and(|state| state.terminated.is_some()));
    exited.map(crash).or_else(|| init.chain(daemon).find_map(trouble)).unwrap_or_default()
}

fn trouble(container: &ContainerStatus) -> Option<PodState> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    match waiting.reason.as_deref()? {
        "ContainerCreating" | "PodInitializing" => None,
        "CrashLoopBackOff" => Some(crash(container)),
        reason if reason.contains("Image") => {
            Some(PodState::ImageUnavailable(container.image.clone()))
        }
        reason => Some(PodState::Crashing(format!(
            "{reason}: {}",
            waiting.message.as_deref().unwrap_or_default()
        ))),
    }
}

fn last_exit(container: &ContainerStatus) -> Option<&core::ContainerStateTerminated> {
    let mut states = container.state.iter().chain(&container.last_state);
    states.find_map(|state| state.terminated.as_ref())
}

fn crash(container: &ContainerStatus) -> PodState {
    PodState::Crashing(match last_exit(container) {
        // A runtime says this of every container after its node has rebooted.
        Some(end) if end.reason.as_deref() == Some("Unknown") => return PodState::Starting,
        Some(end) if end.reason.as_deref() == Some("OOMKilled") => {
            format!("{} ran out of memory", container.name)
        }
        Some(end) => format!("{} exited with status {}", container.name, end.exit_code),
        None => format!("{} exits", container.name),
    })
}
