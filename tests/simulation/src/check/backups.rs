//! HoldStill and CleanUp.

use std::time::Duration;

use nebula_crds::Component::{Graphd, Storaged};
use nebula_operator::{
    backup::{Member, Stage, Step as Job},
    job::Phase,
    plan::Action,
};

use super::{
    Rule::{CleanUp, Converges, HoldStill},
    Verdict,
    progress::PATIENCE,
};
use crate::{Moment, Step, backup::Backup, manifest::address, world::World};

/// For how long writes may stay blocked after their Job has died, while the operator runs.
const LONGEST_BLOCK: Duration = Duration::from_secs(12);

impl World {
    /// For an action of the cluster's controller, just before it is taken.
    pub(super) fn holds_still(&self, action: &Action) -> Verdict {
        let is_reading = |backup: &&Backup| {
            matches!(backup.ledger.stage, Stage::Checkpointing | Stage::Uploading)
        };
        let Some(backup) = self.backups.objects.iter().find(is_reading) else { return Ok(()) };
        let is_read = |pod| backup.ledger.checkpoints.iter().any(|member| member.pod() == pod);
        let disturbs = match action {
            Action::MoveData { .. } | Action::RecoverJob { .. } | Action::DeleteWorkload { .. } => {
                true
            }
            Action::DropHost { ordinal, .. } => is_read((Storaged, *ordinal)),
            Action::DeleteClaim { claim, .. } => is_read((claim.component, claim.ordinal)),
            Action::DeletePod { pod, .. } | Action::EvictPod { pod, .. } => {
                pod.component != Graphd
                    && is_read((pod.component, pod.ordinal))
                    && self.nebula.is_serving(address(pod.component, pod.ordinal))
            }
            _ => false,
        };
        HoldStill.demands(!disturbs, format_args!("{action:?} came while {} reads", backup.name))
    }

    /// For a backup that goes from one stage to another.
    pub(crate) fn judge_stage(&self, from: Stage, to: Stage) -> Verdict {
        if (from, to) != (Stage::Waiting, Stage::Checkpointing) {
            return Ok(());
        }
        let others = self
            .backups
            .objects
            .iter()
            .filter(|it| matches!(it.ledger.stage, Stage::Checkpointing | Stage::Stopping));
        HoldStill.demands(others.count() == 0, "two backups block and unblock writes at once")?;
        let is_ours = |job: &&nebula_stand_in::Job| {
            job.kind.moves_data() && !self.history.foreign_jobs.contains(&job.id)
        };
        let mut jobs = self.nebula.jobs().filter(is_ours);
        let is_moving = jobs.any(|job| {
            !job.tasks.is_empty() && self.nebula.jobs_in_flight(job.space).any(|id| id == job.id)
        });
        HoldStill.demands(!is_moving, "a backup began while the operator moves data")
    }

    pub(crate) fn judge_blocks(&mut self) -> Verdict {
        let jobs = self.backups.objects.iter().flat_map(|backup| backup.jobs.values());
        let mut checkpoints = jobs.filter(|job| job.step == Job::Checkpoint);
        let is_attended = checkpoints.any(|job| matches!(job.state.phase, Phase::Running(..)));
        let operator = &self.operator;
        let is_hindered = operator.down_until > self.now || operator.lag.is_some();
        if is_attended || is_hindered || self.nebula.blocked_hosts().is_empty() {
            self.history.blocks_excused_at = self.now;
        }
        let blocked = self.nebula.blocked_hosts();
        CleanUp.demands(
            self.now - self.history.blocks_excused_at <= LONGEST_BLOCK,
            format_args!("{blocked:?} are left blocked"),
        )
    }

    /// Waits until no backup holds the cluster, so that what follows can be judged by itself.
    pub(super) fn await_release(&mut self) {
        let holds = |backup: &Backup| {
            backup.ledger.stage.asks_for_hold() && backup.ledger.stage != Stage::Waiting
        };
        if !self.run_until(PATIENCE, |world| !world.backups.objects.iter().any(holds)) {
            self.record(Converges.broken("a backup holds the cluster for good"));
        }
    }

    /// On a Ready cluster every backup must end by itself. Deleted, each must leave nothing behind.
    pub(super) fn end_backups(&mut self) {
        if self.backups.objects.is_empty() && self.backups.checkpoints.is_empty() {
            return;
        }
        let have_ended =
            |world: &Self| world.backups.objects.iter().all(|it| it.status.transfer.is_finished());
        if self.is_at(Moment::Ready) && !self.run_until(PATIENCE, have_ended) {
            self.record(Converges.broken("a backup never ends"));
        }
        self.take(Step::DeleteBackups);
        // No Job can reach a volume that is lost with its node.
        let is_stuck = |world: &Self, backup: &Backup| {
            let is_lost = |member: &Member| world.has_lost_its_volume(member.pod());
            let members = &backup.ledger.checkpoints;
            backup.ledger.stage == Stage::Cleaning
                && !members.is_empty()
                && members.iter().all(is_lost)
        };
        if !self
            .run_until(PATIENCE, |world| world.backups.objects.iter().all(|it| is_stuck(world, it)))
        {
            let ledgers: Vec<_> =
                self.backups.objects.iter().map(|backup| &backup.ledger).collect();
            self.record(Converges.broken(format!("a deleted backup stays, with {ledgers:?}")));
        }
        let pods = [nebula_crds::Component::Metad, Storaged]
            .into_iter()
            .flat_map(|it| self.kubernetes.of(it).claims.keys().map(move |ordinal| (it, *ordinal)));
        let mut usable = pods.filter(|pod| !self.has_lost_its_volume(*pod));
        let left = usable.find(|pod| {
            let volume = self.kubernetes.data_volume(*pod);
            let is_going = self.kubernetes.data_claim(*pod).is_some_and(|claim| claim.terminating);
            !is_going && self.backups.checkpoints.iter().any(|it| Some(&it.0) == volume.as_ref())
        });
        self.record(CleanUp.demands(left.is_none(), format_args!("{left:?} keeps a checkpoint")));
        self.record(
            CleanUp.demands(self.nebula.blocked_hosts().is_empty(), "writes are left blocked"),
        );
    }
}
