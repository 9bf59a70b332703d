//! What metad's jobs can still do. They are judged by moves and placement, never by state alone:
//! a job within zones stays running when done, a stopped one goes on moving, and one whose meta
//! leader is gone keeps its state for ever.

use nebula_crds::Component;
use nebula_meta_client::proto::{Job, JobKind, JobState, Move, MoveState};

use super::{Action, Planner, PodRef, Reason, SpaceRef, Why, probe_host};
use crate::facts::{Catalogue, Space, StorageHost};

pub(super) struct Jobs<'a> {
    catalogue: &'a Catalogue,
    pub(super) spaces: Vec<SpaceJobs<'a>>,
}

pub(super) struct SpaceJobs<'a> {
    pub(super) space: &'a Space,
    /// The jobs of any kind that can still run, newest first.
    pub(super) live: Vec<&'a Job>,
    /// For how many settle times nothing has changed in the space's jobs.
    stalled_for: u128,
    /// SafeJobs: a storaged deletes a partition when it hears that it has left, even if it is on its
    /// way back by then. So hosts and placement must have stood still for three heartbeats.
    pub(super) calm: bool,
}

pub(super) fn moves_data(job: &Job) -> bool {
    matches!(job.kind(), JobKind::AcrossZones | JobKind::WithinZones)
}

pub(super) fn pending_moves(job: &Job) -> impl Iterator<Item = &Move> {
    job.moves.iter().filter(|one| one.state() == MoveState::Pending)
}

fn is_probe(job: &Job) -> bool {
    job.removes == [probe_host()]
}

/// Data jobs start in turn, so one that has started proves that all before it are over.
fn is_superseded(job: &Job, space: &Space) -> bool {
    space.jobs.iter().take_while(|later| later.id > job.id).any(|later| {
        let started = later.started_at != 0 && later.state() != JobState::Queued;
        moves_data(later) && started && later.started_at >= job.started_at
    })
}

/// Whether its plan is still to be made, or being made, so that it may pick any host.
fn is_unplanned(job: &Job) -> bool {
    moves_data(job) && !is_probe(job) && (job.moves.is_empty() || job.state() == JobState::Queued)
}

impl<'a> Jobs<'a> {
    pub(super) fn survey(p: &mut Planner<'_>, catalogue: &'a Catalogue) -> Self {
        let leader = p.pod(Component::Metad, catalogue.leader).and_then(|pod| pod.running_since());
        let spaces = catalogue
            .spaces
            .iter()
            .map(|space| SpaceJobs::survey(p, catalogue, space, (catalogue.leader, leader)));
        Self { catalogue, spaces: spaces.collect() }
    }

    fn live(&self) -> impl Iterator<Item = (&SpaceJobs<'a>, &'a Job)> {
        self.spaces.iter().flat_map(|jobs| jobs.live.iter().map(move |job| (jobs, *job)))
    }

    pub(super) fn data_is_moving(&self) -> bool {
        self.spaces.iter().any(SpaceJobs::data_is_moving)
    }

    /// DrainFirst: placement changes only at the end of a move, so its target looks empty till then.
    pub(super) fn may_move_to(&self, host: &StorageHost) -> bool {
        self.live().any(|(_, job)| pending_moves(job).any(|one| one.target == host.index))
    }

    pub(super) fn any_unplanned(&self) -> bool {
        self.live().any(|(_, job)| is_unplanned(job))
    }

    /// SafeJobs: a job is planned when it starts, and one more or less host can make it spin.
    pub(super) fn allow_membership_change(&self, p: &mut Planner<'_>) -> bool {
        let spins = |job: &Job| job.kind() == JobKind::AcrossZones && is_unplanned(job);
        let Some((jobs, job)) = self.live().find(|(_, job)| spins(job)) else { return true };
        p.say(Reason::WaitingForJob { space: jobs.space.name.clone(), job: job.id });
        false
    }

    /// Asks after every data job that has stood still, and stops those that are known to be over.
    pub(super) fn probe_stalled(&self, p: &mut Planner<'_>, submissions: &[Action]) {
        for jobs in &self.spaces {
            for job in jobs.space.jobs.iter().filter(|job| jobs.is_litter(job)) {
                jobs.stop(p, job);
            }
            // metad recovers no job that has a newer one after it, and a probe is one.
            let recovers = |action: &Action| matches!(action, Action::RecoverJob { space, .. } if space.id == jobs.space.id);
            if jobs.data_is_moving() && !submissions.iter().any(recovers) {
                jobs.probe_if_stalled(p);
            }
        }
    }

    /// Reports a hung planner, and with `enableAutoFailover` ends it. Returns whether there is one.
    pub(super) fn report_spin(&self, p: &mut Planner<'_>) -> bool {
        let hangs = |(jobs, job): &(&SpaceJobs<'_>, &Job)| {
            // By now two probes would have shown up an orphan.
            let planning = job.state() == JobState::Running && job.moves.is_empty();
            job.kind() == JobKind::AcrossZones && planning && jobs.stalled_for >= 3
        };
        let Some((jobs, job)) = self.live().find(hangs) else { return false };
        let leader = self.catalogue.leader;
        let metad = p.desired.names.pod(Component::Metad, leader);
        p.say(Reason::PlannerSpinning { space: jobs.space.name.clone(), job: job.id, metad });

        let pod = p.pod(Component::Metad, leader).filter(|pod| !pod.terminating);
        if let Some(pod) = pod.filter(|_| p.desired.spec.enable_auto_failover == Some(true))
            && super::last_copy::allows_stop(p, Component::Metad, leader)
            && super::roll::other_metads_are_caught_up(p, leader)
        {
            // It does not exit on SIGTERM.
            let pod = PodRef::to(Component::Metad, leader, pod);
            p.act(Action::DeletePod { pod, why: Why::PlannerSpin, grace_seconds: Some(1) });
        }
        true
    }
}

impl<'a> SpaceJobs<'a> {
    fn survey(
        p: &mut Planner<'_>,
        catalogue: &Catalogue,
        space: &'a Space,
        leader: impl std::hash::Hash,
    ) -> Self {
        let settle = p.settle_time();
        let open = |job: &&Job| job.state() != JobState::Finished;
        let progress = |job: &Job| (job.id, job.state, pending_moves(job).count());
        let standing: Vec<_> = space.jobs.iter().filter(open).map(progress).collect();
        let stalled = p.lasted(("jobs", space.id, standing, &leader));

        let can_run = |job: &&Job| match job.state() {
            // metad calls a job failed only when all of its moves have ended, or after a restart.
            JobState::Finished | JobState::Failed => false,
            JobState::Stopped => pending_moves(job).next().is_some(),
            // With no moves, it is either planning or found nothing to do.
            JobState::Running if job.kind() == JobKind::WithinZones && !is_probe(job) => {
                pending_moves(job).next().is_some() || (job.moves.is_empty() && stalled < settle)
            }
            JobState::Running | JobState::Queued | JobState::Unknown => true,
        };
        let live =
            space.jobs.iter().filter(can_run).filter(|job| !is_superseded(job, space)).collect();

        let mut hosts: Vec<_> = catalogue
            .hosts_of(space)
            .map(|host| (&host.address, host.online, space.copies_on(host)))
            .collect();
        hosts.sort_by_key(|(address, ..)| (&address.name, address.port));
        let last_moves = space.jobs.iter().find(|job| !job.moves.is_empty());
        let last_moves = last_moves
            .map(|job| (job.id, job.moves.iter().map(|one| one.state).collect::<Vec<_>>()));
        // No storaged hears anything while metad is down, so a new leader restarts the wait too.
        let calm = p.lasted(("calm", space.id, hosts, last_moves, &leader)) >= settle;
        Self { space, live, stalled_for: stalled.as_millis() / settle.as_millis().max(1), calm }
    }

    pub(super) fn data_is_moving(&self) -> bool {
        self.live.iter().any(|job| moves_data(job))
    }

    /// A spent probe blocks other jobs. An orphan blocks backups, and a queued one could be revived.
    /// One that found nothing to do would look, to each new operator, as if it were still planning.
    fn is_litter(&self, job: &Job) -> bool {
        let is_over = moves_data(job) && !self.live.iter().any(|live| live.id == job.id);
        let did_its_moves = job.kind() == JobKind::WithinZones
            && !job.moves.is_empty()
            && pending_moves(job).next().is_none();
        match job.state() {
            JobState::Failed => is_probe(job),
            JobState::Queued | JobState::Running => is_over && !did_its_moves,
            _ => false,
        }
    }

    pub(super) fn stop(&self, p: &mut Planner<'_>, job: &Job) {
        let stop = Action::StopJob { space: SpaceRef::to(self.space), job: job.id };
        if !p.plan.actions().any(|action| *action == stop) {
            p.act(stop);
        }
    }

    /// A failed data job blocks all others. Returns whether there was one.
    pub(super) fn stop_failed(&self, p: &mut Planner<'_>) -> bool {
        let failed =
            self.space.jobs.iter().filter(|job| moves_data(job) && job.state() == JobState::Failed);
        failed.map(|job| self.stop(p, job)).count() > 0
    }

    /// No field marks an orphan, so ask. While a job is in flight, metad answers a submission of its
    /// kind with its id and adds nothing. Otherwise the probe starts, fails for want of a plan, and
    /// supersedes the orphan. It is asked once in each settle time.
    pub(super) fn probe_if_stalled(&self, p: &mut Planner<'_>) {
        if self.stalled_for == 0 || self.stop_failed(p) {
            return;
        }
        let round = ("probe", self.space.id, self.stalled_for);
        if p.lasted(round).is_zero() && !p.met_before(round) {
            // Behind a job of another kind it queues, and only one within zones may do so harmlessly.
            let across_zones = self.live.iter().all(|job| job.kind() == JobKind::AcrossZones);
            let probe = Action::Probe { space: SpaceRef::to(self.space), across_zones };
            if !p.plan.actions().any(|action| *action == probe) {
                p.act(probe);
            }
        }
    }
}
