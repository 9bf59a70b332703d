//! NebulaBackups: the operator's real decisions, on a model of their Jobs.

mod jobs;
mod pass;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use nebula_crds::NebulaBackupStatus;
use nebula_operator::backup::{Ledger, Stage};
use nebula_stand_in::VolumeId;

use crate::{Step, world::World};

const TICK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Backups {
    /// Oldest first.
    pub objects: Vec<Backup>,
    created: u32,
    /// Each with the name of its backup.
    pub checkpoints: BTreeSet<(VolumeId, String)>,
    /// The backups that ask for a hold, as the operator's watch has shown them.
    pub asks: Vec<String>,
    /// When Jobs and passes next take a turn. `None` while there is nothing to do.
    pub tick_at: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct Backup {
    pub name: String,
    pub status: NebulaBackupStatus,
    pub ledger: Ledger,
    pub is_deleted: bool,
    has_finalizer: bool,
    pub jobs: BTreeMap<String, jobs::Job>,
    next_pass: Option<Duration>,
}

impl World {
    /// Returns false if the step is of another kind.
    pub(crate) fn befall_backups(&mut self, step: Step) -> bool {
        let backups = &mut self.backups;
        match step {
            Step::BackUp => {
                backups.created += 1;
                backups
                    .objects
                    .push(Backup { name: format!("ns/b{}", backups.created), ..Backup::default() });
            }
            Step::DeleteBackups => {
                backups.objects.iter_mut().for_each(|backup| backup.is_deleted = true)
            }
            Step::KillJobs => self.kill_jobs(),
            _ => return false,
        }
        self.backups.objects.iter_mut().for_each(|backup| backup.next_pass = Some(self.now));
        self.backups.tick_at = Some(self.now);
        true
    }

    pub(crate) fn tick_backups(&mut self) {
        self.run_jobs();
        for index in 0..self.backups.objects.len() {
            if self.backups.objects[index].next_pass.is_some_and(|at| at <= self.now) {
                self.pass_over_backup(index);
            }
        }
        let objects = &mut self.backups.objects;
        // The garbage collector ends the Jobs of an object that is gone.
        objects.retain(|backup| backup.has_finalizer || !backup.is_deleted);
        let asking = objects.iter().filter(|backup| backup.ledger.stage.asks_for_hold());
        let asks: Vec<_> = asking.map(|backup| backup.name.clone()).collect();
        if self.operator.lag.is_none() && asks != self.backups.asks {
            self.backups.asks = asks.clone();
            self.operator.wake(self.now);
        }
        let is_busy = self
            .backups
            .objects
            .iter()
            .any(|backup| backup.ledger.stage != Stage::Done || backup.next_pass.is_some());
        self.backups.tick_at = (is_busy || asks != self.backups.asks).then_some(self.now + TICK);
        let verdict = self.judge_blocks();
        self.record(verdict);
    }
}
