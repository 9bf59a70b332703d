//! The life of one pod on its node.

use std::future::pending;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, Pod,
    PodStatus,
};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::container::{self, main_container};
use super::faults::{PodFaults, PodName};
use super::status::{self, Report};
use super::volumes::{self, Volumes};
use super::{Kubelet, finish_deletion, now, probe};
use crate::addresses::PodAddress;
use crate::runtime::{Container, Idle, Process};

const RETRY_PERIOD: Duration = Duration::from_millis(300);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
const KILLED: i32 = 137;

pub(super) async fn run(kubelet: Kubelet, mut updates: watch::Receiver<Arc<Pod>>) {
    let mut faults = kubelet.faults.clone();
    let mut worker = Worker::new(kubelet, Arc::clone(&updates.borrow()));
    loop {
        worker.pod = Arc::clone(&updates.borrow_and_update());
        let current_faults = faults.borrow_and_update().of(&worker.pod);
        let result = worker.sync(current_faults).await;
        if let Err(error) = &result {
            worker.kubelet.journal.note(&worker.name, error);
        }
        tokio::select! {
            changed = updates.changed() => if changed.is_err() { return },
            changed = faults.changed() => if changed.is_err() { return },
            () = sleep(RETRY_PERIOD), if result.is_err() => {}
            () = worker.follow_container() => {}
        }
    }
}

enum Stage {
    Waiting { until: Instant },
    Running { process: Box<dyn Process>, readiness: BoxStream<'static, bool> },
    Ended,
}

struct Worker {
    kubelet: Kubelet,
    name: PodName,
    pod: Arc<Pod>,
    faults: PodFaults,
    // Declared before the address, which must not be given away while the process holds it.
    stage: Stage,
    address: Option<PodAddress>,
    backoff: Duration,
    report: Report,
    published: PodStatus,
}

impl Worker {
    fn new(kubelet: Kubelet, pod: Arc<Pod>) -> Self {
        Self {
            kubelet,
            name: PodName::of(&pod),
            pod,
            faults: PodFaults::default(),
            stage: Stage::Waiting { until: Instant::now() },
            address: None,
            backoff: FIRST_BACKOFF,
            report: Report { state: waiting("ContainerCreating", None), ..Report::default() },
            published: PodStatus::default(),
        }
    }

    async fn sync(&mut self, faults: PodFaults) -> Result<()> {
        self.suffer(faults);
        // The scheduler may still bind a pod to a node that has just gone.
        if faults.node_removed {
            return finish_deletion(&self.kubelet.client, &self.pod).await;
        }
        if faults.node_down {
            return self.publish(status::on_lost_node(&self.published)).await;
        }
        let is_deleted = self.pod.metadata.deletion_timestamp.is_some();
        if is_deleted {
            self.terminate().await;
        } else if matches!(self.stage, Stage::Waiting { until } if until <= Instant::now()) {
            self.start().await;
        }
        self.publish(status::render(&self.pod, &self.report, &self.published)).await?;
        // With no grace left, only finalizers hold the pod.
        if is_deleted && self.pod.metadata.deletion_grace_period_seconds != Some(0) {
            finish_deletion(&self.kubelet.client, &self.pod).await?;
        }
        Ok(())
    }

    fn suffer(&mut self, faults: PodFaults) {
        let before = std::mem::replace(&mut self.faults, faults);
        match &mut self.stage {
            Stage::Running { .. } if faults.node_down => self.exited(255, "Unknown", None),
            Stage::Running { .. } if faults.crash_looping => self.exited(1, "Error", None),
            Stage::Running { .. } if faults.kills > before.kills => {
                self.exited(KILLED, "Error", None);
            }
            Stage::Waiting { until } if faults != before => *until = Instant::now(),
            _ => {}
        }
    }

    /// Returns when the container ends, changes readiness, or is due to start.
    async fn follow_container(&mut self) {
        match &mut self.stage {
            Stage::Waiting { until } if !self.faults.node_down => sleep_until(*until).await,
            Stage::Running { process, readiness } => tokio::select! {
                code = process.exited() => {
                    let message = process.termination_message();
                    self.exited(code, exit_reason(code), message);
                }
                Some(ready) = readiness.next() => {
                    self.report.ready = ready;
                    self.backoff = FIRST_BACKOFF;
                }
            },
            _ => pending().await,
        }
    }

    async fn start(&mut self) {
        let (container, readiness) = match self.prepare().await {
            Ok(prepared) => prepared,
            Err((reason, error)) => {
                self.report.state = waiting(reason, Some(format!("{error:#}")));
                self.stage = Stage::Waiting { until: Instant::now() + RETRY_PERIOD };
                return;
            }
        };
        self.report.starts += 1;
        let running = Some(ContainerStateRunning { started_at: Some(now()) });
        self.report.state = ContainerState { running, ..ContainerState::default() };
        let started = if self.faults.crash_looping {
            Err(anyhow!("the test makes this pod crash"))
        } else if let Some(container) = &container {
            self.kubelet.runtime.start(container).await
        } else {
            Ok(Box::new(Idle) as _)
        };
        match started {
            Ok(process) => {
                let place = container.map_or("idle".into(), |it| format!("at {}", it.ip));
                self.kubelet.journal.note(&self.name, format!("started {place}"));
                self.stage = Stage::Running { process, readiness };
            }
            Err(error) => self.exited(1, "Error", Some(format!("{error:#}"))),
        }
    }

    /// An add-on has no container to run. A failure comes with the reason for waiting.
    async fn prepare(
        &mut self,
    ) -> Result<(Option<Container>, BoxStream<'static, bool>), (&'static str, anyhow::Error)> {
        let creating = |error| ("ContainerCreating", error);
        let misconfigured = |error| ("CreateContainerConfigError", error);

        let volumes = Volumes::fetch(&self.kubelet.client, &self.pod).await.map_err(creating)?;
        let ip = self.ip().map_err(creating)?;
        let main = main_container(&self.pod).context("no container").map_err(misconfigured)?;
        if self.faults.unpullable {
            let reason = self.report.state.waiting.as_ref().and_then(|it| it.reason.as_deref());
            let image = main.image.as_deref().unwrap_or_default();
            return Err(if matches!(reason, Some("ErrImagePull" | "ImagePullBackOff")) {
                ("ImagePullBackOff", anyhow!("Back-off pulling image {image:?}"))
            } else {
                ("ErrImagePull", anyhow!("failed to pull image {image:?}: not found"))
            });
        }
        if container::is_add_on(&self.pod) {
            return Ok((None, probe::always_ready()));
        }
        let container = container::resolve(&self.pod, ip, &volumes).map_err(misconfigured)?;
        Ok((Some(container), probe::readiness(main, ip).map_err(misconfigured)?))
    }

    fn ip(&mut self) -> Result<Ipv4Addr> {
        let address = self.address.take().map_or_else(|| self.kubelet.addresses.lease(), Ok)?;
        Ok(*self.report.ip.insert(self.address.insert(address).ip))
    }

    /// Kills the container if it still runs, and follows the pod's restart policy.
    fn exited(&mut self, code: i32, reason: &str, message: Option<String>) {
        let cause = message.as_deref().unwrap_or(reason);
        self.kubelet.journal.note(&self.name, format!("exited with {code}: {cause}"));
        let exit = self.record_exit(code, reason, message);
        let restarts = match self.pod.spec.as_ref().and_then(|it| it.restart_policy.as_deref()) {
            Some("Never") => false,
            Some("OnFailure") => code != 0,
            _ => true,
        };
        if restarts {
            let message = format!("back-off {:?} restarting failed container", self.backoff);
            self.report.state = waiting("CrashLoopBackOff", Some(message));
            self.report.last_exit = Some(exit);
            self.stage = Stage::Waiting { until: Instant::now() + self.backoff };
            self.backoff = LONGEST_BACKOFF.min(self.backoff * 2);
        }
    }

    async fn terminate(&mut self) {
        match std::mem::replace(&mut self.stage, Stage::Ended) {
            Stage::Running { process, .. } => {
                let seconds = self.pod.metadata.deletion_grace_period_seconds.unwrap_or_default();
                let grace = Duration::from_secs(seconds.unsigned_abs());
                let code = timeout(grace, process.terminate()).await.unwrap_or(KILLED);
                self.kubelet.journal.note(&self.name, format!("stopped with {code}"));
                self.record_exit(code, exit_reason(code), None);
            }
            Stage::Waiting { .. } => drop(self.record_exit(KILLED, "ContainerStatusUnknown", None)),
            Stage::Ended => {}
        }
    }

    fn record_exit(
        &mut self,
        exit_code: i32,
        reason: &str,
        message: Option<String>,
    ) -> ContainerStateTerminated {
        let exit = ContainerStateTerminated {
            exit_code,
            reason: Some(reason.into()),
            message,
            started_at: self.report.state.running.take().and_then(|running| running.started_at),
            finished_at: Some(now()),
            ..ContainerStateTerminated::default()
        };
        self.stage = Stage::Ended;
        self.report.ready = false;
        self.report.state = ContainerState { terminated: Some(exit.clone()), ..Default::default() };
        exit
    }

    async fn publish(&mut self, status: PodStatus) -> Result<()> {
        if status != self.published {
            // The UID makes the patch fail on a successor of the same name.
            let patch = json!({ "metadata": { "uid": self.pod.uid() }, "status": status });
            Api::<Pod>::namespaced(self.kubelet.client.clone(), &self.name.namespace)
                .patch_status(&self.name.name, &PatchParams::default(), &Patch::Strategic(patch))
                .await
                .context("cannot write the status")?;
            self.published = status;
        }
        Ok(())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stage = Stage::Ended;
        if let Some(address) = &self.address {
            self.kubelet.runtime.release_address(address.ip);
        }
        for volume in volumes::empty_dirs(&self.pod) {
            self.kubelet.runtime.destroy_volume(&volume);
        }
    }
}

fn waiting(reason: &str, message: Option<String>) -> ContainerState {
    let waiting = Some(ContainerStateWaiting { reason: Some(reason.into()), message });
    ContainerState { waiting, ..ContainerState::default() }
}

fn exit_reason(code: i32) -> &'static str {
    if code == 0 { "Completed" } else { "Error" }
}
