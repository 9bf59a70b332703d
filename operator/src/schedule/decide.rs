//! Decides which backup is due, and which are too old. Pure.

use std::time::Duration;

use jiff::Timestamp;
use nebula_crds::{NebulaCronBackupSpec, NebulaCronBackupStatus, TransferStatus};

use super::times::Times;
use crate::{desired::text, facts::stored_time, store::check_settings, transfer::SLOW_POLL};

/// The name becomes a label's value.
const LONGEST_NAME: usize = 63;
/// Backups are not watched, so one that has grown too old is noticed within this time.
const LONGEST_WAIT: Duration = Duration::from_mins(10);

pub struct Facts<'a> {
    pub now: Timestamp,
    pub name: &'a str,
    pub created: Timestamp,
    pub spec: &'a NebulaCronBackupSpec,
    pub spec_error: Option<&'a str>,
    pub status: &'a NebulaCronBackupStatus,
    /// Its backups, in any order.
    pub backups: Vec<Earlier>,
}

pub struct Earlier {
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    pub is_deleted: bool,
    pub status: TransferStatus,
}

#[derive(Debug, Default)]
pub struct Decision {
    /// The name of the backup to create. The status already tells of it.
    pub create: Option<String>,
    /// The name and UID of each backup to delete.
    pub delete: Vec<(String, String)>,
    pub status: NebulaCronBackupStatus,
    /// When to look again. `None` for only after an edit.
    pub next: Option<Duration>,
}

pub fn decide(facts: &Facts<'_>) -> Decision {
    let (spec, mut out) = (facts.spec, Decision::default());
    out.status =
        NebulaCronBackupStatus { next_schedule_time: None, message: None, ..facts.status.clone() };
    let good = facts.backups.iter().filter(|backup| backup.status.is_complete());
    let ends = good.filter_map(|backup| backup.status.time_completed.clone());
    out.status.last_successful_time = ends.chain(out.status.last_successful_time.clone()).max();
    let (times, longest_kept) = match check(facts) {
        Ok(checked) => checked,
        Err(problem) => {
            out.status.message = Some(problem);
            return out;
        }
    };
    let running = facts.backups.iter().find(|it| !it.status.is_finished() && !it.is_deleted);
    out.next = running.map(|_| SLOW_POLL);
    if spec.pause == Some(true) {
        return out;
    }

    let (latest, next) = times.around(facts.now);
    let handled = facts.status.last_schedule_time.as_ref().map_or(facts.created, |time| time.0);
    match latest.filter(|latest| *latest > handled) {
        None if next.is_none() => {
            out.status.message = Some("schedule: that date never comes".into())
        }
        None => {}
        Some(due) => {
            let name = format!("{}-{}", facts.name, due.strftime("%Y%m%dt%H%M%S"));
            // The backup may exist already, if the pass that made it could not write status.
            match running.filter(|running| running.name != name) {
                Some(running) => {
                    out.status.message = Some(format!("waiting for {} to end", running.name))
                }
                None => {
                    (out.status.last_backup, out.status.last_schedule_time) =
                        (Some(name.clone()), Some(stored_time(due)));
                    (out.create, out.next) = (Some(name), Some(SLOW_POLL));
                }
            }
        }
    }
    out.status.next_schedule_time = next.map(stored_time);
    let until_next = next.map(|next| next.duration_since(facts.now).unsigned_abs());
    out.next = [out.next, until_next, Some(LONGEST_WAIT)].into_iter().flatten().min();

    out.delete = expired(facts, longest_kept);
    if !out.delete.is_empty() {
        out.status.backup_clean_time = Some(stored_time(facts.now));
    }
    out
}

/// The times, and for how long a backup is kept.
fn check(facts: &Facts<'_>) -> Result<(Times, Option<Duration>), String> {
    let spec = facts.spec;
    facts.spec_error.map_or(Ok(()), Err)?;
    if facts.name.len() > LONGEST_NAME {
        return Err(format!("the name is too long; use at most {LONGEST_NAME} characters"));
    }
    check_settings(&spec.backup_template.config.store)
        .map_err(|it| format!("backupTemplate: {it}"))?;
    let longest_kept =
        spec.max_reserved_time.as_ref().filter(|time| !time.0.is_empty()).map(|time| {
            time.get()
                .ok_or("maxReservedTime is not a duration; write hours, such as 168h for a week")
        });
    // Go clients store `0s` for "not set".
    let longest_kept = longest_kept.transpose()?.filter(|time| !time.is_zero());
    Ok((Times::parse(&spec.schedule, text(&spec.time_zone), facts.created)?, longest_kept))
}

/// Good and failed backups are counted apart, so that failures never push a good one out. The newest
/// failure stays while it is the newest backup, since the alert for it goes with it.
fn expired(facts: &Facts<'_>, longest_kept: Option<Duration>) -> Vec<(String, String)> {
    let mut finished: Vec<_> =
        facts.backups.iter().filter(|it| it.status.is_finished() && !it.is_deleted).collect();
    finished.sort_by_key(|backup| std::cmp::Reverse((backup.created, &backup.name)));
    let (mut good, mut failed, mut expired) = (0, 0, Vec::new());
    for (index, backup) in finished.into_iter().enumerate() {
        let count = if backup.status.is_complete() { &mut good } else { &mut failed };
        *count += 1;
        let age = Duration::try_from(facts.now.duration_since(backup.created)).unwrap_or_default();
        let is_surplus = facts.spec.max_backups.is_some_and(|most| *count > most);
        let is_protected = index == 0 || (backup.status.is_complete() && *count == 1);
        if !is_protected && (is_surplus || longest_kept.is_some_and(|longest| age > longest)) {
            expired.push((backup.name.clone(), backup.uid.clone()));
        }
    }
    expired
}
