//! What the Jobs of a backup do to the daemons and their volumes.

use std::time::Duration;

use nebula_crds::NebulaBackupStatus;
use nebula_operator::{
    backup::{Ledger, Member, Step},
    job::{JobState, Phase, Report},
    store::Cause,
};
use nebula_stand_in::SpaceId;

use crate::{
    manifest::{storaged, timestamp},
    world::World,
};

pub(crate) struct Job {
    pub step: Step,
    pub state: JobState,
    /// The name of the backup in the store.
    backup: String,
    /// The machine of its pod, if it mounts a data volume and runs.
    machine: Option<usize>,
    /// For how many seconds it has run.
    seconds: u64,
}

impl Job {
    pub(super) fn new(step: Step, status: &NebulaBackupStatus, now: Duration) -> Self {
        let state = JobState {
            created: timestamp(now),
            phase: Phase::Starting(None),
            node: None,
            ip: None,
            terminating: false,
        };
        let backup = status.transfer.backup_name.clone().unwrap_or_default();
        Self { step, state, backup, machine: None, seconds: 0 }
    }

    /// Only a checkpoint is not run again by Kubernetes.
    fn kill(&mut self) {
        (self.machine, self.seconds) = (None, 0);
        self.state.phase = match self.step {
            Step::Checkpoint => Phase::Failed(Cause::Interrupted.because("it was killed")),
            _ => Phase::Starting(None),
        };
    }
}

impl World {
    pub(super) fn kill_jobs(&mut self) {
        let jobs = self.backups.objects.iter_mut().flat_map(|backup| backup.jobs.values_mut());
        jobs.filter(|job| matches!(job.state.phase, Phase::Running(..))).for_each(Job::kill);
    }

    /// Lets one second pass for each Job.
    pub(super) fn run_jobs(&mut self) {
        for index in 0..self.backups.objects.len() {
            let backup = &mut self.backups.objects[index];
            let (mut jobs, ledger) = (std::mem::take(&mut backup.jobs), backup.ledger.clone());
            jobs.retain(|_, job| self.run_job(job, &ledger));
            self.backups.objects[index].jobs = jobs;
        }
    }

    /// Returns whether it still exists.
    fn run_job(&mut self, job: &mut Job, ledger: &Ledger) -> bool {
        let machine = job.machine.map(|index| &self.kubernetes.machines[index]);
        match (&job.state.phase, machine) {
            (Phase::Succeeded(_) | Phase::Failed(_), _) => {}
            // Its pod stays, Terminating or not, until the node returns or is removed.
            (_, Some(machine)) if !machine.is_up() && !machine.gone => {
                job.state.phase = Phase::Silent;
                return true;
            }
            (Phase::Silent, _) => job.kill(),
            (_, Some(machine)) if machine.gone => job.kill(),
            (Phase::Starting(_), _) => self.start_job(job, ledger),
            (Phase::Running(..), _) => {
                job.seconds += 1;
                job.state.phase = self.work(job, ledger);
            }
        }
        !job.state.terminating
            || (job.step == Step::Checkpoint && matches!(job.state.phase, Phase::Running(1.., _)))
    }

    fn start_job(&self, job: &mut Job, ledger: &Ledger) {
        let member = match job.step {
            Step::Upload(member) | Step::Clean(member) => Some(member),
            Step::Checkpoint => ledger.checkpoints.first().copied(),
            _ => None,
        };
        if let Some(pod) = member.map(Member::pod) {
            let kubernetes = &self.kubernetes;
            let claim = kubernetes.data_claim(pod).filter(|claim| !claim.terminating);
            let volume = claim.and_then(|claim| kubernetes.volumes.get(claim.volume.as_ref()?));
            let machine = volume.map(|first| kubernetes.machine_of(pod).unwrap_or(*first));
            job.machine = machine.filter(|index| kubernetes.machines[*index].is_up());
            if job.machine.is_none() {
                return;
            }
        }
        job.state.phase = Phase::Running(0, 0);
    }

    fn work(&mut self, job: &Job, ledger: &Ledger) -> Phase {
        match job.step {
            Step::Checkpoint => return self.checkpoint(job, ledger),
            Step::Upload(_) if job.seconds < 20 => return Phase::Running(job.seconds, 20),
            Step::Upload(member) | Step::Clean(member) => {
                let volume = self.kubernetes.data_volume(member.pod());
                self.backups
                    .checkpoints
                    .retain(|it| (Some(&it.0), &it.1) != (volume.as_ref(), &job.backup));
            }
            _ => {}
        }
        Phase::Succeeded(Report::default())
    }

    /// It blocks writes for three seconds, so that faults can meet that time.
    fn checkpoint(&mut self, job: &Job, ledger: &Ledger) -> Phase {
        let hosts: Vec<_> = ledger.blocked.iter().copied().collect();
        let holds = |world: &Self, ordinal: u32, space: SpaceId| {
            world
                .nebula
                .space(space)
                .is_some_and(|space| space.parts_on(storaged(ordinal)).next().is_some())
        };
        let mut is_good =
            self.layout().and_then(Result::ok).is_some_and(|now| now.spaces == ledger.spaces);
        if job.seconds == 1 && !job.state.terminating {
            for (ordinal, space) in
                hosts.iter().flat_map(|host| ledger.spaces.iter().map(move |it| (*host, *it)))
            {
                is_good &= !holds(self, ordinal, space)
                    || self.nebula.block_writes(storaged(ordinal), space, true).is_ok();
            }
            let volumes =
                ledger.checkpoints.iter().filter_map(|it| self.kubernetes.data_volume(it.pod()));
            self.backups.checkpoints.extend(volumes.map(|volume| (volume, job.backup.clone())));
        }
        if is_good && job.seconds < 4 && !job.state.terminating {
            return Phase::Running(job.seconds, 4);
        }
        for ordinal in hosts {
            is_good &= self.unblock(ordinal, &ledger.spaces);
        }
        match is_good && job.seconds >= 4 {
            true => Phase::Succeeded(Report::default()),
            false => Phase::Failed(Cause::CheckpointFailed.because("the cluster has changed")),
        }
    }
}
