//! Creates and deletes Jobs, and reads how they stand.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ContainerStatus, Pod, Secret},
};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{
    render::{Blueprint, Runner},
    task::{CONTAINER, FINAL_FAILURE, Line, Outcome, Report},
};
use crate::{
    live::api::{Api, ApiError},
    names::{is_object_name, label},
    store::{Cause, Problem},
};

/// A running Job prints a line each second.
const SILENCE_SECONDS: i64 = 5;
/// The log of a pod on a dead node is never served.
const LOG_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq)]
pub struct JobState {
    pub created: Timestamp,
    pub phase: Phase,
    /// The node and address of its newest pod.
    pub node: Option<String>,
    pub ip: Option<IpAddr>,
    /// Whether it has been deleted. It stays until its pods are gone.
    pub terminating: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    /// No pod of it runs, for this reason if one is known.
    Starting(Option<String>),
    /// With the bytes done and to do.
    Running(u64, u64),
    /// It should run, and prints nothing.
    Silent,
    Succeeded(Report),
    Failed(Problem),
}

impl Phase {
    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Succeeded(_) | Self::Failed(_))
    }

    /// The bytes that are done, and all that it knows of.
    pub fn bytes(&self) -> (u64, u64) {
        match self {
            Self::Running(done, total) => (*done, *total),
            Self::Succeeded(report) => (report.bytes, report.bytes),
            _ => (0, 0),
        }
    }
}

/// The Jobs of one backup or restore.
pub struct Jobs<'a> {
    pub api: &'a Api,
    pub runner: Runner<'a>,
}

impl Jobs<'_> {
    fn path(&self, kind: &str) -> String {
        let group = if kind == "jobs" { "apis/batch" } else { "api" };
        format!("/{group}/v1/namespaces/{}/{kind}", self.runner.namespace)
    }

    async fn list<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<T>, ApiError> {
        let selector = format!("{}={}", label::JOB_OWNER, self.runner.owner.1);
        self.api.list(&self.path(kind), &[("labelSelector", &selector)]).await
    }

    /// By step. The Jobs are read first, so that a finished one's pod has its outcome.
    pub async fn read(&self) -> Result<BTreeMap<String, JobState>, ApiError> {
        let jobs: Vec<Job> = self.list("jobs").await?;
        let pods: Vec<Pod> = if jobs.is_empty() { Vec::new() } else { self.list("pods").await? };
        let pods = &pods;
        let states = jobs.iter().map(|job| async move {
            let step = job.metadata.labels.as_ref()?.get(label::JOB_STEP)?;
            let pod = newest_pod(pods, step);
            let state = JobState {
                node: pod.and_then(|pod| pod.spec.as_ref()?.node_name.clone()),
                ip: pod.and_then(|pod| pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()),
                created: job.metadata.creation_timestamp.as_ref()?.0,
                phase: self.phase(job, pod).await,
                terminating: job.metadata.deletion_timestamp.is_some(),
            };
            Some((step.clone(), state))
        });
        Ok(join_all(states).await.into_iter().flatten().collect())
    }

    async fn phase(&self, job: &Job, pod: Option<&Pod>) -> Phase {
        let conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let holding: Vec<_> = conditions.filter(|condition| condition.status == "True").collect();
        let state = pod.and_then(container).and_then(|container| container.state.as_ref());
        let exit = state.and_then(|state| state.terminated.as_ref());
        let outcome =
            exit.and_then(|exit| serde_json::from_str::<Outcome>(exit.message.as_ref()?).ok());

        // The Job's own conditions come seconds after its pod has ended. But someone may have
        // deleted the finished pod, and the work is then done all the same.
        let code = exit.map(|exit| exit.exit_code);
        if code == Some(0) && outcome.as_ref().is_some_and(Result::is_ok)
            || holding.iter().any(|condition| condition.type_ == "Complete")
        {
            return Phase::Succeeded(outcome.and_then(Result::ok).unwrap_or_default());
        }
        let failure = holding.iter().find(|condition| condition.type_ == "Failed");
        let is_run_once = job.spec.as_ref().is_some_and(|spec| spec.backoff_limit == Some(0));
        if failure.is_some()
            || code.is_some_and(|code| is_run_once || code == i32::from(FINAL_FAILURE))
        {
            let cause = match exit {
                Some(exit) => format!(
                    "exit code {}, {}",
                    exit.exit_code,
                    exit.reason.as_deref().unwrap_or("Error")
                ),
                None => failure.and_then(|failure| failure.message.clone()).unwrap_or_default(),
            };
            let killed =
                Cause::Interrupted.because(format_args!("a Job's pod did not finish ({cause})"));
            return Phase::Failed(outcome.and_then(Result::err).unwrap_or(killed));
        }
        let Some(pod) = pod else {
            let name = job.metadata.name.as_deref().unwrap_or_default();
            let is_late =
                job.metadata.creation_timestamp.as_ref().is_some_and(|at| seconds_since(at.0) > 10);
            return Phase::Starting(
                is_late.then(|| format!("it has no pod; see `kubectl describe job {name}`")),
            );
        };
        match (state.and_then(|state| state.running.as_ref()), exit) {
            (Some(running), _) => {
                let query = format!("sinceSeconds={SILENCE_SECONDS}");
                let log = tokio::time::timeout(LOG_DEADLINE, self.log(pod, &query)).await;
                let lines = log.ok().and_then(Result::ok).unwrap_or_default();
                let progress = lines.into_iter().rev().find_map(|line| match line {
                    Line::Progress { done, total } => Some(Phase::Running(done, total)),
                    Line::Result(_) => None,
                });
                let is_new = running
                    .started_at
                    .as_ref()
                    .is_some_and(|at| seconds_since(at.0) < SILENCE_SECONDS);
                progress.unwrap_or(if is_new { Phase::Running(0, 0) } else { Phase::Silent })
            }
            (None, Some(exit)) => Phase::Starting(Some(match outcome {
                Some(Err(problem)) => format!("it is run again, since {problem}"),
                _ => format!("it is run again after exit code {}", exit.exit_code),
            })),
            (None, None) => Phase::Starting(obstacle(pod)),
        }
    }

    async fn log(&self, pod: &Pod, query: &str) -> Result<Vec<Line>, ApiError> {
        let name = pod.metadata.name.as_deref().unwrap_or_default();
        let path = format!("{}/{name}/log?container={CONTAINER}&{query}", self.path("pods"));
        let log = self.api.get(&path).await?.0;
        Ok(log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }

    /// What a finished Job printed as its result. `None` if its pod or its log is gone.
    pub async fn result<T: DeserializeOwned>(&self, step: &str) -> Result<Option<T>, ApiError> {
        let pods: Vec<Pod> = self.list("pods").await?;
        let Some(pod) = newest_pod(&pods, step) else { return Ok(None) };
        Ok(self.log(pod, "limitBytes=16000000").await?.into_iter().find_map(|line| match line {
            Line::Result(result) => serde_json::from_value(result).ok(),
            Line::Progress { .. } => None,
        }))
    }

    /// Says which Secret or key of the store is missing. A pod would wait for it in silence.
    pub async fn missing_secret(&self) -> Result<Option<String>, ApiError> {
        for (name, keys) in self.runner.secrets() {
            let answer = match is_object_name(name) {
                true => self.api.get(&format!("{}/{name}", self.path("secrets"))).await,
                false => return Ok(Some(format!("`{name}` is not the name of a Secret"))),
            };
            let secret: Secret = match answer {
                Err(error) if error.code == 404 => {
                    return Ok(Some(format!(
                        "namespace {} has no Secret {name}; create it",
                        self.runner.namespace
                    )));
                }
                answer => answer?.parse()?,
            };
            let data = secret.data.unwrap_or_default();
            if let Some(key) = keys.iter().find(|key| !data.contains_key(**key)) {
                return Ok(Some(format!("Secret {name} has no key `{key}`; add it")));
            }
        }
        Ok(None)
    }

    pub async fn create(&self, job: Blueprint) -> Result<(), ApiError> {
        match self.api.post(&self.path("jobs"), &self.runner.render(job)).await {
            Err(error) if error.code == 409 => Ok(()),
            answer => answer.map(drop),
        }
    }

    /// In the foreground, so that a Job that is gone has no pod that still works on a volume.
    pub async fn delete(&self, step: &str) -> Result<(), ApiError> {
        let path = format!("{}/{}", self.path("jobs"), self.runner.job_name(step));
        match self.api.delete(&path, &json!({ "propagationPolicy": "Foreground" })).await {
            Err(error) if error.code == 404 => Ok(()),
            answer => answer.map(drop),
        }
    }
}

fn seconds_since(time: Timestamp) -> i64 {
    Timestamp::now().duration_since(time).as_secs()
}

fn newest_pod<'a>(pods: &'a [Pod], step: &str) -> Option<&'a Pod> {
    let is_of_step = |pod: &&Pod| {
        pod.metadata
            .labels
            .as_ref()
            .and_then(|all| all.get(label::JOB_STEP))
            .is_some_and(|it| it == step)
    };
    pods.iter().filter(is_of_step).max_by_key(|pod| pod.metadata.creation_timestamp.as_ref())
}

fn container(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|it| it.name == CONTAINER)
}

/// Why a pod does not start, if Kubernetes says so.
fn obstacle(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let unscheduled = status
        .conditions
        .iter()
        .flatten()
        .find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let containers =
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let mut waits =
        containers.filter_map(|it| it.state.as_ref()?.waiting.as_ref()?.message.clone());
    unscheduled.and_then(|it| it.message.clone()).or_else(|| waits.next())
}
