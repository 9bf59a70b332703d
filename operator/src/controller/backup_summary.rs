//! The little that is kept in memory of each NebulaBackup.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use nebula_crds::{NebulaBackupSpec, NebulaBackupStatus};

use crate::{
    backup::{self, Ledger},
    live::cache::Key,
    names::{is_object_name, label},
    transfer::{Object, StatusWriter},
};

pub(super) struct Summary {
    cluster: Key,
    schedule: String,
    created: Timestamp,
    asks_for_hold: bool,
    /// When it began, if it has ended well. It has no later writes for certain.
    good_as_of: Option<Timestamp>,
    has_failed: bool,
}

/// How the backups of one cluster and one schedule stand.
#[derive(Default)]
pub(super) struct Record {
    pub(super) last_good: Option<Timestamp>,
    /// The creation of the newest one that has ended, and whether it failed.
    pub(super) last_ended: Option<(Timestamp, bool)>,
}

impl Summary {
    pub(super) fn of(object: &DynamicObject) -> Self {
        let backup = Object::<NebulaBackupSpec, NebulaBackupStatus>::of(backup::KIND, object);
        let (status, is_kept) = (&backup.status.transfer, !backup.is_deleted());
        let ledger = StatusWriter::ledger_in::<Ledger>(status);
        let began = status.time_started.as_ref().map(|time| time.0);
        Self {
            cluster: backup::cluster_of(&backup.spec.config, &backup.key().0),
            schedule: object.labels().get(label::CRON_BACKUP).cloned().unwrap_or_default(),
            created: object.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            asks_for_hold: ledger.is_some_and(|ledger| ledger.stage.asks_for_hold()),
            good_as_of: began.filter(|_| status.is_complete() && is_kept),
            has_failed: status.has_failed() && is_kept,
        }
    }

    /// The cluster that it asks to be held still, and its own age.
    pub(super) fn ask(&self) -> Option<(Key, Timestamp)> {
        self.asks_for_hold.then(|| (self.cluster.clone(), self.created))
    }
}

/// By the backups' namespace, their cluster's name, and their schedule's. The cluster's namespace
/// is not used, or one tenant could raise an alert for another.
pub(super) fn records(backups: &BTreeMap<Key, Summary>) -> BTreeMap<[String; 3], Record> {
    let mut records: BTreeMap<_, Record> = BTreeMap::new();
    for ((namespace, _), backup) in backups.iter().filter(|(_, it)| is_object_name(&it.cluster.1)) {
        let labels = [namespace, &backup.cluster.1, &backup.schedule].map(String::clone);
        let record = records.entry(labels).or_default();
        let has_ended = backup.has_failed || backup.good_as_of.is_some();
        record.last_good = record.last_good.max(backup.good_as_of);
        record.last_ended =
            record.last_ended.max(has_ended.then_some((backup.created, backup.has_failed)));
    }
    records
}
