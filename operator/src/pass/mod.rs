//! One pass over one cluster: observe, plan, execute, report.

mod backoff;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use nebula_crds::NebulaClusterStatus;

use self::backoff::Backoff;
use crate::{
    desired::Desired,
    facts::{Needs, Observed, Timers},
    plan::{Action, Plan, Reason, plan},
    report,
};

/// How many independent steps are taken at once.
const STEPS_AT_ONCE: usize = 8;
/// A host that goes OFFLINE shows in status within this time and the length of a pass.
const SLOWEST_POLL: Duration = Duration::from_secs(25);
const QUICKEST_POLL: Duration = Duration::from_millis(100);
/// A change in progress alone reaches status once a heartbeat, within these bounds.
const QUICKEST_PROGRESS: Duration = Duration::from_secs(2);
const SLOWEST_PROGRESS: Duration = Duration::from_secs(10);
/// The keys of the two timers that the pass keeps beside the planner's.
const STATUS_WRITTEN: u64 = 0;
const JOB_SUBMITTED: u64 = 1;

/// What a pass reads and writes. Besides the real one there is the simulation's.
pub trait World {
    /// Why a pass could not go on.
    type Error;

    /// Reads the spec and the facts, with the extra reads in `needs`.
    fn observe(
        &self,
        needs: &Needs,
    ) -> impl Future<Output = Result<(Arc<Desired>, Observed), Self::Error>>;

    /// Makes one write, and no choice.
    fn execute(
        &self,
        desired: &Desired,
        seen: &Observed,
        action: &Action,
    ) -> impl Future<Output = Result<(), Failure>>;

    /// Fails if the cluster object has changed since it was observed or last written.
    fn write_status(
        &self,
        status: &NebulaClusterStatus,
    ) -> impl Future<Output = Result<(), Self::Error>>;
}

/// Why an action was not taken, or may not have been.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// The object has changed since it was read. The next pass plans on the new one.
    Outdated,
    /// The API server said so, in these words. A webhook can give the same answer for ever.
    Conflict(String),
    /// It may work later.
    Transient(String),
    /// It will not work until a person acts.
    Refused(String),
}

/// All that one pass hands to the next. It may be lost at any time.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    timers: Timers,
    backoff: Backoff,
}

pub struct Outcome {
    pub desired: Arc<Desired>,
    pub seen: Observed,
    /// Its reasons include the actions that failed.
    pub plan: Plan,
    /// The actions that were taken.
    pub done: Vec<Action>,
    pub status: NebulaClusterStatus,
    /// When to look again, if no watch says so sooner.
    pub next: Duration,
}

impl Outcome {
    /// Whether a pass that much later would do nothing and leave status as it is, on the same facts.
    pub fn holds_for(self, length: Duration) -> bool {
        let Self { desired, mut seen, plan: Plan { timers, .. }, status, .. } = self;
        (seen.now, seen.timers, seen.status) = (seen.now + length, timers, Arc::new(status));
        let later = plan(&desired, &seen);
        later.steps.is_empty()
            && later.needs.is_subset(&seen.read)
            && report::status(&desired, &seen, &later, &seen.status) == *seen.status
    }
}

/// Plans until the plan wants no read that it lacks. A destructive one wants live facts, so the
/// plan that is executed is never the one made from caches.
pub async fn decide<W: World>(
    world: &W,
    timers: &Timers,
) -> Result<(Arc<Desired>, Observed, Plan), W::Error> {
    let mut needs = Needs::new();
    loop {
        let (desired, mut seen) = world.observe(&needs).await?;
        seen.timers.clone_from(timers);
        let plan = plan(&desired, &seen);
        if plan.needs.is_subset(&seen.read) {
            return Ok((desired, seen, plan));
        }
        needs.extend(plan.needs);
    }
}

pub async fn run<W: World>(world: &W, memory: &mut Memory) -> Result<Outcome, W::Error> {
    run_noting(world, memory, |_, _| ()).await
}

/// Tells `note` of each action that is taken, even if the pass then fails.
pub async fn run_noting<W: World>(
    world: &W,
    Memory { timers, backoff }: &mut Memory,
    mut note: impl FnMut(&Desired, &Action),
) -> Result<Outcome, W::Error> {
    let (desired, seen, mut plan) = decide(world, timers).await?;
    timers.retain(|key, _| [STATUS_WRITTEN, JOB_SUBMITTED].contains(key));
    timers.extend(&plan.timers);

    // The ledger is stored before any action, so that an operator that crashes after one knows of
    // it.
    let mut stored = seen.status.clone();
    if plan.ledger != stored.ledger {
        stored = Arc::new(report::status(&desired, &seen, &plan, &stored));
        world.write_status(&stored).await?;
        timers.insert(STATUS_WRITTEN, seen.now);
    }

    backoff.follow_spec(seen.lifecycle.generation);
    let (mut done, mut failures) = (Vec::new(), Vec::new());
    let steps: Vec<_> =
        plan.steps.iter().map(|step| take(world, &desired, &seen, backoff, step)).collect();
    let mut results = stream::iter(steps).buffered(STEPS_AT_ONCE);
    while let Some((taken, failure)) = results.next().await {
        taken.iter().for_each(|action| note(&desired, action));
        done.extend_from_slice(taken);
        failures.extend(failure);
    }
    drop(results);
    let failures =
        failures.into_iter().map(|(action, it)| (report::describe(&desired, action), it));
    backoff.record(
        failures.collect(),
        seen.now,
        (desired.spec.storage_heartbeat() * 2).min(SLOWEST_POLL),
    );
    for (reason, is_stalled) in backoff.reasons(seen.now) {
        plan.stalled.extend(is_stalled.then(|| reason.clone()));
        plan.reasons.push(reason);
    }

    if done
        .iter()
        .any(|action| matches!(action, Action::MoveData { .. } | Action::RecoverJob { .. }))
    {
        timers.insert(JOB_SUBMITTED, seen.now);
    }
    let age = |key| Duration::try_from(seen.now.duration_since(*timers.get(&key)?)).ok();
    let mut next = next_look(&desired, &plan, done.iter().any(changes_metad), age(JOB_SUBMITTED));
    if let Some(due) = backoff.next_try(seen.now) {
        next = next.min(due.max(QUICKEST_POLL));
    }

    let status = report::status(&desired, &seen, &plan, &stored);
    let is_gone = seen.lifecycle.deleting
        && done.iter().any(|it| matches!(it, Action::RemoveFinalizer { .. }));
    if status != *stored && !is_gone {
        match age(STATUS_WRITTEN)
            .and_then(|age| progress_interval(&desired, &plan).checked_sub(age))
        {
            Some(due) if report::differs_in_progress_only(&status, &stored) => {
                next = next.min(due.max(QUICKEST_POLL));
            }
            _ => {
                world.write_status(&status).await?;
                timers.insert(STATUS_WRITTEN, seen.now);
            }
        }
    }
    Ok(Outcome { desired, seen, plan, done, status, next })
}

async fn take<'a, W: World>(
    world: &W,
    desired: &Desired,
    seen: &Observed,
    backoff: &Backoff,
    step: &'a [Action],
) -> (&'a [Action], Option<(&'a Action, Failure)>) {
    for (index, action) in step.iter().enumerate() {
        let known = (!backoff.is_empty()).then(|| report::describe(desired, action));
        let outcome = match known.and_then(|action| backoff.holds_back(&action, seen.now)) {
            Some(failure) => Err(failure),
            None => world.execute(desired, seen, action).await,
        };
        if let Err(failure) = outcome {
            return (&step[..index], Some((action, failure)));
        }
    }
    (step, None)
}

/// Progress is written sooner while data moves, because `kubectl nebula scale --wait` shows it.
fn progress_interval(desired: &Desired, plan: &Plan) -> Duration {
    match plan.movement {
        Some(_) => QUICKEST_PROGRESS,
        None => desired.spec.storage_heartbeat().clamp(QUICKEST_PROGRESS, SLOWEST_PROGRESS),
    }
}

/// Whether an action changes NebulaGraph, which no watch reports, so that the next pass must follow
/// soon.
fn changes_metad(action: &Action) -> bool {
    matches!(
        action,
        Action::RegisterHost { .. }
            | Action::DropHost { .. }
            | Action::AddZoneToSpace { .. }
            | Action::StopJob { .. }
            | Action::BalanceLeaders { .. }
            | Action::HandOverLeaders { .. }
            | Action::CreateSpace { .. }
            | Action::GenerateRootSecret
            | Action::SetPassword { .. }
    )
}

/// NebulaGraph changes at the pace of its heartbeat, so polling follows that. A young job is polled
/// sooner, so that its end is seen at most an eighth of its length late.
fn next_look(desired: &Desired, plan: &Plan, at_once: bool, job_age: Option<Duration>) -> Duration {
    let heartbeat = desired.spec.storage_heartbeat();
    if at_once {
        QUICKEST_POLL
    } else if plan.reasons.iter().any(Reason::needs_polling) {
        let usual = (heartbeat / 4).min(Duration::from_secs(2));
        job_age.map_or(usual, |age| (age / 8).max(QUICKEST_POLL).min(usual))
    } else {
        (heartbeat * 5 / 2).min(SLOWEST_POLL)
    }
}
