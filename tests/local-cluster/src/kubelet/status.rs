//! A pod's status, in the shape that a real kubelet gives it.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus,
    HostIP, Pod, PodCondition, PodIP, PodStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::now;

pub(super) const HOST_IP: &str = "127.0.0.1";
/// Sidecars are not run. The one that a test names in this pod annotation is reported as crashing.
const CRASHING_SIDECAR: &str = "local-cluster.test/crashing-sidecar";

/// What is known about the main container.
#[derive(Default)]
pub(super) struct Report {
    pub(super) state: ContainerState,
    pub(super) last_exit: Option<ContainerStateTerminated>,
    pub(super) starts: i32,
    pub(super) ready: bool,
    /// Set once the volumes are mounted.
    pub(super) ip: Option<Ipv4Addr>,
}

/// Times carry over from `previous`, so that an unchanged pod gives an equal status.
pub(super) fn render(pod: &Pod, report: &Report, previous: &PodStatus) -> PodStatus {
    let start_time = previous.start_time.clone().unwrap_or_else(now);
    let spec = pod.spec.as_ref();
    let containers = spec.iter().flat_map(|spec| &spec.containers);
    let init_containers = spec.iter().flat_map(|spec| spec.init_containers.iter().flatten());
    let init_statuses: Vec<_> =
        init_containers.map(|container| init_status(container, report, &start_time)).collect();

    let (phase, unready_reason) = match &report.state.terminated {
        Some(exit) if exit.exit_code == 0 => ("Succeeded", "PodCompleted"),
        Some(_) => ("Failed", "PodFailed"),
        None if report.starts > 0 => ("Running", "ContainersNotReady"),
        None => ("Pending", "ContainersNotReady"),
    };
    let crashing = pod.annotations().get(CRASHING_SIDECAR);
    let statuses: Vec<_> =
        containers
            .map(|it| {
                if crashing == Some(&it.name) {
                    crash_loop(it)
                } else {
                    container_status(it, report)
                }
            })
            .collect();
    let ready = statuses.iter().all(|status| status.ready);
    let has_sandbox = report.ip.is_some();
    let initialized = has_sandbox || init_statuses.is_empty();
    let conditions = vec![
        condition("PodReadyToStartContainers", has_sandbox, None, previous),
        condition("Initialized", initialized, Some("ContainersNotInitialized"), previous),
        condition("ContainersReady", ready, Some(unready_reason), previous),
        condition("Ready", ready, Some(unready_reason), previous),
    ];
    PodStatus {
        phase: Some(phase.into()),
        conditions: Some(conditions),
        host_ip: Some(HOST_IP.into()),
        host_ips: Some(vec![HostIP { ip: HOST_IP.into() }]),
        pod_ip: report.ip.map(|ip| ip.to_string()),
        pod_ips: report.ip.map(|ip| vec![PodIP { ip: ip.to_string() }]),
        container_statuses: Some(statuses),
        init_container_statuses: Some(init_statuses),
        start_time: Some(start_time),
        ..PodStatus::default()
    }
}

/// Only `Ready` changes when a node is lost: its containers are still reported as running.
pub(super) fn on_lost_node(previous: &PodStatus) -> PodStatus {
    let mut status = previous.clone();
    for ready in status.conditions.iter_mut().flatten().filter(|it| it.type_ == "Ready") {
        *ready = condition("Ready", false, ready.reason.as_deref(), previous);
    }
    status
}

fn condition(kind: &str, holds: bool, why_not: Option<&str>, previous: &PodStatus) -> PodCondition {
    let status = if holds { "True" } else { "False" };
    let mut earlier = previous.conditions.iter().flatten();
    let unchanged = earlier.find(|it| it.type_ == kind && it.status == status);
    PodCondition {
        type_: kind.into(),
        status: status.into(),
        // Empty rather than absent, or a patch would leave the old reason in place.
        reason: Some(why_not.filter(|_| !holds).unwrap_or_default().into()),
        last_transition_time: unchanged.map_or(Some(now()), |it| it.last_transition_time.clone()),
        ..PodCondition::default()
    }
}

fn container_status(container: &Container, report: &Report) -> ContainerStatus {
    let last_state = ContainerState { terminated: report.last_exit.clone(), ..Default::default() };
    ContainerStatus {
        name: container.name.clone(),
        image: container.image.clone().unwrap_or_default(),
        ready: report.ready,
        started: Some(report.state.running.is_some()),
        restart_count: (report.starts - 1).max(0),
        state: Some(report.state.clone()),
        last_state: Some(last_state),
        ..ContainerStatus::default()
    }
}

fn crash_loop(container: &Container) -> ContainerStatus {
    let waiting = ContainerStateWaiting { reason: Some("CrashLoopBackOff".into()), message: None };
    let state = ContainerState { waiting: Some(waiting), ..ContainerState::default() };
    let last_exit = Some(ContainerStateTerminated { exit_code: 1, ..Default::default() });
    container_status(container, &Report { state, last_exit, starts: 2, ..Report::default() })
}

fn init_status(container: &Container, report: &Report, start_time: &Time) -> ContainerStatus {
    let is_sidecar = container.restart_policy.as_deref() == Some("Always");
    if is_sidecar || report.ip.is_none() {
        return container_status(container, report);
    }
    let completed = ContainerStateTerminated {
        reason: Some("Completed".into()),
        started_at: Some(start_time.clone()),
        finished_at: Some(start_time.clone()),
        ..ContainerStateTerminated::default()
    };
    let state = ContainerState { terminated: Some(completed), ..ContainerState::default() };
    container_status(container, &Report { state, ready: true, ..Report::default() })
}
