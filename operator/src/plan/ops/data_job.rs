//! Sees one space's data job through: submit, watch, stop, recover or replace, with backoff.

use std::{collections::BTreeSet, time::Duration};

use nebula_crds::{
    Attempt,
    Component::{Metad, Storaged},
    LeaderDebt, SpaceDebt,
};
use nebula_meta_client::proto::{Job, JobKind, JobState, Move, MoveState};

use super::{
    job_state::{AllJobs, OurJob, Step},
    job_upkeep::JobUpkeep,
    planner::Planner,
};
use crate::{
    facts::{Catalogue, stored_time},
    plan::{
        assess::{
            Cluster, copies_to_move,
            jobs::{SpaceJobs, moves_data, pending_moves},
        },
        reason::Reason,
        rules::{
            NeededJob,
            action::Action,
            safe_jobs::{self, JobSlots},
        },
    },
};

/// Single moves fail now and then on a healthy cluster.
const TRIES_BEFORE_DEGRADED: i32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_secs(3);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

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

/// What the spaces of one pass share.
pub(super) struct DataJobs<'a> {
    pub(super) catalogue: &'a Catalogue,
    pub(super) slots: JobSlots,
    pub(super) upkeep: JobUpkeep,
    /// The jobs to start or recover.
    pub(super) submissions: Vec<Action>,
    /// The spaces in which one of those is a recovery.
    pub(super) recovering: BTreeSet<i32>,
}

impl DataJobs<'_> {
    /// Takes the next step toward `needed`, or tidies up if there is none. Returns whether work remains.
    pub(super) fn advance(
        &mut self,
        p: &mut Planner<'_>,
        jobs: &SpaceJobs<'_>,
        needed: Option<NeededJob>,
        debt: &mut SpaceDebt,
    ) -> bool {
        let ours = state_of(p, self.catalogue, jobs, debt.attempt.as_ref());
        let all = AllJobs {
            any_failed: jobs.failed().next().is_some(),
            live: jobs.live.first().map(|job| job.id),
        };
        let step = ours.next_step(all, needed.is_some());
        let next = needed.filter(|_| !matches!(step, Step::Stop(_))).map(|needed| {
            let attempt = self.next_attempt(p, jobs, &needed, debt.attempt.as_ref(), ours);
            (needed, attempt)
        });
        let waiting_for = |job| Reason::WaitingForJob { space: jobs.space.name.clone(), job };
        match (step, next) {
            (Step::Finish, _) => return false,
            (Step::Stop(job), _) => {
                self.upkeep.stop(p, jobs.space, job);
                p.report(waiting_for(job));
            }
            (Step::StopFailed { report }, _) => {
                self.upkeep.stop_failed(p, jobs);
                report.into_iter().for_each(|job| p.report(waiting_for(job)));
            }
            (Step::WaitFor(job), _) => {
                // Data jobs are probed in any case. This is another kind that may never end.
                if !jobs.data_is_moving() {
                    self.upkeep.probe_if_stalled(p, jobs);
                }
                p.report(waiting_for(job));
            }
            (Step::Recover(job), Some((needed, Some(attempt)))) => {
                self.start(p, jobs, &needed, Some(job), attempt, debt)
            }
            (Step::Submit, Some((needed, Some(attempt)))) => {
                self.start(p, jobs, &needed, None, attempt, debt)
            }
            (Step::Watch | Step::Recover(_) | Step::Submit, _) => {}
        }
        true
    }

    /// The record of one more try, or `None` while the last one's backoff lasts. Reports tries that
    /// keep failing.
    fn next_attempt(
        &self,
        p: &mut Planner<'_>,
        jobs: &SpaceJobs<'_>,
        needed: &NeededJob,
        last: Option<&Attempt>,
        ours: OurJob,
    ) -> Option<Attempt> {
        let (catalogue, space) = (self.catalogue, jobs.space);
        let drains = copies_to_move(p, catalogue, space) > 0;
        let replicas = i32::try_from(p.wanted(Storaged)).unwrap_or(i32::MAX);
        let left = i32::try_from(needed.left()).unwrap_or(i32::MAX);
        // The last attempt counts as a try only if it was at this same work and moved nothing.
        let last = last.filter(|last| {
            (last.drains, last.across_zones, last.replicas)
                == (drains, needed.across_zones(), replicas)
                && left >= last.left
        });
        let last_error = last.and_then(|last| match ours.is_in_flight() {
            true => last.last_error.clone(),
            false => Some(failure(catalogue, job_of(jobs, last))),
        });
        let failures = last.map_or(0, |last| last.tries - i32::from(ours.is_in_flight()));
        if let Some(error) = last_error.clone().filter(|_| failures >= TRIES_BEFORE_DEGRADED) {
            p.report(Reason::JobFailing { space: space.name.clone(), tries: failures, error });
        }
        let is_too_soon = last.is_some_and(|last| {
            last.at.as_ref().is_some_and(|at| p.since(at.0) < backoff(last.tries))
        });
        (!is_too_soon).then(|| Attempt {
            after_job: space.jobs.first().map_or(0, |job| job.id),
            drains,
            across_zones: needed.across_zones(),
            hosts: needed.hosts().clone(),
            replicas,
            metad: leader_name(p, catalogue),
            left,
            tries: last.map_or(1, |last| last.tries.saturating_add(1)),
            last_error,
            at: Some(stored_time(p.seen.now)),
        })
    }

    /// Starts or recovers the job if the rules allow it, and records that in the ledger.
    fn start(
        &mut self,
        p: &mut Planner<'_>,
        jobs: &SpaceJobs<'_>,
        needed: &NeededJob,
        recover: Option<i32>,
        mut attempt: Attempt,
        debt: &mut SpaceDebt,
    ) {
        let Some(submission) = self.slots.start(p, self.catalogue, jobs, needed, recover) else {
            return;
        };
        let last = debt.attempt.take();
        if last
            .as_ref()
            .is_some_and(|last| (last.drains, last.replicas) != (attempt.drains, attempt.replicas))
        {
            debt.total = 0;
        }
        match last.filter(|_| recover.is_some()) {
            // A recovered job is still found by how it was first submitted.
            Some(Attempt { after_job, across_zones, hosts, .. }) => {
                attempt = Attempt { after_job, across_zones, hosts, ..attempt };
                self.recovering.insert(jobs.space.id);
            }
            None => {
                let has_data = |ordinal: &&u32| {
                    self.catalogue
                        .host(**ordinal)
                        .is_some_and(|host| jobs.space.copies_on(host) > 0)
                };
                debt.emptied.extend(needed.hosts().iter().filter(has_data));
            }
        }
        debt.attempt = Some(attempt);
        p.ledger.leaders = Some(LeaderDebt { data_moved: true, ..LeaderDebt::default() });
        self.submissions.push(submission);
    }
}

fn state_of(
    cluster: &Cluster<'_>,
    catalogue: &Catalogue,
    jobs: &SpaceJobs<'_>,
    attempt: Option<&Attempt>,
) -> OurJob {
    let Some((attempt, job)) = attempt.and_then(|it| Some((it, job_of(jobs, it)?))) else {
        return OurJob::None;
    };
    let (id, in_flight) = (job.id, jobs.live.contains(&job));
    let can_recover = is_recoverable(cluster, catalogue, jobs, attempt, job);
    let has_lost_its_leader = attempt.metad != leader_name(cluster, catalogue);
    match job.state() {
        JobState::Failed => OurJob::Failed { id, can_recover },
        JobState::Stopped => OurJob::Stopped { id, can_recover, in_flight },
        // metad never marks a job within zones as finished.
        JobState::Running if job.kind() == JobKind::WithinZones && !in_flight => {
            OurJob::Obsolete(id)
        }
        _ if safe_jobs::may_cut_short(job)
            && (has_lost_its_leader || is_unwanted(cluster, catalogue, attempt, job)) =>
        {
            OurJob::Obsolete(id)
        }
        _ if in_flight => OurJob::InFlight(id),
        _ => OurJob::Done,
    }
}

fn leader_name(cluster: &Cluster<'_>, catalogue: &Catalogue) -> String {
    cluster.desired.names.pod(Metad, catalogue.leader)
}

/// Whether the user has changed their mind since the job was planned.
fn is_unwanted(cluster: &Cluster<'_>, catalogue: &Catalogue, attempt: &Attempt, job: &Job) -> bool {
    let was_leaving = |ordinal: &u32| i64::from(*ordinal) >= attempt.replicas.into();
    attempt.hosts.range(..cluster.wanted(Storaged)).any(was_leaving)
        || unfinished_moves(job).any(|one| cluster.is_leaving(catalogue.at(one.target)))
}

/// A move that failed midway can leave raft's members unlike metad's, which only running that same
/// move again repairs. But a job without moves fails each time, and a plan may itself be at fault.
fn is_recoverable(
    cluster: &Cluster<'_>,
    catalogue: &Catalogue,
    jobs: &SpaceJobs<'_>,
    attempt: &Attempt,
    job: &Job,
) -> bool {
    let is_over = match job.state() {
        JobState::Failed => true,
        JobState::Stopped => {
            pending_moves(job).next().is_none() || attempt.metad != leader_name(cluster, catalogue)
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
        && !is_unwanted(cluster, catalogue, attempt, job)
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
