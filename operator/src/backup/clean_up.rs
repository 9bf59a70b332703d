//! Decides how a backup is cleaned up after: its blocks, Jobs and checkpoints, and at last its files.

use std::time::Duration;

use super::{
    decide::Backup,
    ledger::{Member, Stage, Step},
};
use crate::{
    job::{JobState, Phase},
    names::is_data_template,
    plan::List,
    store::check_name,
    transfer::{Activity, SLOW_POLL, obstacle},
};

/// Opens the warning about a cleanup that is held up.
pub(super) const LEFT_OVER: &str = "not cleaned up yet";
/// The least time before another attempt.
const PAUSE: Duration = Duration::from_secs(10);

impl Backup<'_> {
    /// Writes were unblocked after the Jobs were read, so a Job that was gone then blocks no more.
    pub(super) fn stop_checkpoint(&mut self) {
        match self.job(Step::Checkpoint) {
            Some(job) => {
                self.out.delete.extend((!job.terminating).then(|| Step::Checkpoint.to_string()))
            }
            None => self.enter(Stage::Cleaning),
        }
    }

    pub(super) fn clean_up(&mut self) {
        let facts = self.facts;
        self.out.status.transfer.warnings.retain(|warning| !warning.starts_with(LEFT_OVER));
        self.out.ledger.blocked.clone_from(&facts.still_blocked);
        self.out.ledger.checkpoints.retain(|member| {
            let (component, ordinal) = member.pod();
            let mut claims = facts.objects.components[component].claims_of(ordinal);
            let has_volume =
                claims.any(|(name, claim)| is_data_template(name) && !claim.terminating);
            let job = facts.jobs.get(&Step::Clean(*member).to_string());
            has_volume && !job.is_some_and(|job| matches!(job.phase, Phase::Succeeded(_)))
        });
        // Going by the stored ledger, a Job is deleted only once its success is on record.
        let wanted: Vec<_> =
            facts.ledger.checkpoints.iter().map(|it| Step::Clean(*it).to_string()).collect();
        let going = facts
            .jobs
            .iter()
            .filter(|(step, job)| !wanted.contains(step) && !self.stays(step, job));
        let going: Vec<_> = going.collect();
        let undeleted = going.iter().filter(|(_, job)| !job.terminating);
        self.out.delete.extend(undeleted.map(|(step, _)| (*step).clone()));
        for member in self.out.ledger.checkpoints.clone() {
            self.remove_checkpoints(member);
        }

        if !facts.ledger.checkpoints.is_empty()
            || !self.out.ledger.blocked.is_empty()
            || !going.is_empty()
        {
            return self.say_what_is_left();
        }
        if facts.status.transfer.is_finished() {
            let ledger = &mut self.out.ledger;
            (ledger.spaces, ledger.addresses, ledger.setback) = Default::default();
            return self.enter(Stage::Done);
        }
        // The next hold must be a new one, which is given only when the cluster is whole again.
        let is_held =
            facts.source.as_ref().is_some_and(|it| it.holder.as_deref() == Some(facts.name));
        if facts.is_deleted || (!is_held && self.is_long_ago(facts.ledger.progress_at)) {
            self.enter(Stage::Waiting);
        }
    }

    /// Finished Jobs that mount no data volume are kept for their logs. Any other would keep a
    /// claim from being deleted.
    fn stays(&self, step: &str, job: &JobState) -> bool {
        let facts = self.facts;
        let is_kept = facts.spec.auto_remove_finished != Some(true) && !facts.is_deleted;
        let is_storeside = [Step::Check, Step::Commit].iter().any(|it| it.to_string() == step);
        is_kept && is_storeside && job.phase.has_ended()
    }

    fn remove_checkpoints(&mut self, member: Member) {
        match self.job(Step::Clean(member)) {
            None if self.job(Step::Upload(member)).is_none() => {
                self.out.create.push(Step::Clean(member))
            }
            Some(job) if self.keeps_volume_from_daemon(member, job) || self.is_due_again(job) => {
                self.out.delete.push(Step::Clean(member).to_string());
            }
            _ => {}
        }
    }

    /// The reason and message of a finished backup stay, so this is a warning.
    fn say_what_is_left(&mut self) {
        let (ledger, facts) = (&self.out.ledger, self.facts);
        let blocked: List =
            ledger.blocked.iter().map(|it| Member::Storaged(*it).to_string()).collect();
        let checkpoints: List = ledger.checkpoints.iter().map(Member::to_string).collect();
        let cause = failure(&facts.jobs).or_else(|| obstacle(&facts.jobs)).unwrap_or_default();
        let left = match () {
            () if !blocked.0.is_empty() => {
                format!("{blocked} may refuse writes, and does not answer")
            }
            () if !checkpoints.0.is_empty() => {
                format!("checkpoints are left on {checkpoints}. {cause}")
            }
            () => "Jobs are being deleted".into(),
        };
        let is_late = facts.now.duration_since(facts.ledger.progress_at).as_secs() > 30;
        self.out.next = self.out.next.max(is_late.then_some(SLOW_POLL));
        let warning = is_late.then(|| format!("{LEFT_OVER}: {}", left.trim_end()));
        self.out.status.transfer.warnings.extend(warning);
    }

    /// Nothing is left to do, until the object is deleted.
    pub(super) fn rest(&mut self) {
        let facts = self.facts;
        let is_ours =
            facts.status.transfer.backup_name.as_deref().is_some_and(|it| check_name(it).is_ok());
        let must_erase =
            facts.spec.clean_backup_data == Some(true) && is_ours && !facts.ledger.is_erased;
        if facts.is_deleted && must_erase && facts.may_run_jobs {
            return self.erase();
        }
        let going =
            facts.jobs.iter().filter(|(step, job)| !job.terminating && !self.stays(step, job));
        self.out.delete = going.map(|(step, _)| step.clone()).collect();
        // Jobs in another namespace have no owner, so only we can delete them.
        let is_elsewhere =
            facts.spec.config.cluster_namespace.as_deref().is_some_and(|namespace| {
                !namespace.is_empty() && !facts.name.starts_with(&format!("{namespace}/"))
            });
        (self.out.finalizer, self.out.next) =
            (!facts.is_deleted && (must_erase || is_elsewhere), None);
    }

    fn erase(&mut self) {
        let facts = self.facts;
        let remedy = "to keep the backup in the store instead, set cleanBackupData to false";
        match self.job(Step::Delete) {
            Some(JobState { phase: Phase::Succeeded(_), .. }) => {
                (self.out.ledger.is_erased, self.out.next) = (true, Some(Duration::ZERO));
            }
            None if !facts.restores.is_empty() => {
                let restores = List(facts.restores.clone());
                self.report(
                    Activity::Deleting,
                    format_args!("waiting for the restore {restores} to end"),
                );
                self.out.next = Some(SLOW_POLL);
            }
            None => self.out.create.push(Step::Delete),
            Some(job) => {
                self.out.delete.extend(self.is_due_again(job).then(|| Step::Delete.to_string()));
                let trouble = facts.missing_secret.clone().or_else(|| failure(&facts.jobs));
                match trouble.or_else(|| obstacle(&facts.jobs)) {
                    Some(trouble) => {
                        self.report(Activity::Deleting, format_args!("{trouble}; {remedy}"))
                    }
                    // The failure of the last try stays in sight during the next.
                    None if facts.status.transfer.message.ends_with(remedy) => {}
                    None => self.report(Activity::Deleting, "deleting the backup from the store"),
                }
            }
        }
    }

    fn is_due_again(&self, job: &JobState) -> bool {
        let is_old = self.facts.now.duration_since(job.created).as_secs() > 60;
        !job.terminating && matches!(job.phase, Phase::Failed(_)) && is_old
    }

    fn is_long_ago(&self, time: jiff::Timestamp) -> bool {
        self.facts.now.duration_since(time).unsigned_abs() >= PAUSE
    }
}

/// The problem of a Job that cleans up.
fn failure(jobs: &std::collections::BTreeMap<String, JobState>) -> Option<String> {
    let mut cleaning =
        jobs.iter().filter(|(step, _)| step.starts_with("clean-") || *step == "delete");
    cleaning.find_map(|(_, job)| match &job.phase {
        Phase::Failed(problem) => Some(problem.to_string()),
        _ => None,
    })
}
