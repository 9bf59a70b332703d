//! The job queue, which lives in the memory of one metad and is lost with it.

use std::{collections::BTreeMap, time::Duration};

use super::{
    ErrorCode, JobId, JobKind, JobStatus, Model, Move, SpaceId, Task, TaskResult, Trap,
    moves::Moves,
    planner::{self, NoPlan},
};

#[derive(Clone, Debug, Default)]
pub(super) struct Scheduler {
    /// The process it belongs to.
    pub owner: u64,
    queue: Vec<Queued>,
    /// A space runs one job at a time.
    pub runs: BTreeMap<SpaceId, Run>,
}

#[derive(Clone, Copy, Debug)]
struct Queued {
    job: JobId,
    space: SpaceId,
    ready_at: Duration,
    recovering: bool,
    urgent: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Run {
    pub job: JobId,
    pub phase: Phase,
}

#[derive(Clone, Debug)]
pub(super) enum Phase {
    /// The plan is fixed, but does not show yet.
    Planning {
        until: Duration,
        plan: Vec<Move>,
    },
    Spinning,
    Moving(Moves),
    /// A job without moves.
    Working {
        until: Duration,
    },
}

impl Run {
    fn next_step(&self) -> Option<Duration> {
        match &self.phase {
            Phase::Planning { until, .. } | Phase::Working { until } => Some(*until),
            Phase::Moving(moves) => moves.next_step(),
            Phase::Spinning => None,
        }
    }
}

impl Scheduler {
    pub(super) fn owned_by(owner: u64) -> Self {
        Self { owner, ..Self::default() }
    }

    pub(super) fn in_flight(&self, space: SpaceId) -> impl Iterator<Item = JobId> {
        let queued = self.queue.iter().filter(move |queued| queued.space == space);
        self.runs.get(&space).map(|run| run.job).into_iter().chain(queued.map(|queued| queued.job))
    }

    pub(super) fn is_running(&self, job: JobId) -> bool {
        self.runs.values().any(|run| run.job == job)
    }

    pub(super) fn is_planning(&self, job: JobId) -> bool {
        self.runs.values().any(|run| run.job == job && matches!(run.phase, Phase::Planning { .. }))
    }

    /// A job that is still planning has nothing to stop, and goes on to make all its moves.
    pub(super) fn stop(&mut self, job: JobId) {
        self.queue.retain(|queued| queued.job != job);
        for run in self.runs.values_mut().filter(|run| run.job == job) {
            if let Phase::Moving(moves) = &mut run.phase {
                moves.stopped = true;
            }
        }
    }

    pub(super) fn forget_space(&mut self, space: SpaceId) {
        self.queue.retain(|queued| queued.space != space);
        self.runs.remove(&space);
    }
}

impl Model {
    /// The moves that will change placement unless they fail, with no further call.
    ///
    /// Tasks that merely show IN_PROGRESS, as orphans do, are not among them.
    pub fn pending_moves(&self) -> Vec<&Move> {
        let tasks_of = |job| self.catalogue.jobs.get(&job).map_or(&[][..], |job| &job.tasks);
        let mut pending = Vec::new();
        let mut tasks = Vec::new();
        for run in self.scheduler.runs.values() {
            match &run.phase {
                Phase::Planning { plan, .. } => pending.extend(plan),
                Phase::Moving(moves) => {
                    tasks.extend(
                        moves.unfinished().filter_map(|index| tasks_of(run.job).get(index)),
                    );
                }
                Phase::Spinning | Phase::Working { .. } => {}
            }
        }
        tasks.extend(self.scheduler.queue.iter().flat_map(|queued| tasks_of(queued.job)));
        pending.extend(tasks.into_iter().filter(|task| !task.placed).map(|task| &task.movement));
        pending
    }

    /// The jobs of the space that metad is really running or will start, whatever records say.
    pub fn jobs_in_flight(&self, space: SpaceId) -> impl Iterator<Item = JobId> {
        self.scheduler.in_flight(space)
    }

    pub(super) fn enqueue(&mut self, id: JobId, recovering: bool) {
        let Some(job) = self.catalogue.jobs.get_mut(&id) else { return };
        (job.status, job.code) = (JobStatus::Queue, ErrorCode::JobSubmitted);
        self.scheduler.queue.push(Queued {
            job: id,
            space: job.space,
            ready_at: self.now + self.timing.job_start,
            recovering,
            urgent: job.kind == JobKind::LeaderBalance,
        });
    }

    pub(super) fn adopt_unfinished_jobs(&mut self) {
        let jobs: Vec<_> =
            self.jobs().map(|job| (job.id, job.kind, job.status, !job.tasks.is_empty())).collect();
        for (id, kind, status, has_plan) in jobs {
            match status {
                JobStatus::Running if kind.moves_data() => {
                    self.fail_job(id, ErrorCode::JobSubmitted)
                }
                JobStatus::Running | JobStatus::Queue => self.enqueue(id, has_plan),
                _ => {}
            }
        }
    }

    fn startable(&self) -> impl Iterator<Item = &Queued> {
        let leader = self.meta_leader().and_then(|leader| self.running.get(leader));
        let is_free = leader.is_some_and(|leader| !leader.spinning);
        let Scheduler { queue, runs, .. } = &self.scheduler;
        queue.iter().filter(move |queued| is_free && !runs.contains_key(&queued.space))
    }

    pub(super) fn next_job_step(&self) -> Option<Duration> {
        self.meta_leader()?;
        let steps = self.scheduler.runs.values().filter_map(Run::next_step);
        steps.chain(self.startable().map(|queued| queued.ready_at)).min()
    }

    /// Takes one step, if one is due.
    pub(super) fn run_due_jobs(&mut self) {
        if !self.raft.healthy {
            return;
        }
        let now = self.now;
        let is_due = |run: &Run| run.next_step().is_some_and(|at| at <= now);
        let due = self.scheduler.runs.iter().find(|(_, run)| is_due(run)).map(|(space, _)| *space);
        if let Some((space, run)) = due.and_then(|space| self.scheduler.runs.remove_entry(&space)) {
            let next = self.continue_job(run.job, run.phase);
            self.scheduler.runs.extend(next.map(|phase| (space, Run { job: run.job, phase })));
            return;
        }
        let ready = self.startable().filter(|queued| queued.ready_at <= now);
        if let Some(&queued) = ready.min_by_key(|queued| !queued.urgent) {
            self.scheduler.queue.retain(|other| other.job != queued.job);
            let first = self.begin_job(queued);
            self.scheduler
                .runs
                .extend(first.map(|phase| (queued.space, Run { job: queued.job, phase })));
        }
    }

    fn begin_job(&mut self, Queued { job: id, space, recovering, .. }: Queued) -> Option<Phase> {
        let leader = self.meta_leader()?.clone();
        let job = self.catalogue.jobs.get_mut(&id)?;
        job.status = JobStatus::Running;
        job.started = Some(self.now);
        if !job.kind.moves_data() {
            return Some(Phase::Working { until: self.now + self.timing.leader_balance });
        } else if recovering {
            return self.resume_plan(id);
        }
        match planner::plan(&self.catalogue, &self.catalogue.jobs[&id], &mut self.rng) {
            Ok(plan) => Some(Phase::Planning { until: self.now + self.timing.plan_window, plan }),
            Err(NoPlan::Impossible) => {
                self.fail_job(id, ErrorCode::BalancerFailure);
                None
            }
            Err(NoPlan::Spins) => {
                self.spring(Trap::PlannerSpun(space, id));
                self.running.get_mut(&leader)?.spinning = true;
                Some(Phase::Spinning)
            }
            Err(NoPlan::Crashes) => {
                self.spring(Trap::MalformedHost(space, id));
                self.stop(&leader);
                None
            }
        }
    }

    /// RECOVER never plans again: it reruns the old tasks, and fails without any.
    fn resume_plan(&mut self, id: JobId) -> Option<Phase> {
        let mut tasks = std::mem::take(&mut self.catalogue.jobs.get_mut(&id)?.tasks);
        if tasks.is_empty() {
            self.fail_job(id, ErrorCode::KeyNotFound);
            return None;
        }
        for task in tasks.iter_mut().filter(|task| task.result != TaskResult::Succeeded) {
            let reachable = self.is_online(&task.movement.target);
            task.result = if reachable { TaskResult::InProgress } else { TaskResult::Invalid };
            task.stopped = (!reachable).then_some(self.now);
        }
        self.run_tasks(id, tasks)
    }

    fn run_tasks(&mut self, id: JobId, tasks: Vec<Task>) -> Option<Phase> {
        let moves = Moves::of(&tasks);
        self.catalogue.jobs.get_mut(&id)?.tasks = tasks;
        self.continue_job(id, Phase::Moving(moves))
    }

    /// Returns the job's next phase, or `None` once it has left its space.
    fn continue_job(&mut self, id: JobId, phase: Phase) -> Option<Phase> {
        match phase {
            Phase::Planning { plan, .. } => {
                let task = |movement| Task {
                    movement,
                    result: TaskResult::InProgress,
                    started: None,
                    stopped: None,
                    placed: false,
                };
                return self.run_tasks(id, plan.into_iter().map(task).collect());
            }
            Phase::Spinning => return Some(phase),
            Phase::Moving(mut moves) => {
                let mut tasks = std::mem::take(&mut self.catalogue.jobs.get_mut(&id)?.tasks);
                self.step_moves(&mut moves, &mut tasks);
                let job = self.catalogue.jobs.get_mut(&id)?;
                job.tasks = tasks;
                if moves.unfinished().next().is_some() {
                    return Some(Phase::Moving(moves));
                } else if job.kind == JobKind::DataBalance {
                    // metad forgets to record the end of a type 6 job.
                } else if job.tasks.iter().all(|task| task.result == TaskResult::Succeeded) {
                    self.end_job(id, JobStatus::Finished, ErrorCode::Succeeded);
                } else {
                    self.fail_job(id, ErrorCode::JobSubmitted);
                }
            }
            Phase::Working { .. } => {
                if self.catalogue.jobs.get(&id)?.kind == JobKind::LeaderBalance {
                    if !self.hosts().any(|host| host.online && host.serving) {
                        self.fail_job(id, ErrorCode::BalancerFailure);
                        return None;
                    }
                    self.balance_leaders();
                }
                self.end_job(id, JobStatus::Finished, ErrorCode::Succeeded);
            }
        }
        None
    }

    fn fail_job(&mut self, id: JobId, code: ErrorCode) {
        self.end_job(id, JobStatus::Failed, code);
    }

    fn end_job(&mut self, id: JobId, status: JobStatus, code: ErrorCode) {
        if let Some(job) = self.catalogue.jobs.get_mut(&id)
            && job.status == JobStatus::Running
        {
            (job.status, job.code, job.stopped) = (status, code, Some(self.now));
        }
    }
}
