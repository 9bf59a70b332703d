//! Job records, and the calls that make and change them.

use std::time::Duration;

use super::{CallError, ErrorCode, JobId, Model, PartId, Reply, SpaceId, Trap, Write};
use crate::Addr;

/// A job's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    /// Type 6: moves partitions within zones, and stays RUNNING when it is done.
    DataBalance,
    /// Type 9: evens out the leaders of all spaces.
    LeaderBalance,
    /// Type 10: moves partitions between zones.
    ZoneBalance,
    /// Any other type, such as a compaction, which only occupies its space for a while.
    Other(i32),
}

impl JobKind {
    /// The type with that number.
    pub fn from_number(number: i32) -> Self {
        match number {
            6 => Self::DataBalance,
            9 => Self::LeaderBalance,
            10 => Self::ZoneBalance,
            other => Self::Other(other),
        }
    }

    /// Its number on the wire.
    pub fn number(self) -> i32 {
        match self {
            Self::DataBalance => 6,
            Self::LeaderBalance => 9,
            Self::ZoneBalance => 10,
            Self::Other(number) => number,
        }
    }

    /// Whether it is type 6 or 10.
    pub fn moves_data(self) -> bool {
        matches!(self, Self::DataBalance | Self::ZoneBalance)
    }
}

/// What a job's record says; `as i32` gives the number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobStatus {
    /// Waiting, or orphaned while it waited.
    Queue = 1,
    /// Running, spinning, orphaned, or a type 6 job that is done.
    Running = 2,
    /// Ended well.
    Finished = 3,
    /// Ended badly.
    Failed = 4,
    /// Stopped, though moves may still be under way.
    Stopped = 5,
}

/// What a task's record says; `as i32` gives the number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskResult {
    /// The partition has moved.
    Succeeded = 0,
    /// It failed, and nothing was rolled back.
    Failed = 1,
    /// Waiting, under way, or cut off for good by a change of meta leader.
    InProgress = 2,
    /// Skipped.
    Invalid = 3,
}

/// One copy of one partition changing hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    /// The space.
    pub space: SpaceId,
    /// The partition.
    pub part: PartId,
    /// The host it leaves.
    pub source: Addr,
    /// The host it goes to.
    pub target: Addr,
}

/// The record of one move.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    /// What is to move.
    pub movement: Move,
    /// How it went.
    pub result: TaskResult,
    /// When it began.
    pub started: Option<Duration>,
    /// When it ended.
    pub stopped: Option<Duration>,
    /// Placement has changed, so a rerun has only the last steps left.
    pub(super) placed: bool,
}

/// The record of one job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    /// Its id.
    pub id: JobId,
    /// The space it is filed under.
    pub space: SpaceId,
    /// Its type.
    pub kind: JobKind,
    /// Its parameters, as submitted.
    pub paras: Vec<String>,
    /// Its status.
    pub status: JobStatus,
    /// Its code, which says less than its status.
    pub code: ErrorCode,
    /// When it last began to run.
    pub started: Option<Duration>,
    /// When it last ended or was stopped.
    pub stopped: Option<Duration>,
    /// Its plan. Over the wire only SHOW carries it.
    pub tasks: Vec<Task>,
}

impl Model {
    /// ADD. Returns the id of a like job that is in flight, whatever hosts that one names.
    pub fn add_job(
        &mut self,
        metad: &Addr,
        space: SpaceId,
        kind: JobKind,
        paras: Vec<String>,
    ) -> Reply<JobId> {
        self.write(metad, Write::AddJob { space, kind, paras: paras.clone() }, |model| {
            model.check_space(space)?;
            if let Some(id) = model.like_job_in_flight(space, kind, &paras) {
                return Ok(id);
            }
            let in_the_way = |job: &Job| job.kind.moves_data() && job.status == JobStatus::Failed;
            if kind.moves_data() && model.jobs_of(space).any(in_the_way) {
                return Err(ErrorCode::JobNeedRecover.into());
            }
            let id = model.catalogue.next_id();
            let job = Job {
                id,
                space,
                kind,
                paras,
                status: JobStatus::Queue,
                code: ErrorCode::JobSubmitted,
                started: None,
                stopped: None,
                tasks: Vec::new(),
            };
            model.catalogue.jobs.insert(id, job);
            model.enqueue(id, false);
            Ok(id)
        })
    }

    /// SHOW.
    pub fn show_job(&self, metad: &Addr, space: SpaceId, id: JobId) -> Reply<&Job> {
        self.admit_read(metad)?;
        Ok(self.find_job(space, id)?)
    }

    /// SHOW_All, newest first.
    pub fn show_jobs(&self, metad: &Addr, space: SpaceId) -> Reply<Vec<&Job>> {
        self.admit_read(metad)?;
        self.check_space(space)?;
        Ok(self.jobs_of(space).rev().collect())
    }

    /// STOP. Moves that are under way carry on.
    pub fn stop_job(&mut self, metad: &Addr, space: SpaceId, id: JobId) -> Reply<()> {
        self.write(metad, Write::StopJob(space, id), |model| {
            let &Job { kind, status, .. } = model.find_job(space, id)?;
            if status == JobStatus::Finished || (status == JobStatus::Failed && !kind.moves_data())
            {
                return Err(ErrorCode::JobAlreadyFinish.into());
            } else if kind == JobKind::LeaderBalance && model.scheduler.is_running(id) {
                return Err(ErrorCode::JobNotStoppable.into());
            } else if kind == JobKind::DataBalance && model.scheduler.is_planning(id) {
                model.spring(Trap::StoppedTooEarly(space, id));
                model.stop(metad);
                return Err(CallError::NoReply);
            }
            model.scheduler.stop(id);
            if let Some(job) = model.catalogue.jobs.get_mut(&id) {
                job.status = JobStatus::Stopped;
                job.started.get_or_insert(model.now);
                job.stopped = Some(model.now);
            }
            Ok(())
        })
    }

    /// RECOVER, of all the space's jobs if `ids` is empty. Returns how many were queued again.
    pub fn recover_jobs(&mut self, metad: &Addr, space: SpaceId, ids: &[JobId]) -> Reply<usize> {
        self.write(metad, Write::RecoverJobs(space, ids.to_vec()), |model| {
            model.check_space(space)?;
            let has_ended =
                |job: &&Job| !matches!(job.status, JobStatus::Queue | JobStatus::Running);
            let ended = || model.jobs_of(space).filter(has_ended);
            let latest_plan = ended().rfind(|job| job.kind.moves_data()).map(|job| job.id);
            let candidates: Vec<_> = ended()
                .filter(|job| job.status != JobStatus::Finished)
                .filter(|job| ids.is_empty() || ids.contains(&job.id))
                .filter(|job| !job.kind.moves_data() || Some(job.id) == latest_plan)
                .map(|job| (job.id, job.kind, job.paras.clone()))
                .collect();
            let mut recovered = 0;
            for (id, kind, paras) in candidates {
                if model.like_job_in_flight(space, kind, &paras).is_none() {
                    model.enqueue(id, true);
                    recovered += 1;
                }
            }
            Ok(recovered)
        })
    }

    fn like_job_in_flight(&self, space: SpaceId, kind: JobKind, paras: &[String]) -> Option<JobId> {
        self.scheduler.in_flight(space).find(|id| {
            let job = self.catalogue.jobs.get(id);
            job.is_some_and(|job| job.kind == kind && (kind.moves_data() || job.paras == paras))
        })
    }

    fn jobs_of(&self, space: SpaceId) -> impl DoubleEndedIterator<Item = &Job> {
        self.jobs().filter(move |job| job.space == space)
    }

    fn find_job(&self, space: SpaceId, id: JobId) -> Result<&Job, ErrorCode> {
        self.check_space(space)?;
        if id == 0 {
            return Err(ErrorCode::InvalidParm);
        }
        self.catalogue
            .jobs
            .get(&id)
            .filter(|job| job.space == space)
            .ok_or(ErrorCode::JobNotInSpace)
    }

    fn check_space(&self, space: SpaceId) -> Result<(), ErrorCode> {
        self.space(space).map(|_| ()).ok_or(ErrorCode::SpaceNotFound)
    }
}
