//! Previews a change by running the operator's own planner on a cluster in memory.
//!
//! One pass gives only the next writes, so their effects are applied and the clock is advanced
//! until the planner has nothing more to do. Nothing here writes to Kubernetes.

mod accounts;
mod effects;
mod layout;
mod projection;
mod read;
mod replacements;
mod steps;
mod words;

use std::{collections::BTreeSet, time::Duration};

use accounts::{leave_accounts_out, take_root_as_set};
use anyhow::{Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use layout::Layout;
use nebula_crds::{Component, Finding, NebulaCluster, NebulaClusterStatus};
use nebula_operator::{
    desired::{Settings, UserIds},
    facts::{Objects, PodState},
    live::fold::ClusterObject,
    plan::{Reason, Severity},
    render,
};
use projection::Projection;
use replacements::Replacement;
use serde::Serialize;
use steps::{Step, Steps};

use crate::{Exit, kubernetes::Kubernetes};

/// Far more than restarting the largest cluster takes.
const MOST_PASSES: usize = 20_000;
/// After this many passes without an action, the planner's longest wait is let pass.
const SHORT_WAITS: usize = 3;

#[derive(Serialize)]
pub(crate) struct Forecast {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) outcome: Outcome,
    pub(crate) steps: Vec<Step>,
    /// Estimates, for the components that get new pods or keep Pending ones.
    pub(crate) fit: Vec<Fit>,
    /// The pods that would get new volumes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) replacements: Vec<Replacement>,
    /// What status would say at the end.
    pub(crate) findings: Vec<Finding>,
    /// What cannot be predicted, or was assumed.
    pub(crate) caveats: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub(crate) enum Outcome {
    Ready,
    Refused,
    StopsShort,
}

#[derive(Serialize)]
pub(crate) struct Fit {
    component: &'static str,
    wanted: u32,
    fitting: u32,
    lacking: BTreeSet<String>,
}

/// Whether that reason means that the operator will not do what was asked.
pub(crate) fn is_refusal(reason: &str) -> bool {
    reason.ends_with("Refused") && reason != "WriteRefused"
        || [
            "InvalidSpec",
            "ImmutableSetting",
            "DataVolumesLeftOut",
            "MetadVolumesMissing",
            "RestartWouldLoseData",
            "TooFewHosts",
            "ZoneWouldEmpty",
            "NotEnoughRoom",
            "NoSafeJob",
            "SuspendWouldLoseData",
            "ZoneModeChange",
            "ZoneHasHosts",
            "VolumeCannotMove",
            "VolumeNeedsSuspend",
        ]
        .contains(&reason)
}

impl Forecast {
    fn ending_with(namespace: &str, name: &str, reasons: &[Reason]) -> Self {
        // These rest on facts that the projection makes up or lacks, or are about accounts.
        let is_told = |reason: &&Reason| {
            !matches!(
                reason,
                Reason::MajorityExposed { .. }
                    | Reason::SizeUnknown(_)
                    | Reason::FeaturesOff(_)
                    | Reason::RootOpen(_)
                    | Reason::MetadOpen
            )
        };
        let mut reasons: Vec<_> = reasons.iter().filter(is_told).collect();
        reasons.sort_by_key(|reason| (!is_refusal(reason.code()), reason.severity()));
        let holds = |reason: &&Reason| {
            reason.severity() != Severity::Notice || matches!(reason, Reason::NotAdopted(_))
        };
        let outcome = match reasons.first() {
            Some(reason) if is_refusal(reason.code()) => Outcome::Refused,
            _ if reasons.iter().any(holds) => Outcome::StopsShort,
            _ => Outcome::Ready,
        };
        reasons.retain(|reason| {
            outcome != Outcome::Refused || reason.severity() != Severity::Progressing
        });
        let finding = |reason: &Reason| Finding {
            severity: <&str>::from(reason.severity()).into(),
            reason: reason.code().into(),
            message: reason.to_string(),
        };
        Self {
            namespace: namespace.into(),
            name: name.into(),
            outcome,
            steps: Vec::new(),
            fit: Vec::new(),
            replacements: Vec::new(),
            findings: reasons.into_iter().map(finding).collect(),
            caveats: Vec::new(),
        }
    }

    pub(crate) fn invalid(namespace: &str, name: &str, problems: String) -> Self {
        Self::ending_with(namespace, name, &[Reason::InvalidSpec(problems)])
    }

    pub(crate) fn exit(&self) -> Exit {
        match self.outcome {
            Outcome::Ready => Exit::Done,
            Outcome::Refused => Exit::NeedsAPerson,
            Outcome::StopsShort => Exit::NotThere,
        }
    }
}

/// What would follow if the cluster were `wanted`, and its objects were changed by `request`.
pub(crate) async fn preview(
    kubernetes: &Kubernetes,
    live: Option<&ClusterObject>,
    mut wanted: NebulaCluster,
    request: impl FnOnce(&mut Objects),
) -> Result<Forecast> {
    let namespace = wanted.metadata.namespace.clone().unwrap_or_default();
    let name = wanted.metadata.name.clone().unwrap_or_default();
    let status = live.map(|live| live.status.clone()).unwrap_or_default();
    let mut caveats = Vec::new();
    if wanted.spec.paused.take() == Some(true) {
        caveats.push("The cluster is paused. None of this happens until it is resumed.".into());
    }
    caveats.extend(leave_accounts_out(&mut wanted, live));
    wanted.metadata.uid.get_or_insert_with(|| "planned".into());
    wanted.metadata.creation_timestamp.get_or_insert_with(|| Time(Timestamp::now()));
    let certificates = status.operator.as_ref().and_then(|theirs| theirs.certificates.as_deref());
    let desired = match render::prepare(&wanted, &settings(&status), certificates) {
        Ok(desired) => std::sync::Arc::new(desired),
        Err(faults) => {
            let problems: Vec<_> = faults.iter().map(ToString::to_string).collect();
            return Ok(Forecast::invalid(&namespace, &name, problems.join("; ")));
        }
    };

    let (mut seen, room) = read::facts(kubernetes, &desired, live).await?;
    ensure!(!seen.lifecycle.deleting, "{namespace}/{name} is being deleted");
    let objects = std::sync::Arc::make_mut(&mut seen.objects);
    request(objects);
    if status.operator.is_none() {
        ensure!(
            live.is_none() || objects.components[Component::Metad].workload.is_none(),
            "the operator has not reported on {namespace}/{name} yet; check that it runs and watches that namespace"
        );
        if Component::ALL.into_iter().any(|c| !objects.components[c].claims.is_empty()) {
            caveats.push("Volume claims of an earlier cluster of this name exist, and would be used again. The plan takes them to be empty.".into());
        }
        *objects = Objects::default();
    }
    if let Some(before) = live.and_then(|live| live.parse().ok()) {
        projection::assume_flags(&mut seen, &before.spec, &desired);
    }
    take_root_as_set(&mut seen);
    // Status has no jobs, so the work that is left is planned anew.
    for debt in &mut std::sync::Arc::make_mut(&mut seen.status).ledger.spaces {
        debt.attempt = None;
    }
    let layout = Layout::of(&status, &desired)?;
    let offline = layout.offline_hosts();

    let mut replacements = Vec::new();
    if desired.spec.allow_volume_replacement == Some(true) {
        let first = Projection::new(&desired, seen.clone(), layout.clone(), None).pass();
        replacements = replacements::measure(kubernetes, &desired, &first, &mut seen).await;
    }

    // Listing every pod of a large Kubernetes cluster is slow, so it is done only if it matters.
    let mut world = Projection::new(&desired, seen.clone(), layout.clone(), None);
    let mut forecast = plan_to_the_end(&mut world)?;
    if !world.scheduled.is_empty() {
        let room = match room {
            Some(room) => read::occupy(kubernetes, room, &namespace).await?,
            None => None,
        };
        if room.is_some() {
            world = Projection::new(&desired, seen.clone(), layout, room);
            forecast = plan_to_the_end(&mut world)?;
            forecast.fit = fit(&world, &seen.objects);
        } else {
            caveats.push("Whether the pods fit is unknown: that takes the right to list nodes, and pods in all namespaces.".into());
        }
    }
    forecast.replacements = replacements;
    caveats.extend(not_predicted(&forecast, &status, offline));
    Ok(Forecast { caveats, ..forecast })
}

pub(crate) fn settings(status: &NebulaClusterStatus) -> Settings {
    let Some(operator) = &status.operator else { return Settings::default() };
    Settings {
        cluster_domain: operator.cluster_domain.clone(),
        operator_namespace: operator.namespace.clone(),
        adopt_all: status.findings.iter().all(|finding| finding.reason != "NotAdopted"),
        user_ids: operator
            .pod_user_ids
            .as_ref()
            .and_then(|who| who.parse().ok())
            .unwrap_or(UserIds::Fixed),
    }
}

/// Runs the planner until no wait, however long, makes it act again.
fn plan_to_the_end(world: &mut Projection<'_>) -> Result<Forecast> {
    let desired = world.desired;
    let (mut steps, mut idle, mut long_wait) = (Steps::default(), 0, None);
    for _ in 0..MOST_PASSES {
        let ledger = world.seen.status.ledger.clone();
        let plan = world.pass();
        steps.begin_pass();
        for action in plan.actions() {
            if let Some(wait) = long_wait.take() {
                steps.add_wait(wait);
            }
            let copies = world.take(action)?;
            steps.add(desired, action, copies);
        }
        idle = if plan.steps.is_empty() && plan.ledger == ledger { idle + 1 } else { 0 };
        let is_quiet = plan.reasons.iter().all(|reason| reason.severity() == Severity::Notice);
        if idle > 2 * SHORT_WAITS || (idle > 0 && is_quiet && plan.ledger.spaces.is_empty()) {
            let names = &desired.names;
            let forecast = Forecast::ending_with(&names.namespace, &names.cluster, &plan.reasons);
            return Ok(Forecast { steps: steps.finish(desired), ..forecast });
        }
        let wait = match idle {
            0 => Duration::ZERO,
            SHORT_WAITS => {
                let rebuilds = plan.reasons.iter().any(|r| matches!(r, Reason::Rebuilding { .. }));
                let (field, period) = match rebuilds {
                    true => ("spec.failoverPeriod", desired.spec.failover_period()),
                    false => {
                        ("spec.storaged.pendingGracePeriod", desired.spec.pending_grace_period())
                    }
                };
                let shown = SignedDuration::try_from(period)?;
                long_wait =
                    Some(format!("wait up to {shown:#} ({field}) for the pods that do not run"));
                period
            }
            _ => desired.spec.storage_heartbeat() * 3,
        };
        world.seen.now = world.seen.now.checked_add(wait + Duration::from_secs(1))?;
    }
    bail!("the planner does not come to rest; please report this")
}

fn fit(world: &Projection<'_>, before: &Objects) -> Vec<Fit> {
    let of = |component: &Component| {
        let wanted = world.desired.components[*component].replicas;
        let pods = || world.seen.objects.components[*component].pods.range(..wanted);
        let lacking = pods().filter_map(|(_, pod)| match &pod.state {
            PodState::Unschedulable(why) => Some(why.clone()),
            _ => None,
        });
        let fitting = pods().filter(|(_, pod)| pod.node.is_some()).count() as u32;
        let placed = before.components[*component].pods.values().filter(|pod| pod.node.is_some());
        let lacking: BTreeSet<_> = lacking.collect();
        (fitting as usize > placed.count() || !lacking.is_empty()).then(|| Fit {
            component: component.name(),
            wanted,
            fitting,
            lacking,
        })
    };
    world.scheduled.iter().filter_map(of).collect()
}

fn not_predicted(forecast: &Forecast, status: &NebulaClusterStatus, offline: usize) -> Vec<String> {
    let has = |action: &str| forecast.steps.iter().any(|step| step.action == action);
    let drains = has("MoveData") && has("DropHost");
    let starts = ["CreateWorkload", "EvictPod", "DeletePod"].into_iter().any(has);
    let metad = format!("{}-metad-", forecast.name);
    let empties_metads = forecast.replacements.iter().any(|it| it.pod.starts_with(&metad));
    let caveats = [
        (
            empties_metads,
            "Full-text indexes are not foreseen. While there are any, metad keeps its volumes.",
        ),
        (
            forecast.replacements.iter().any(Replacement::is_a_guess),
            "\"At most\" is the size of the volumes. Only storaged can be measured, and that takes the right to get pods/proxy. The operator refuses a size that the data would not fit.",
        ),
        (
            drains,
            "Room on disk is not foreseen. The operator measures it before any data moves, and may refuse.",
        ),
        (
            status.storaged.movement.is_some(),
            "Data is moving now. The plan starts from where the copies are at this moment.",
        ),
        (offline > 1, "Several hosts are OFFLINE. Which partitions lack a majority is a guess."),
        (
            starts,
            "New pods are taken to start and catch up. Images, flags and quotas are not checked.",
        ),
    ];
    caveats.into_iter().filter(|(holds, _)| *holds).map(|(_, words)| words.into()).collect()
}
