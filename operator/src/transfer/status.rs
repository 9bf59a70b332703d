//! Fills in the status of a backup or a restore.

use std::fmt::Display;

use jiff::Timestamp;
use nebula_crds::{Condition, TransferStatus, format_bytes};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    facts::stored_time,
    store::{Cause, Problem},
};

/// The `status.reason` of an object that has not failed.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::VariantNames)]
pub enum Activity {
    WaitingForCluster,
    WaitingForSecret,
    /// The API server refuses an object that the work needs.
    CreationRefused,
    CheckingStore,
    Checkpointing,
    Retrying,
    Uploading,
    Committing,
    CreatingCluster,
    Downloading,
    RenamingHosts,
    StartingCluster,
    Complete,
    /// The object has been deleted, and stays until it has been cleaned up after.
    Deleting,
}

pub struct StatusWriter<'a> {
    pub status: &'a mut TransferStatus,
    pub now: Timestamp,
}

impl StatusWriter<'_> {
    /// `None` if the status has no ledger, or one that a later release wrote.
    pub fn ledger_in<T: DeserializeOwned>(status: &TransferStatus) -> Option<T> {
        T::deserialize(status.ledger.as_ref()?.json()).ok()
    }

    pub fn keep(&mut self, ledger: &impl Serialize) {
        self.status.ledger = serde_json::from_value(json!(ledger)).ok();
    }

    /// It stays Pending until the first activity that is work.
    pub fn report(&mut self, activity: Activity, message: impl Display) {
        use Activity::*;
        (self.status.reason, self.status.message) = (activity.to_string(), message.to_string());
        if self.status.is_finished() {
            return;
        }
        let is_wait = matches!(
            activity,
            WaitingForCluster | WaitingForSecret | CreationRefused | CheckingStore | Deleting
        );
        if !is_wait {
            self.status.time_started.get_or_insert(stored_time(self.now));
        }
        self.set_phase(match self.status.time_started {
            _ if activity == Complete => "Complete",
            Some(_) => "Running",
            None => "Pending",
        });
    }

    pub fn fail(&mut self, problem: &Problem) {
        (self.status.reason, self.status.message) =
            (problem.cause.to_string(), problem.to_string());
        self.set_phase(if problem.cause == Cause::InvalidSpec { "Invalid" } else { "Failed" });
    }

    /// Returns whether the bytes that are done have changed.
    pub fn set_bytes(&mut self, done: u64, total: u64) -> bool {
        let before = self.status.bytes_done;
        let signed = |bytes: u64| i64::try_from(bytes).unwrap_or(i64::MAX);
        (self.status.bytes_done, self.status.bytes_total) = (signed(done), signed(total));
        (self.status.done, self.status.size) =
            (Some(format_bytes(done)), Some(format_bytes(total)));
        before != self.status.bytes_done
    }

    pub fn set_condition(&mut self, kind: &str, holds: bool, reason: &str) {
        let (conditions, now) = (&mut self.status.conditions, Some(stored_time(self.now)));
        let status = if holds { "True" } else { "False" }.to_owned();
        let index = conditions.iter().position(|it| it.kind == kind).unwrap_or_else(|| {
            conditions.push(Condition { kind: kind.into(), ..Condition::default() });
            conditions.len() - 1
        });
        let condition = &mut conditions[index];
        if condition.status != status {
            (condition.status, condition.reason) = (status, reason.into());
            (condition.last_transition_time, condition.last_update_time) = (now.clone(), now);
        }
    }

    fn set_phase(&mut self, phase: &str) {
        self.status.phase = phase.into();
        let reason = if phase == "Running" { phase.into() } else { self.status.reason.clone() };
        for kind in ["Running", "Complete", "Failed", "Invalid"] {
            // So that one `kubectl wait --for=condition=Failed` catches both.
            let holds = kind == phase || (kind, phase) == ("Failed", "Invalid");
            self.set_condition(kind, holds, &reason);
        }
        if self.status.is_finished() {
            let end = self.status.time_completed.insert(stored_time(self.now)).0;
            let start = self.status.time_started.as_ref();
            self.status.duration = start.map(|start| format!("{:#}", end.duration_since(start.0)));
        }
    }
}
