//! Sees one space's data job through: submit, watch, stop, recover or replace, with backoff.

use std::{collections::BTreeSet, time::Duration};

use nebula_crds::{Attempt, Component::Storaged, LeaderDebt, SpaceDebt};
use nebula_meta_client::proto::{Job, JobKind, JobState, Move, MoveState};

use super::{
    Action, Planner, Reason, SpaceRef,
    drain::{Wish, copies_to_move},
    jobs::{SpaceJobs, moves_data, pending_moves},
};
use crate::facts::{Catalogue, StorageHost, stored_time};

/// Single moves fail now and then on a healthy cluster.
const TRIES_BEFORE_DEGRADED: i32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_secs(3);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

/// Bounds how many spaces start moving data, and collects those that do.
pub(super) struct Gate {
    pub(super) free_slots: usize,
    pub(super) submissions: Vec<Action>,
}

/// The job that an attempt made. The id that a submission returns proves nothing: it may be
/// someone else's, and the reply may be lost.
fn job_of<'a>(jobs: &SpaceJobs<'a>, attempt: &Attempt) -> Option<&'a Job> {
    let kind = if attempt.across_zones { JobKind::AcrossZones } else { JobKind::WithinZones };
    let ordinal = |name: &str| name.split('.').next()?.rsplit('-').next()?.parse().ok();
    let named = |job: &Job| {
        job.removes.iter().map(|host| ordinal(&host.name)).collect::<Option<BTreeSet<u32>>>()
    };
    let later = jobs.space.jobs.iter().rev().filter(|job| job.id > attempt.after_job);
    later.into_iter().find(|job| job.kind() == kind && named(job).as_ref() == Some(&attempt.hosts))
}

fn unfinished_moves(job: &Job) -> impl Iterator<Item = &Move> {
    job.moves.iter().filter(|one| one.state() != MoveState::Done)
}

pub(super) fn ended_well(jobs: &SpaceJobs<'_>, attempt: &Attempt) -> bool {
    job_of(jobs, attempt).is_some_and(|job| {
        let stopped_by_us = job.kind() == JobKind::WithinZones && job.error.is_none();
        let ended =
            job.state() == JobState::Finished || (stopped_by_us && job.state() != JobState::Failed);
        ended && unfinished_moves(job).next().is_none() && !jobs.live.contains(&job)
    })
}

/// Takes the next step toward `wish`, or tidies up if there is none. Returns whether work remains.
pub(super) fn pursue(
    p: &mut Planner<'_>,
    catalogue: &Catalogue,
    jobs: &SpaceJobs<'_>,
    wish: Option<Wish>,
    debt: &mut SpaceDebt,
    gate: &mut Gate,
) -> bool {
    let space = jobs.space;
    let ours = debt.attempt.as_ref().and_then(|attempt| Some((attempt, job_of(jobs, attempt)?)));
    let waiting_for = |job: &Job| Reason::WaitingForJob { space: space.name.clone(), job: job.id };

    if let Some((attempt, job)) = ours.filter(|(_, job)| job.state() == JobState::Running) {
        let is_done = job.kind() == JobKind::WithinZones && !jobs.live.contains(&job);
        let is_orphaned = attempt.metad != leader_name(p, catalogue);
        // SafeJobs: a STOP before the plan is made crashes metad, so only one with moves is cut short.
        if is_done
            || (!job.moves.is_empty() && (is_orphaned || is_unwanted(p, catalogue, attempt, job)))
        {
            jobs.stop(p, job);
            p.say(waiting_for(job));
            return true;
        }
    }
    let Some(wish) = wish else {
        let failed =
            ours.is_some_and(|(_, job)| job.state() == JobState::Failed) && jobs.stop_failed(p);
        let open = ours.filter(|(_, job)| failed || jobs.live.contains(job));
        open.iter().for_each(|(_, job)| p.say(waiting_for(job)));
        return open.is_some();
    };

    let drains = copies_to_move(p, catalogue, space) > 0;
    let replicas = i32::try_from(p.wanted(Storaged)).unwrap_or(i32::MAX);
    let left = i32::try_from(wish.left).unwrap_or(i32::MAX);
    // The last attempt, if it was at this same work and moved nothing.
    let fruitless = debt.attempt.as_ref().filter(|last| {
        (last.drains, last.across_zones, last.replicas) == (drains, wish.across_zones, replicas)
            && left >= last.left
    });
    let in_flight = ours.is_some_and(|(_, job)| jobs.live.contains(&job));
    let error = fruitless.and_then(|last| match in_flight {
        true => last.last_error.clone(),
        false => Some(failure(catalogue, ours.map(|(_, job)| job))),
    });
    let failures = fruitless.map_or(0, |last| last.tries - i32::from(in_flight));
    if let Some(error) = error.clone().filter(|_| failures >= TRIES_BEFORE_DEGRADED) {
        p.say(Reason::JobFailing { space: space.name.clone(), tries: failures, error });
    }

    let recovery = ours.filter(|(attempt, job)| is_recoverable(p, catalogue, jobs, attempt, job));
    if recovery.is_none() {
        if jobs.stop_failed(p) {
            return true;
        }
        // SafeJobs: only into an idle space, for a job that waits is planned on other facts.
        if let Some(job) = jobs.live.first() {
            if !jobs.data_is_moving() {
                jobs.probe_if_stalled(p);
            }
            if !in_flight {
                p.say(waiting_for(job));
            }
            return true;
        }
    }
    let backing_off = fruitless
        .is_some_and(|last| last.at.as_ref().is_some_and(|at| p.since(at.0) < backoff(last.tries)));
    let takes_a_slot = !jobs.data_is_moving();
    if backing_off
        || !jobs.calm
        || !hosts_are_steady(p, catalogue, jobs)
        || (takes_a_slot && gate.free_slots == 0)
    {
        return true;
    }

    let attempt = Attempt {
        after_job: space.jobs.first().map_or(0, |job| job.id),
        drains,
        across_zones: wish.across_zones,
        hosts: wish.hosts.clone(),
        replicas,
        metad: leader_name(p, catalogue),
        left,
        tries: fruitless.map_or(1, |last| last.tries.saturating_add(1)),
        last_error: error,
        at: Some(stored_time(p.seen.now)),
    };
    let (attempt, submission) = match recovery {
        Some((last, job)) => (
            Attempt {
                after_job: last.after_job,
                across_zones: last.across_zones,
                hosts: last.hosts.clone(),
                ..attempt
            },
            Action::RecoverJob { space: SpaceRef::to(space), job: job.id },
        ),
        None => {
            let loaded = |ordinal: &&u32| {
                catalogue.host(**ordinal).is_some_and(|host| space.copies_on(host) > 0)
            };
            debt.emptied.extend(wish.hosts.iter().filter(loaded));
            (
                attempt,
                Action::MoveData {
                    space: SpaceRef::to(space),
                    across_zones: wish.across_zones,
                    emptying: wish.hosts,
                },
            )
        }
    };
    if debt.attempt.as_ref().is_some_and(|last| (last.drains, last.replicas) != (drains, replicas))
    {
        debt.total = 0;
    }
    debt.attempt = Some(attempt);
    p.plan.ledger.leaders = Some(LeaderDebt { data_moved: true, ..LeaderDebt::default() });
    gate.free_slots -= usize::from(takes_a_slot);
    gate.submissions.push(submission);
    true
}

fn leader_name(p: &Planner<'_>, catalogue: &Catalogue) -> String {
    p.desired.names.pod(nebula_crds::Component::Metad, catalogue.leader)
}

/// Whether the user has changed their mind since the job was planned.
fn is_unwanted(p: &Planner<'_>, catalogue: &Catalogue, attempt: &Attempt, job: &Job) -> bool {
    let was_leaving = |ordinal: &u32| i64::from(*ordinal) >= attempt.replicas.into();
    attempt.hosts.range(..p.wanted(Storaged)).any(was_leaving)
        || unfinished_moves(job).any(|one| p.is_leaving(catalogue.at(one.target)))
}

/// A move that failed midway can leave raft's members unlike metad's, which only running that same
/// move again repairs. But a job without moves fails each time, and a plan may itself be at fault.
fn is_recoverable(
    p: &Planner<'_>,
    catalogue: &Catalogue,
    jobs: &SpaceJobs<'_>,
    attempt: &Attempt,
    job: &Job,
) -> bool {
    let is_over = match job.state() {
        JobState::Failed => true,
        JobState::Stopped => {
            pending_moves(job).next().is_none() || attempt.metad != leader_name(p, catalogue)
        }
        _ => false,
    };
    let can_land =
        |one: &Move| catalogue.at(one.target).is_registered() && catalogue.at(one.target).online;
    is_over
        && attempt.tries % TRIES_BEFORE_DEGRADED != 0
        && jobs.space.jobs.iter().find(|job| moves_data(job)) == Some(job)
        && jobs.live.iter().all(|live| *live == job)
        && unfinished_moves(job).next().is_some()
        && unfinished_moves(job).all(can_land)
        && !is_unwanted(p, catalogue, attempt, job)
}

/// Every move fails beside a host that is dead but still ONLINE. One that has just started is
/// about to be ONLINE, and need not be emptied.
fn hosts_are_steady(p: &mut Planner<'_>, catalogue: &Catalogue, jobs: &SpaceJobs<'_>) -> bool {
    let is_in_doubt = |host: &&StorageHost| match (host.online, p.pod_of(host)) {
        // Heartbeats that go on for this long are a better witness than a failing probe.
        (true, pod) => {
            !pod.is_some_and(|pod| pod.daemon_is_up())
                && p.lasted(("online but not up", host.ordinal)) < p.settle_time() * 4
        }
        (false, pod) => pod
            .and_then(|pod| pod.running_since())
            .is_some_and(|since| p.since(since) < p.settle_time()),
    };
    catalogue.hosts_of(jobs.space).filter(|host| host.ordinal.is_some()).filter(is_in_doubt).count()
        == 0
}

fn backoff(tries: i32) -> Duration {
    let doublings = tries.clamp(1, 10).unsigned_abs() - 1;
    (FIRST_BACKOFF * (1 << doublings)).min(LONGEST_BACKOFF)
}

fn failure(catalogue: &Catalogue, job: Option<&Job>) -> String {
    let Some(job) = job else { return "metad did not take the job".into() };
    let failed = job
        .moves
        .iter()
        .find(|one| one.state() == MoveState::Failed)
        .or_else(|| unfinished_moves(job).next());
    match (failed, &job.error) {
        (Some(one), _) => {
            let (source, target) =
                (catalogue.at(one.source).name(), catalogue.at(one.target).name());
            format!(
                "job {} failed to move partition {} from {source} to {target}",
                job.id, one.partition
            )
        }
        (None, Some(error)) => format!("job {} failed with {error}", job.id),
        (None, None) => format!("job {} ended without moving anything", job.id),
    }
}
