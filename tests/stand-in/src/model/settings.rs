//! The flags of a running daemon.

use std::{collections::BTreeMap, time::Duration};

use super::{CallError, Model, Reply, processes::Running};
use crate::{Addr, FlagValue, known_flags};

const HEARTBEAT: &str = "heartbeat_interval_secs";
/// With an interval of zero or less, only a random delay of about this length is left.
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(450);

/// How a daemon can be made to mistreat one flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlagFault {
    /// It lists the flag under `failedOptions`, whatever the value.
    Rejected,
    /// It accepts a value, and returns to the one it started with at its next heartbeat.
    ResetAtHeartbeat,
}

impl Running {
    fn flag(&self, name: &str) -> Option<FlagValue> {
        self.changed_flags.get(name).cloned().or_else(|| self.daemon.flag(name))
    }

    pub(super) fn heartbeat(&self) -> Duration {
        match self.changed_flags.get(HEARTBEAT) {
            Some(FlagValue::Integer(seconds)) => {
                Duration::from_secs((*seconds).try_into().unwrap_or(0)).max(SHORTEST_HEARTBEAT)
            }
            _ => self.daemon.heartbeat,
        }
    }

    /// How long it lets a host be silent, if it is the meta leader.
    pub(super) fn host_expiry(&self) -> Duration {
        self.heartbeat().saturating_mul(self.daemon.expired_time_factor)
    }
}

impl Model {
    /// `GET /flags`. No names means every flag, and one that the daemon lacks has no value.
    pub fn get_flags<'a>(
        &self,
        daemon: &Addr,
        names: &[&'a str],
    ) -> Reply<Vec<(&'a str, Option<FlagValue>)>> {
        let process = self.admit_http(daemon)?;
        let read = |name: &'a str| (name, process.flag(name));
        Ok(match names {
            [] => known_flags::of(process.daemon.role).map(|flag| read(flag.name)).collect(),
            _ => names.iter().copied().map(read).collect(),
        })
    }

    /// `PUT /flags`. Returns the names under `failedOptions`; the rest hold until it stops.
    pub fn set_flags<'a>(
        &mut self,
        daemon: &Addr,
        values: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Reply<Vec<&'a str>> {
        let role = self.admit_http(daemon)?.daemon.role;
        let process = self.running.get_mut(daemon).ok_or(CallError::Unreachable)?;
        let faults = self.flag_faults.get(daemon);
        let mut failed = Vec::new();
        for (name, text) in values {
            let fault = faults.and_then(|faults| faults.get(name));
            let flag =
                known_flags::find(role, name).filter(|_| fault != Some(&FlagFault::Rejected));
            match flag.and_then(|flag| Some((flag.name, flag.parse(text)?))) {
                Some((name, value)) => process.changed_flags.extend([(name, value)]),
                None => failed.push(name),
            }
        }
        self.review_flags(daemon);
        Ok(failed)
    }

    /// Sets or clears a fault. It belongs to the address, and so outlasts a restart.
    pub fn set_flag_fault(&mut self, daemon: &Addr, flag: &str, fault: Option<FlagFault>) {
        let faults = self.flag_faults.entry(daemon.clone()).or_default();
        faults.remove(flag);
        faults.extend(fault.map(|fault| (flag.to_owned(), fault)));
        self.review_flags(daemon);
    }

    pub(super) fn reset_due_flags(&mut self) {
        let now = self.now;
        for (addr, process) in &mut self.running {
            if process.flags_reset_at.take_if(|at| *at <= now).is_none() {
                continue;
            }
            process.changed_flags.retain(|name, _| !resets(self.flag_faults.get(addr), name));
            // A routine heartbeat has just been skipped, with the interval that no longer holds.
            if process.next_heartbeat > now {
                process.next_heartbeat = now + process.heartbeat();
            }
            if self.raft.leader.as_ref() == Some(addr) {
                self.raft.host_expiry = process.host_expiry();
            }
        }
    }

    fn review_flags(&mut self, daemon: &Addr) {
        let Some(process) = self.running.get_mut(daemon) else { return };
        let faults = self.flag_faults.get(daemon);
        let is_doomed = process.changed_flags.keys().any(|name| resets(faults, name));
        process.flags_reset_at = is_doomed.then_some(process.next_heartbeat);
        if self.raft.leader.as_ref() == Some(daemon) {
            self.raft.host_expiry = process.host_expiry();
        }
    }

    fn admit_http(&self, daemon: &Addr) -> Reply<&Running> {
        let process = self.running.get(daemon).filter(|_| self.is_serving_http(daemon));
        let process = process.ok_or(CallError::Unreachable)?;
        if process.frozen { Err(CallError::NoReply) } else { Ok(process) }
    }
}

fn resets(faults: Option<&BTreeMap<String, FlagFault>>, flag: &str) -> bool {
    faults.and_then(|faults| faults.get(flag)) == Some(&FlagFault::ResetAtHeartbeat)
}
