//! How hosts and metad learn about each other.
//!
//! Only the first heartbeat after a change is played out. The ones after it would go the same
//! way, so they are skipped by moving a timestamp.

use std::time::Duration;

use super::{Model, catalogue::Heartbeat};
use crate::{Addr, Role};

impl Model {
    /// Whether metad shows the host as ONLINE, which a dead one stays for a while.
    pub fn is_online(&self, host: &Addr) -> bool {
        let heartbeat = self.catalogue.heartbeats.get(host);
        heartbeat.is_some_and(|last| self.now - last.at < self.raft.host_expiry)
    }

    pub(super) fn expect_news(&mut self) {
        for process in self.running.values_mut() {
            process.has_news = process.daemon.role != Role::Meta;
        }
    }

    pub(super) fn next_heartbeat(&self) -> Option<Duration> {
        let timers = self
            .running
            .values()
            .map(|p| [p.has_news.then_some(p.next_heartbeat), p.gives_up_at, p.flags_reset_at]);
        timers.flatten().flatten().min()
    }

    pub(super) fn skip_routine_heartbeats(&mut self) {
        for (addr, process) in &mut self.running {
            if process.has_news || process.next_heartbeat > self.now {
                continue;
            }
            let interval = process.heartbeat();
            let since_latest = (self.now - process.next_heartbeat).as_nanos() % interval.as_nanos();
            let latest = self.now - Duration::from_nanos_u128(since_latest);
            process.next_heartbeat = latest + interval;
            if process.accepted
                && let Some(record) = self.catalogue.heartbeats.get_mut(addr)
            {
                record.at = latest;
            }
        }
    }

    pub(super) fn send_due_heartbeats(&mut self) {
        let now = self.now;
        let (mut senders, mut quitters) = (Vec::new(), Vec::new());
        for (addr, process) in &mut self.running {
            if process.gives_up_at.is_some_and(|at| at <= now) {
                quitters.push(addr.clone());
            } else if process.has_news && process.next_heartbeat <= now {
                process.has_news = false;
                process.accepted = false;
                process.next_heartbeat = now + process.heartbeat();
                senders.push(addr.clone());
            }
        }
        quitters.iter().for_each(|addr| self.stop(addr));
        senders.iter().for_each(|addr| self.send_heartbeat(addr));
    }

    fn send_heartbeat(&mut self, addr: &Addr) {
        if !self.admit_heartbeat(addr) {
            return;
        }
        let Some(process) = self.running.get_mut(addr) else { return };
        let role = process.daemon.role;
        let foreign = process.cluster.is_some() && process.cluster != self.catalogue.id;
        if role == Role::Storage && (foreign || !self.catalogue.is_registered(addr)) {
            return;
        }
        process.accepted = true;
        process.known_spaces = self.catalogue.spaces.keys().copied().collect();
        process.given_up.values_mut().for_each(|departure| departure.heard = true);
        let starting = !process.serving;
        self.catalogue.heartbeats.insert(addr.clone(), Heartbeat { role, at: self.now });
        self.join_cluster(addr);
        if role == Role::Storage {
            if starting {
                self.open_storage(addr);
            }
            self.report_leaders(addr);
        }
    }

    fn report_leaders(&mut self, host: &Addr) {
        for part in self.catalogue.spaces.values_mut().flat_map(|space| &mut space.partitions) {
            let reported_term = part.reported_leader.as_ref().map_or(0, |(_, term)| *term);
            if part.term > reported_term && part.leader.as_ref() == Some(host) {
                part.reported_leader = Some((host.clone(), part.term));
            }
        }
    }
}
