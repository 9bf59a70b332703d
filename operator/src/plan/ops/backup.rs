//! Holds the cluster still for one backup at a time, and lets go when that one stops asking.

use nebula_meta_client::proto::JobKind;

use super::planner::Planner;
use crate::plan::{
    assess::{Storage, jobs::Jobs},
    blocked::BackupWait,
    reason::Reason,
    rules::{
        action::{Action, SpaceRef},
        hold_still, same_catalogue,
    },
};

/// It comes after the other operations, which have the first turn when a hold ends.
pub(super) fn hold(p: &mut Planner<'_>, storage: Option<&Storage<'_>>, is_changing: bool) {
    p.ledger.backup = p.held_by().cloned();
    let Some(oldest) = p.seen.backups.first() else { return };
    let may_begin = match storage {
        _ if p.ledger.backup.is_some() => Ok(()),
        None => Err(BackupWait::CatalogueUnknown),
        Some(_) if is_changing => Err(BackupWait::Disruption),
        Some(storage) => {
            hold_still::backup_may_begin(p, &p.disruptions, storage, p.movement.is_some())
        }
    };
    let wait = may_begin.err().unwrap_or_else(|| {
        let holder = p.ledger.backup.get_or_insert_with(|| oldest.clone()).clone();
        p.report(Reason::BackingUp(holder.clone()));
        BackupWait::Backup(holder)
    });
    let (backups, holder) = (&p.cluster.seen.backups, p.ledger.backup.clone());
    for backup in backups.iter().filter(|backup| Some(*backup) != holder.as_ref()) {
        p.report(Reason::BackupWaiting { backup: backup.clone(), wait: wait.clone() });
    }
}

/// A leader job whose meta leader is gone keeps its state for ever, and a backup would wait for it.
/// Stopping one is harmless: it moves no data, and metad refuses if it does still run.
pub(super) fn stop_stalled_leader_jobs(p: &mut Planner<'_>, storage: &Storage<'_>) {
    if p.seen.backups.is_empty() || p.held_by().is_some() {
        return;
    }
    for jobs in storage.jobs.spaces.iter().filter(|jobs| jobs.stalled_for >= 3) {
        for job in jobs.live.iter().filter(|job| job.kind() == JobKind::Leaders) {
            p.act(Action::StopJob { space: SpaceRef::to(jobs.space), job: job.id });
        }
    }
}

/// For a cluster on which no backup may begin.
pub(crate) fn keep_hold(p: &mut Planner<'_>) {
    hold(p, None, false);
}

/// People pause a cluster before risky work, which is just when they want a backup.
pub(crate) fn hold_while_paused(p: &mut Planner<'_>) {
    let is_asked_for = !p.seen.backups.is_empty() && p.desired.restoring.is_none();
    let catalogue = is_asked_for.then(|| same_catalogue::trusted_catalogue(p.cluster).ok());
    let storage = catalogue.flatten().map(|catalogue| {
        let jobs = Jobs::of(p, catalogue);
        // No scale-in goes on during a pause, so a leaving host is backed up like any other.
        Storage { catalogue, moving: jobs.data_is_moving(), jobs, refused: true }
    });
    hold(p, storage.as_ref(), false);
}
