//! A pass over a backup. Its writes go wrong in the same ways as those of a pass over the cluster.

use std::{collections::BTreeSet, time::Duration};

use nebula_crds::{Component::Metad, Component::Storaged, NebulaBackupSpec, VolumeStore};
use nebula_operator::{
    backup::{Facts, Layout, Member, Source, Stage, decide, hosts_to_unblock},
    store::{Cause, Problem},
};
use nebula_stand_in::CallError;

use super::{TICK, jobs::Job};
use crate::{
    manifest::{CLUSTER_UID, ordinal_of, storaged, timestamp},
    operator::Mishap,
    world::World,
};

impl World {
    pub(super) fn pass_over_backup(&mut self, index: usize) {
        if self.operator.down_until <= self.now {
            self.backups.objects[index].next_pass =
                self.try_pass(index).unwrap_or(Some(TICK)).map(|next| self.now + next);
        }
    }

    /// `None` if a write has failed, or the operator has died.
    fn try_pass(&mut self, index: usize) -> Option<Option<Duration>> {
        let backup = &self.backups.objects[index];
        let (name, status, ledger) =
            (backup.name.clone(), backup.status.clone(), backup.ledger.clone());
        let jobs =
            backup.jobs.iter().map(|(step, job)| (step.clone(), job.state.clone())).collect();
        let (is_deleted, mut objects) = (backup.is_deleted, self.cached_objects());
        if ledger.would_forget_a_checkpoint(&objects) {
            objects = self.kubernetes.objects.clone();
        }
        let mut still_blocked = hosts_to_unblock(&ledger, &jobs, &objects);
        still_blocked.retain(|ordinal| !self.unblock(*ordinal, &ledger.spaces));

        let mut spec = NebulaBackupSpec::default();
        spec.config.store.volume = Some(VolumeStore::default());
        let holder = self.resource.status.ledger.backup.clone();
        let is_held = ledger.stage == Stage::Waiting && holder.as_ref() == Some(&name);
        let decision = decide(&Facts {
            now: timestamp(self.now),
            name: &name,
            uid: &name[3..],
            is_deleted,
            spec: &spec,
            spec_error: None,
            status: &status,
            ledger: &ledger,
            source: (!self.resource.is_gone()).then(|| Source {
                uid: CLUSTER_UID.into(),
                holder,
                wait: None,
            }),
            may_run_jobs: true,
            objects: &objects,
            jobs,
            missing_secret: None,
            access: Some(Ok(Default::default())),
            layout: self.layout().filter(|_| is_held),
            still_blocked,
            restores: Vec::new(),
        });

        if decision.finalizer && !is_deleted && !self.backups.objects[index].has_finalizer {
            self.write(index, "add the finalizer", |world| {
                world.backups.objects[index].has_finalizer = true
            })?;
        }
        for step in &decision.delete {
            self.write(index, &format!("delete the Job {step}"), |world| {
                world.backups.objects[index]
                    .jobs
                    .entry(step.clone())
                    .and_modify(|job| job.state.terminating = true);
            })?;
        }
        for step in &decision.create {
            let job = Job::new(*step, &status, self.now);
            self.write(index, &format!("create the Job {step}"), |world| {
                world.backups.objects[index].jobs.entry(step.to_string()).or_insert(job);
            })?;
        }
        if decision.status != status {
            let what = format!("{:?}: {}", decision.ledger.stage, decision.status.transfer.message);
            self.write(index, &what, |world| {
                let verdict = world.judge_stage(ledger.stage, decision.ledger.stage);
                world.record(verdict);
                let backup = &mut world.backups.objects[index];
                (backup.status, backup.ledger) = (decision.status, decision.ledger);
            })?;
        }
        if !decision.finalizer && self.backups.objects[index].has_finalizer {
            self.write(index, "remove the finalizer", |world| {
                world.backups.objects[index].has_finalizer = false
            })?;
        }
        Some(decision.next)
    }

    fn write(&mut self, index: usize, what: &str, apply: impl FnOnce(&mut Self)) -> Option<()> {
        let what = format!("backup {}: {what}", self.backups.objects[index].name);
        let mishap = self.operator.count_write(self.now, &what);
        self.note(|| {
            format!("{what} {}", mishap.map(|it| format!("=> {it:?}")).unwrap_or_default())
        });
        self.operator.last_write = (self.now, what);
        if mishap != Some(Mishap::LostRequest) {
            apply(self);
        }
        if mishap == Some(Mishap::Crash) {
            self.operator.crash(self.now);
        }
        mishap.is_none().then_some(())
    }

    /// Returns whether the storaged has answered.
    pub(super) fn unblock(&mut self, ordinal: u32, spaces: &[i32]) -> bool {
        let has_answered = |space: &i32| {
            self.nebula.block_writes(storaged(ordinal), *space, false)
                != Err(CallError::Unreachable)
        };
        spaces.iter().all(has_answered)
    }

    /// `None` if no metad answers.
    pub(super) fn layout(&self) -> Option<Result<Layout, Problem>> {
        let leader = ordinal_of(Metad, self.answering_metad()?)?;
        let hosts =
            self.nebula.hosts().map(|host| ordinal_of(Storaged, host.addr).map(Member::Storaged));
        let members: Option<BTreeSet<_>> = hosts.chain([Some(Member::Metad(leader))]).collect();
        let spaces = self.nebula.spaces().map(|space| space.id).collect();
        let layout = members.map(|members| Layout { members, spaces, warnings: Vec::new() });
        Some(
            layout.ok_or_else(|| Cause::UnsupportedCluster.because("a host is outside Kubernetes")),
        )
    }
}
