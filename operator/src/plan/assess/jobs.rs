//! What metad's jobs can still do. They are judged by moves and placement, never by state alone:
//! a job within zones stays running when done, a stopped one goes on moving, and one whose meta
//! leader is gone keeps its state for ever.

use nebula_meta_client::Host;

use nebula_crds::Component;
use nebula_meta_client::proto::{Job, JobKind, JobState, Move, MoveState};

use super::cluster::Cluster;
use crate::facts::{Catalogue, Space, StorageHost};

pub(crate) struct Jobs<'a> {
    pub(crate) spaces: Vec<SpaceJobs<'a>>,
}

pub(crate) struct SpaceJobs<'a> {
    pub(crate) space: &'a Space,
    /// The jobs of any kind that can still run, newest first.
    pub(crate) live: Vec<&'a Job>,
    /// For how many settle times nothing has changed in the space's jobs.
    pub(crate) stalled_for: u128,
    /// SafeJobs: a storaged deletes a partition when it hears that it has left, even if it is on its
    /// way back by then. So hosts and placement must have stood still for three heartbeats.
    pub(crate) is_stable: bool,
}

pub(crate) fn moves_data(job: &Job) -> bool {
    matches!(job.kind(), JobKind::AcrossZones | JobKind::WithinZones)
}

pub(crate) fn pending_moves(job: &Job) -> impl Iterator<Item = &Move> {
    job.moves.iter().filter(|one| one.state() == MoveState::Pending)
}

/// The host that a probe names. No space has it, so metad can make no plan.
pub fn probe_host() -> Host {
    Host::new("probe.nebula-operator.invalid", 1)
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
    pub(crate) fn of(cluster: &Cluster<'_>, catalogue: &'a Catalogue) -> Self {
        let leader =
            cluster.pod(Component::Metad, catalogue.leader).and_then(|pod| pod.running_since());
        let spaces = catalogue
            .spaces
            .iter()
            .map(|space| SpaceJobs::of(cluster, catalogue, space, (catalogue.leader, leader)));
        Self { spaces: spaces.collect() }
    }

    fn live(&self) -> impl Iterator<Item = (&SpaceJobs<'a>, &'a Job)> {
        self.spaces.iter().flat_map(|jobs| jobs.live.iter().map(move |job| (jobs, *job)))
    }

    pub(crate) fn data_is_moving(&self) -> bool {
        self.spaces.iter().any(SpaceJobs::data_is_moving)
    }

    /// DrainFirst: placement changes only at the end of a move, so its target looks empty till then.
    pub(crate) fn may_move_to(&self, host: &StorageHost) -> bool {
        self.live().any(|(_, job)| pending_moves(job).any(|one| one.target == host.index))
    }

    /// The first job across zones whose plan is not made yet.
    pub(crate) fn awaiting_plan(&self) -> Option<(&'a Space, &'a Job)> {
        let found =
            self.live().find(|(_, job)| job.kind() == JobKind::AcrossZones && is_unplanned(job));
        found.map(|(jobs, job)| (jobs.space, job))
    }

    /// The job on which metad's planner loops for ever. It has been planning for three settle
    /// times, and by then two probes would have shown that it merely lost its meta leader.
    pub(crate) fn hung_planner(&self) -> Option<(&'a Space, &'a Job)> {
        let found = self.live().find(|(jobs, job)| {
            let is_planning = job.state() == JobState::Running && job.moves.is_empty();
            job.kind() == JobKind::AcrossZones && is_planning && jobs.stalled_for >= 3
        });
        found.map(|(jobs, job)| (jobs.space, job))
    }

    pub(crate) fn any_unplanned(&self) -> bool {
        self.live().any(|(_, job)| is_unplanned(job))
    }
}

impl<'a> SpaceJobs<'a> {
    fn of(
        cluster: &Cluster<'_>,
        catalogue: &Catalogue,
        space: &'a Space,
        leader: impl std::hash::Hash,
    ) -> Self {
        let settle = cluster.settle_time();
        let open = |job: &&Job| job.state() != JobState::Finished;
        let progress = |job: &Job| (job.id, job.state, pending_moves(job).count());
        let standing: Vec<_> = space.jobs.iter().filter(open).map(progress).collect();
        let stalled = cluster.lasted(("jobs", space.id, standing, &leader));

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
        let is_stable =
            cluster.lasted(("is_stable", space.id, hosts, last_moves, &leader)) >= settle;
        Self {
            space,
            live,
            stalled_for: stalled.as_millis() / settle.as_millis().max(1),
            is_stable,
        }
    }

    pub(crate) fn data_is_moving(&self) -> bool {
        self.live.iter().any(|job| moves_data(job))
    }

    /// While one of these is on record, metad refuses every other data job in the space.
    pub(crate) fn failed(&self) -> impl Iterator<Item = &'a Job> + use<'a> {
        self.space.jobs.iter().filter(|job| moves_data(job) && job.state() == JobState::Failed)
    }

    /// Whether a job is over and must still be stopped. metad refuses new jobs in a space while a
    /// failed probe is on record, refuses backups while any job shows as running, and could start a
    /// queued one later. One that found nothing to do looks as if it were still planning.
    pub(crate) fn needs_cleanup(&self, job: &Job) -> bool {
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
}
