//! Decides what to do next. It has no client and no clock: values go in and values come out.
//!
//! Progress is derived from the world each time, so the operator may die between any two writes.
//!
//! ```text
//! ops     what to do next: scale, restart, rebuild, suspend, ...
//! rules   whether it is safe; the only code that can build a destructive action
//! assess  conclusions from the facts: who is a member, what is out of date, what the jobs can do
//! ```
//!
//! Each layer uses only those below it.

mod assess;
mod blocked;
mod list;
mod ops;
mod reason;
mod rules;
mod severity;

use std::collections::{BTreeMap, BTreeSet};

pub use assess::jobs::probe_host;
use assess::{Cluster, assess};
pub use blocked::{
    BackupWait, BalanceWait, Blocked, MetadStep, RebuildStep, Refusal, RestartStep, SpaceWait,
    SuspendWait, Why,
};
pub use list::List;
use nebula_crds::{Component, Ledger, Movement};
use ops::planner::{Draft, Planner};
pub use ops::returning::returning_pods;
pub use reason::Reason;
pub use rules::{
    action::{Action, ClaimRef, LabelChange, PodRef, SpaceRef, TemplateChange},
    permit::Permit,
};
pub use severity::Severity;

use crate::{
    desired::{Desired, PerComponent},
    facts::{Need, Needs, Observed, Timers},
    names::Names,
};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Sequences of writes. A failure ends its own sequence and no other.
    pub steps: Vec<Vec<Action>>,
    pub reasons: Vec<Reason>,
    /// The waits among `reasons` that have passed their deadline, and so need a person.
    pub stalled: Vec<Reason>,
    /// Must be stored before any step is taken.
    pub ledger: Ledger,
    pub timers: Timers,
    /// Reads that were wanted. If any was not made, make it and plan again.
    pub needs: Needs,
    /// The pods that must restart, by ordinal.
    pub stale: PerComponent<BTreeMap<u32, Why>>,
    /// The pods that are to get new volumes, by ordinal.
    pub replaced: PerComponent<BTreeSet<u32>>,
    pub movement: Option<Movement>,
}

impl Plan {
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.steps.iter().flatten()
    }
}

pub fn plan(desired: &Desired, seen: &Observed) -> Plan {
    let cluster = assess(desired, seen);
    let mut is_running = false;
    let mut draft = Planner::run(&cluster, |p| {
        if seen.lifecycle.deleting {
            ops::delete::delete(p);
        } else if let Some(stage) = desired.restoring {
            ops::restoring::start_metad(p, stage);
        } else if let Some(refusal) = rules::same_catalogue::refusal(&cluster) {
            p.report(refusal);
            ops::backup::keep_hold(p);
            ops::returning::release(p);
            if !ops::adopt::is_pending(p) {
                ops::caught_up::keep_labels(p);
            }
        } else {
            is_running = ops::operate(p);
        }
    });
    let applying = still_applying(&desired.names, &draft.steps).filter(|_| is_running);
    draft.reasons.extend(applying.filter(|reason| !draft.reasons.contains(reason)));
    hold_if_asked(&cluster, &mut draft);
    let stalled =
        if desired.spec.paused == Some(true) { Vec::new() } else { stalled(&cluster, &draft) };

    let Draft { steps, mut reasons, ledger, movement } = draft;
    if !seen.extra.unsupported.is_empty() {
        reasons.push(Reason::Unsupported(seen.extra.unsupported.iter().cloned().collect()));
    }
    reasons.extend(Reason::of_shards(&seen.status.shards));
    let (mut needs, timers) = (cluster.asked.needs.take(), cluster.asked.timers.take());
    if cluster.asked.has_permit.get() || turns_ready(seen, &reasons) {
        needs.insert(Need::Live);
    }
    let (stale, replaced) =
        if is_running { (cluster.stale, cluster.replaced) } else { Default::default() };
    Plan { steps, reasons, stalled, ledger, timers, needs, stale, replaced, movement }
}

/// A cluster that is paused or not adopted yet keeps its reasons, which show what would be done,
/// and loses its steps.
fn hold_if_asked(cluster: &Cluster<'_>, draft: &mut Draft) {
    let not_adopted = ops::adopt::awaits_consent(cluster);
    let is_paused = cluster.desired.spec.paused == Some(true);
    if not_adopted.is_none() && !is_paused {
        return;
    }
    cluster.asked.has_permit.set(false);
    let allowed = Planner::run(cluster, |p| {
        if is_paused {
            ops::returning::release(p);
        }
        if !ops::adopt::is_pending(cluster) {
            ops::caught_up::keep_labels(p);
        }
        if not_adopted.is_none() {
            ops::backup::hold_while_paused(p);
        }
        if not_adopted.is_none() && cluster.desired.stop_jobs {
            ops::job_upkeep::stop_running_jobs(p);
        }
    });
    (draft.steps, draft.ledger) = (allowed.steps, allowed.ledger);
    draft.reasons.retain(|reason| !reason.is_about_a_backup());
    draft.reasons.extend(allowed.reasons.into_iter().filter(Reason::is_about_a_backup));
    draft.reasons.splice(..0, is_paused.then_some(Reason::Paused).into_iter().chain(not_adopted));
}

/// A generation is not reached while a write that it calls for is still to be seen.
fn still_applying(names: &Names, steps: &[Vec<Action>]) -> Option<Reason> {
    let written = steps.iter().flatten().filter_map(|action| match action {
        Action::WriteObject { key, .. } | Action::DeleteObject { key, .. } => Some(key.1.clone()),
        Action::WriteFlagFiles { component, .. }
        | Action::CreateWorkload { component, .. }
        | Action::ScaleWorkload { component, .. }
        | Action::OrphanWorkload { component, .. }
        | Action::WriteTemplate { component, .. } => Some(names.workload(*component)),
        Action::WriteBudget { .. } => Some("disruption budgets".into()),
        Action::WriteZoneMap { component, .. } => Some(names.zone_map(*component)),
        Action::RelabelPod { .. } | Action::RelabelClaim { .. } => Some("labels".into()),
        Action::MarkClaim { .. } | Action::RecordClaimTemplate { .. } => {
            Some("claim annotations".into())
        }
        _ => None,
    });
    let written: BTreeSet<_> = written.collect();
    (!written.is_empty()).then(|| Reason::Applying(written.into_iter().collect()))
}

/// The waits that have passed their deadline. A wait's message names what it waits for, so a
/// changed message is progress. So is a partition that has moved or caught up, because most waits
/// are behind that work.
fn stalled(cluster: &Cluster<'_>, draft: &Draft) -> Vec<Reason> {
    let moved = draft.movement.map(|movement| (movement.moved, movement.left));
    let pods = cluster.objects(Component::Storaged).pods.iter();
    let catching_up = pods.filter(|(_, pod)| pod.caught_up.is_none());
    let caught_up: usize =
        catching_up.map(|(o, _)| cluster.seen.extra.raft.copies_caught_up(*o)).sum();
    let is_stalled = |reason: &&Reason| {
        let lasted = || cluster.lasted(("stalled", reason.to_string(), moved, caught_up));
        // A large backup takes hours, and fails by itself if it stops making progress.
        let is_held = cluster.held_by().is_some();
        reason.deadline().is_some_and(|deadline| !is_held && lasted() >= deadline)
    };
    draft.reasons.iter().filter(is_stalled).cloned().collect()
}

/// Scripts go on when they see Ready, so a cache that lags must not be what says it.
fn turns_ready(seen: &Observed, reasons: &[Reason]) -> bool {
    let status = &seen.status;
    let was_ready = status.is("Ready") && status.observed_generation == seen.lifecycle.generation;
    let allows_ready = |reason: &Reason| {
        reason.severity() == Severity::Notice
            && !matches!(reason, Reason::Suspended | Reason::NotAdopted(_))
    };
    !was_ready && reasons.iter().all(allows_ready)
}
