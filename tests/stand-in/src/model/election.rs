//! Which metad leads, and what each one answers.

use std::time::Duration;

use super::{
    CallError, ClusterId, Model, Reply, Trap, catalogue::Catalogue, processes::Running,
    scheduler::Scheduler,
};
use crate::{Addr, Role};

#[derive(Clone, Debug, Default)]
pub(super) struct Raft {
    /// The running process that believes it leads.
    pub leader: Option<Addr>,
    pub term: i64,
    /// Whom followers name, which outlasts a leader's death.
    hint: Option<Addr>,
    /// The leader answers and has a majority.
    pub healthy: bool,
    pub election_at: Option<Duration>,
    lease_ends: Option<Duration>,
    /// A write is waiting for a majority, and every later call waits behind it.
    blocked: bool,
    /// How long the latest leader lets a host be silent.
    pub host_expiry: Duration,
}

impl Model {
    /// The metad that can serve reads and writes now.
    pub fn meta_leader(&self) -> Option<&Addr> {
        self.raft.leader.as_ref().filter(|_| self.raft.healthy)
    }

    /// Whether `metad` would serve a read now, or else how it would fail.
    pub fn admit_read(&self, metad: &Addr) -> Reply<()> {
        let process = self.running.get(metad).filter(|p| p.serving && p.daemon.role == Role::Meta);
        let leads = self.raft.leader.as_ref() == Some(metad);
        if process.ok_or(CallError::Unreachable)?.frozen || (leads && self.raft.blocked) {
            Err(CallError::NoReply)
        } else if leads && self.raft.lease_ends.is_none_or(|end| self.now < end) {
            Ok(())
        } else {
            Err(CallError::LeaderChanged(self.raft.hint.clone()))
        }
    }

    pub(super) fn admit_write(&mut self, metad: &Addr) -> Reply<()> {
        self.admit_read(metad)?;
        self.raft.blocked = !self.raft.healthy;
        if self.raft.blocked { Err(CallError::NoReply) } else { Ok(()) }
    }

    /// Whether a heartbeat from a daemon that knows these metads gets written.
    pub(super) fn admit_heartbeat(&mut self, sender: &Addr) -> bool {
        let Some(leader) = self.raft.leader.clone() else { return false };
        let knows_a_metad = self.running.get(sender).is_some_and(|process| {
            process.daemon.metads.iter().any(|metad| self.is_serving(metad))
        });
        knows_a_metad && self.admit_write(&leader).is_ok()
    }

    pub(super) fn forget_leader(&mut self, dead: &Addr, pid: u64) {
        self.raft.leader.take_if(|leader| leader == dead);
        if self.scheduler.owner == pid {
            self.scheduler = Scheduler::default();
        }
    }

    /// Follows any change to the set of metads that answer.
    pub(super) fn review_quorum(&mut self) {
        self.expect_news();
        let leader = self.responsive_leader();
        self.raft.healthy = leader.is_some_and(|leader| self.has_majority(leader, leader.cluster));
        self.review_meta_lags();
        if !self.raft.healthy {
            self.raft.lease_ends.get_or_insert(self.now + self.timing.meta_lease);
            self.raft.election_at.get_or_insert(self.now + self.timing.meta_election);
            return;
        }
        (self.raft.lease_ends, self.raft.election_at, self.raft.blocked) = (None, None, false);
        let members = self.responsive_leader().map(|p| p.daemon.metads.clone()).unwrap_or_default();
        for member in members {
            if !self.follows_meta_leader(&member) {
                continue;
            }
            match self.responsive(&member).map(|process| process.cluster) {
                // Its log has nothing in common with the leader's, which it does not survive.
                Some(Some(id)) if Some(id) != self.catalogue.id => self.stop(&member),
                Some(_) => self.join_cluster(&member),
                None => {}
            }
        }
    }

    pub(super) fn hold_due_election(&mut self) {
        if self.raft.election_at.take_if(|at| *at <= self.now).is_none() {
            return;
        }
        let Some(winner) = self.choose_winner() else {
            if self.responsive_leader().is_none() {
                (self.raft.leader, self.raft.hint) = (None, None);
            }
            return;
        };
        let Running { pid, cluster, serving, .. } = self.running[&winner];
        self.load_catalogue(cluster);
        self.raft.host_expiry = self.running[&winner].host_expiry();
        self.raft.term += 1;
        for (addr, process) in &mut self.running {
            // Those who found a catalogue together have missed nothing.
            if *addr == winner || (cluster.is_none() && process.cluster.is_none()) {
                process.lag = None;
            }
        }
        self.raft.hint = Some(winner.clone());
        self.raft.leader = Some(winner.clone());
        if self.scheduler.owner != pid {
            self.scheduler = Scheduler::owned_by(pid);
        }
        // Only a metad that leads as it starts looks for unfinished jobs; others orphan them.
        if !serving {
            self.adopt_unfinished_jobs();
        }
        self.join_cluster(&winner);
        self.review_quorum();
    }

    fn choose_winner(&mut self) -> Option<Addr> {
        let mut candidates: Vec<_> = (self.running.keys())
            .filter_map(|addr| self.responsive(addr))
            .filter(|candidate| self.has_majority(candidate, candidate.cluster))
            .map(|p| ((p.cluster.is_some(), p.is_behind(self.now)), p.daemon.addr.clone()))
            .collect();
        self.rng.shuffle(&mut candidates);
        // Empty members that are a majority by themselves need not wait for one with data.
        // Among the others, the longer log wins.
        candidates.into_iter().min_by_key(|(rank, _)| *rank).map(|(_, addr)| addr)
    }

    fn load_catalogue(&mut self, stored: Option<ClusterId>) {
        if stored.is_some() && stored == self.catalogue.id {
            return;
        }
        let next = stored
            .and_then(|id| self.shelved.remove(&id))
            .unwrap_or_else(|| Catalogue { id: Some(self.rng.i64(1..)), ..Catalogue::default() });
        let previous = std::mem::replace(&mut self.catalogue, next);
        if let Some(id) = previous.id {
            self.shelved.insert(id, previous);
            if stored.is_none() {
                self.spring(Trap::CatalogueReplaced);
            }
        }
        self.review_partitions();
    }

    fn has_majority(&self, candidate: &Running, cluster: Option<ClusterId>) -> bool {
        let voters = self.voters_for(candidate);
        voters.filter(|v| v.cluster.is_none() || v.cluster == cluster).count()
            >= candidate.majority()
    }

    fn voters_for<'a>(&'a self, candidate: &'a Running) -> impl Iterator<Item = &'a Running> {
        let all = self.running.keys().filter_map(|addr| self.responsive(addr));
        all.filter(|voter| voter.follows(&candidate.daemon))
    }

    /// Whether two metads could each be elected, with no voter in common.
    pub(super) fn could_have_two_leaders(&self) -> bool {
        let metads: Vec<_> = self.running.keys().filter_map(|addr| self.responsive(addr)).collect();
        let are_apart = |one: &Running, other: &Running| {
            let votes = |of: &Running, without: &Running| {
                self.voters_for(of).filter(|it| it.pid != without.pid).count()
            };
            let either =
                metads.iter().filter(|it| it.follows(&one.daemon) || it.follows(&other.daemon));
            one.daemon.metads != other.daemon.metads
                && votes(one, other) >= one.majority()
                && votes(other, one) >= other.majority()
                && either.count() >= one.majority() + other.majority()
        };
        metads.iter().any(|one| metads.iter().any(|other| are_apart(one, other)))
    }

    /// Whether the metad is on the leader's list, and has the leader on its own.
    pub fn follows_meta_leader(&self, metad: &Addr) -> bool {
        let pair = self.responsive(metad).zip(self.responsive_leader());
        pair.is_some_and(|(metad, leader)| metad.follows(&leader.daemon))
    }

    /// The answer to a listener's first heartbeat. `None` from the leader, which would store it.
    pub fn cluster_id_on(&self, metad: &Addr) -> Reply<Option<ClusterId>> {
        match self.admit_read(metad) {
            Err(CallError::LeaderChanged(_)) => Ok(self.running[metad].cluster),
            answer => answer.map(|()| None),
        }
    }

    fn responsive_leader(&self) -> Option<&Running> {
        self.responsive(self.raft.leader.as_ref()?)
    }

    pub(super) fn responsive(&self, metad: &Addr) -> Option<&Running> {
        self.running.get(metad).filter(|p| p.daemon.role == Role::Meta && !p.frozen)
    }
}
