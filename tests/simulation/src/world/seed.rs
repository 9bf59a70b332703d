//! The two Jobs that copy the catalogue to a new metad's volume.

use std::time::Duration;

use nebula_crds::Component::Metad;
use nebula_operator::{
    facts::{SeedJob, SeedJobs},
    plan::Action,
};

use super::World;
use crate::kubernetes::PodKey;

#[derive(Default)]
pub(crate) struct Seed {
    pub jobs: SeedJobs,
    /// The pod whose claim the receiver mounts.
    target: Option<PodKey>,
    next_change: Duration,
}

impl Seed {
    pub(crate) fn kill(&mut self) {
        let all = [&mut self.jobs.sender, &mut self.jobs.receiver].into_iter().flatten();
        all.filter(|job| matches!(job, SeedJob::Running(_)))
            .for_each(|job| *job = SeedJob::Failed("it was killed".into()));
    }
}

impl World {
    /// Returns false if the action is of another kind.
    pub(crate) fn apply_to_seed_jobs(&mut self, action: &Action) -> bool {
        let SeedJobs { sender, receiver } = &mut self.seed.jobs;
        match action {
            Action::SendCatalogue { .. } => drop(sender.get_or_insert(SeedJob::Starting(None))),
            Action::ReceiveCatalogue { claim, .. } => {
                receiver.get_or_insert(SeedJob::Starting(None));
                self.seed.target = Some((Metad, claim.ordinal));
            }
            Action::DeleteSeedJobs { .. } => {
                [sender, receiver].into_iter().flatten().for_each(|it| *it = SeedJob::BeingDeleted);
            }
            _ => return false,
        }
        true
    }

    /// Each Job takes a few seconds to start, to copy and to go.
    pub(super) fn run_seed_jobs(&mut self) {
        if self.seed.jobs == SeedJobs::default() || self.now < self.seed.next_change {
            return;
        }
        self.seed.next_change = self.now + Duration::from_millis(self.rng.u64(1000..5000));
        let running = SeedJob::Running([10, 0, 0, 1].into());
        let SeedJobs { sender, receiver } = self.seed.jobs.clone();
        let machine = self.kubernetes.machine_of((Metad, 0));
        let source = machine.filter(|it| self.kubernetes.machines[*it].is_up());
        let source = source.and_then(|_| self.kubernetes.data_volume((Metad, 0)));
        self.seed.jobs.sender = match sender.clone() {
            Some(SeedJob::Starting(_)) if source.is_some() => Some(running.clone()),
            Some(SeedJob::BeingDeleted) => None,
            other => other,
        };
        self.seed.jobs.receiver = match (receiver, self.seed.target) {
            (Some(SeedJob::Starting(_)), Some(pod)) => match self.kubernetes.provision(pod) {
                true => Some(running),
                false => Some(SeedJob::Starting(Some("it has no node or no volume".into()))),
            },
            (Some(SeedJob::Running(_)), Some(pod)) => {
                match source
                    .filter(|_| sender == Some(running))
                    .zip(self.kubernetes.data_volume(pod))
                {
                    Some((from, to)) => {
                        self.nebula.copy_volume(&from, to);
                        Some(SeedJob::Done)
                    }
                    None => Some(SeedJob::Failed("the other Job cannot be reached".into())),
                }
            }
            (Some(SeedJob::BeingDeleted), _) => None,
            (other, _) => other,
        };
    }
}
