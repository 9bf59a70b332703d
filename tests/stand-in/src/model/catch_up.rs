//! How far each raft member has got: the truth, and what `getState` shows of it.

use std::time::Duration;

use super::{CallError, Model, PartId, Partition, Reply, SpaceId, processes::Running};
use crate::{Addr, Role};

/// The log grows with the term alone, so that an idle cluster has no events.
const ENTRIES_PER_TERM: i64 = 100;

/// A member's part in its group; `as i32` gives the number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RaftRole {
    /// It leads, or believes so.
    Leader = 1,
    /// It follows a leader, or waits for one.
    Follower = 2,
}

/// What a member is doing; `as i32` gives the number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RaftStatus {
    /// Also the status of a member that holds nothing yet.
    Running = 1,
    /// It is being sent the whole partition.
    WaitingSnapshot = 3,
}

/// The reply to `getState`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RaftState {
    /// Its part in the group.
    pub role: RaftRole,
    /// What it is doing.
    pub status: RaftStatus,
    /// The latest term, which even a member that is behind knows.
    pub term: i64,
    /// A follower that is caught up trails the leader by one.
    pub committed_log_id: i64,
    /// The end of its log.
    pub last_log_id: i64,
}

/// The time a member needs to catch up, which passes only while it has a leader.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lag {
    length: Duration,
    ends: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Empty,
    Behind,
    Snapshot,
    Level,
}

impl Lag {
    pub(super) fn new(length: Duration) -> Self {
        Self { length, ends: None }
    }

    pub(super) fn is_over(&self, now: Duration) -> bool {
        self.ends.is_some_and(|end| end <= now)
    }

    pub(super) fn follow(&mut self, has_leader: bool, now: Duration) {
        if !self.is_over(now) {
            self.ends = has_leader.then(|| self.ends.unwrap_or(now + self.length));
        }
    }

    fn progress(&self, now: Duration, at_first: Progress) -> Progress {
        match self.ends {
            Some(end) if end <= now => Progress::Level,
            Some(end) if end - now <= self.length / 2 => Progress::Snapshot,
            _ => at_first,
        }
    }
}

impl RaftState {
    fn new(leads: bool, term: i64, progress: Progress) -> Self {
        let level = term * ENTRIES_PER_TERM;
        let (status, committed_log_id, last_log_id) = match progress {
            _ if leads => (RaftStatus::Running, level, level),
            Progress::Empty => (RaftStatus::Running, 0, 0),
            Progress::Behind => (RaftStatus::Running, level / 2, level / 2),
            Progress::Snapshot => (RaftStatus::WaitingSnapshot, 0, 0),
            Progress::Level => (RaftStatus::Running, (level - 1).max(0), level),
        };
        let role = if leads { RaftRole::Leader } else { RaftRole::Follower };
        Self { role, status, term, committed_log_id, last_log_id }
    }
}

impl Model {
    /// `getState`, or `None` if the daemon has no such partition. metad has space 0, part 0.
    pub fn get_state(&self, host: &Addr, space: SpaceId, id: PartId) -> Reply<Option<RaftState>> {
        let process = self.running.get(host).filter(|_| self.is_serving_raft(host));
        let process = process.ok_or(CallError::Unreachable)?;
        if process.frozen {
            return Err(CallError::NoReply);
        } else if process.daemon.role == Role::Meta {
            return Ok(((space, id) == (0, 0)).then(|| self.meta_state(process)));
        }
        Ok(self.partition_on(host, space, id).map(|part| {
            let progress = if self.live_holders(part).any(|holder| holder == host) {
                let lag = part.lag_of(host);
                lag.map_or(Progress::Level, |lag| lag.progress(self.now, Progress::Behind))
            } else {
                let refill = Lag { length: self.timing.refill, ends: part.refill_at };
                refill.progress(self.now, Progress::Empty)
            };
            RaftState::new(part.leader.as_ref() == Some(host), part.term, progress)
        }))
    }

    fn meta_state(&self, metad: &Running) -> RaftState {
        let at_first = if metad.started_empty { Progress::Empty } else { Progress::Behind };
        let progress = metad.lag.map_or(Progress::Level, |lag| lag.progress(self.now, at_first));
        let leads = self.raft.leader.as_ref() == Some(&metad.daemon.addr);
        RaftState::new(leads, self.raft.term, progress)
    }

    /// Whether its raft port is open. metad opens it first of all, to find a leader.
    pub fn is_serving_raft(&self, addr: &Addr) -> bool {
        self.running.get(addr).is_some_and(|process| match process.daemon.role {
            Role::Meta => true,
            Role::Storage => process.serving,
            Role::Graph => false,
        })
    }

    /// The members of the partition that run and are caught up.
    pub fn caught_up_members<'a>(&'a self, part: &'a Partition) -> impl Iterator<Item = &'a Addr> {
        self.live_holders(part).filter(|host| part.lag_of(host).is_none_or(|l| l.is_over(self.now)))
    }

    /// The metads that run, are not frozen, and are caught up.
    pub fn caught_up_metads(&self) -> impl Iterator<Item = &Addr> {
        let counts = |p: &&Running| {
            p.daemon.role == Role::Meta
                && !p.frozen
                && p.cluster == self.catalogue.id
                && !p.is_behind(self.now)
        };
        self.running.values().filter(counts).map(|process| &process.daemon.addr)
    }

    /// The other members of a group that the daemon is in.
    pub(crate) fn raft_peers(&self, host: &Addr, space: SpaceId, id: PartId) -> Vec<&Addr> {
        let members = match self.responsive(host) {
            Some(metad) => Some(&metad.daemon.metads),
            None => self.partition_on(host, space, id).map(|part| &part.peers),
        };
        members.into_iter().flatten().filter(|member| *member != host).collect()
    }

    pub(super) fn partition_on(
        &self,
        host: &Addr,
        space: SpaceId,
        id: PartId,
    ) -> Option<&Partition> {
        self.serving_volume(host)?;
        self.catalogue.partition(space, id).filter(|part| part.peers.contains(host))
    }

    /// Starts or suspends the catching up of metads, as they gain or lose a leader.
    pub(super) fn review_meta_lags(&mut self) {
        let leader = self.meta_leader().map(|leader| self.running[leader].daemon.clone());
        for process in self.running.values_mut().filter(|it| it.daemon.role == Role::Meta) {
            let is_led = leader.as_ref().is_some_and(|leader| process.follows(leader));
            if leader.is_some() && !is_led && !process.is_behind(self.now) {
                process.lag = Some(Lag::new(self.timing.catch_up));
                process.started_empty = false;
            }
            if let Some(lag) = &mut process.lag {
                lag.follow(is_led && !process.frozen, self.now);
            }
        }
    }
}
