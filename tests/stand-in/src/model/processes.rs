//! Daemons start and stop; volumes outlive them.

use std::{collections::BTreeMap, time::Duration};

use super::{ClusterId, Model, PartId, SpaceId, Trap, catch_up::Lag};
use crate::{Addr, Daemon, FlagValue, Role, StartError, VolumeId};

#[derive(Clone, Debug, Default)]
pub(super) struct Volume {
    /// For metad, the catalogue stored here; for storaged, the content of its cluster id file.
    pub cluster: Option<ClusterId>,
}

#[derive(Clone, Debug)]
pub(super) struct Running {
    pub daemon: Daemon,
    /// Tells this process from others that had its address.
    pub pid: u64,
    pub volume: VolumeId,
    pub cluster: Option<ClusterId>,
    pub serving: bool,
    pub frozen: bool,
    pub spinning: bool,
    pub gives_up_at: Option<Duration>,
    pub next_heartbeat: Duration,
    /// Something changed since its last heartbeat, so the next may go differently.
    pub has_news: bool,
    /// How its latest heartbeat went.
    pub accepted: bool,
    pub known_spaces: Vec<SpaceId>,
    pub blocked_spaces: Vec<SpaceId>,
    /// Partitions that left it, and when it will have acted on that, if it has heard by then.
    pub given_up: BTreeMap<(SpaceId, PartId), Departure>,
    /// What a metad needs to catch up. A storaged lags partition by partition.
    pub lag: Option<Lag>,
    pub started_empty: bool,
    pub changed_flags: BTreeMap<&'static str, FlagValue>,
    pub flags_reset_at: Option<Duration>,
}

impl Running {
    /// Whether a metad would vote for that one, and take its log. Each must list the other.
    pub(super) fn follows(&self, leader: &Daemon) -> bool {
        let own = &self.daemon;
        own.addr == leader.addr
            || (own.metads.contains(&leader.addr) && leader.metads.contains(&own.addr))
    }

    /// How many votes a metad needs, with its own.
    pub(super) fn majority(&self) -> usize {
        let peers = self.daemon.metads.iter().filter(|it| **it != self.daemon.addr).count();
        peers.div_ceil(2) + 1
    }

    pub(super) fn is_behind(&self, now: Duration) -> bool {
        self.lag.is_some_and(|lag| !lag.is_over(now))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Departure {
    pub heard: bool,
    pub settles_at: Duration,
}

impl Model {
    /// Starts a daemon. Its ports open later: see [`Self::is_serving`].
    pub fn start(&mut self, daemon: Daemon) -> Result<(), StartError> {
        daemon.check()?;
        if self.is_running(&daemon.addr) {
            return Err(StartError::AlreadyRunning(daemon.addr));
        }
        let pid = self.lifecycle + 1;
        let volume =
            daemon.volume.clone().unwrap_or_else(|| VolumeId::new(format!("<container {pid}>")));
        if self.running.values().any(|other| other.volume == volume) {
            return Err(StartError::VolumeInUse(volume));
        }
        self.lifecycle = pid;
        let (role, addr) = (daemon.role, daemon.addr.clone());
        let stored = self.volumes.entry(volume.clone()).or_default().cluster;
        let lag = if stored.is_some() { self.timing.catch_up } else { self.timing.refill };
        let process = Running {
            pid,
            volume,
            cluster: stored.filter(|_| role == Role::Meta || daemon.cluster_id_on_volume),
            serving: false,
            frozen: false,
            spinning: false,
            gives_up_at: (role == Role::Graph).then(|| self.now + self.timing.graphd_patience),
            next_heartbeat: self.now,
            has_news: role != Role::Meta,
            accepted: false,
            known_spaces: Vec::new(),
            blocked_spaces: Vec::new(),
            given_up: BTreeMap::new(),
            lag: (role == Role::Meta).then(|| Lag::new(lag)),
            started_empty: stored.is_none(),
            changed_flags: BTreeMap::new(),
            flags_reset_at: None,
            daemon,
        };
        self.running.insert(addr, process);
        if role == Role::Meta {
            if self.could_have_two_leaders() {
                self.spring(Trap::TwoMetaLeaders);
            }
            self.review_quorum();
        }
        Ok(())
    }

    /// Kills a daemon, if it runs. It hands nothing over and tells no one.
    pub fn stop(&mut self, addr: &Addr) {
        self.record_stop(addr);
        let Some(process) = self.running.remove(addr) else { return };
        self.lifecycle += 1;
        if process.daemon.volume.is_none() {
            self.destroy_volume(&process.volume);
        }
        match process.daemon.role {
            Role::Meta => {
                self.forget_leader(addr, process.pid);
                self.review_quorum();
            }
            Role::Storage => self.review_partitions(),
            Role::Graph => {}
        }
    }

    /// Pauses a metad: its ports stay open, but it neither answers nor votes.
    pub fn freeze(&mut self, metad: &Addr) {
        self.set_frozen(metad, true);
    }

    /// Resumes a frozen metad. Calls made in the meantime stay unanswered.
    pub fn thaw(&mut self, metad: &Addr) {
        self.set_frozen(metad, false);
    }

    fn set_frozen(&mut self, metad: &Addr, frozen: bool) {
        if let Some(process) = self.running.get_mut(metad)
            && process.daemon.role == Role::Meta
        {
            process.frozen = frozen;
            self.review_quorum();
        }
    }

    /// Copies the catalogue from one metad's volume to another's.
    pub fn copy_volume(&mut self, from: &VolumeId, to: VolumeId) {
        let content = self.volumes.get(from).cloned().unwrap_or_default();
        self.volumes.insert(to, content);
    }

    /// Whether a metad's volume holds the current catalogue, if perhaps an old state of it.
    pub fn has_catalogue(&self, volume: &VolumeId) -> bool {
        self.volumes
            .get(volume)
            .is_some_and(|it| it.cluster.is_some() && it.cluster == self.catalogue.id)
    }

    /// Loses everything on a volume. A daemon that is using it crashes.
    pub fn destroy_volume(&mut self, volume: &VolumeId) {
        if self.volumes.remove(volume).is_none() {
            return;
        }
        let user = self.running.values().find(|process| process.volume == *volume);
        if let Some(addr) = user.map(|process| process.daemon.addr.clone()) {
            self.stop(&addr);
        }
        self.homes.retain(|_, home| home != volume);
        self.delete_replicas(|_, replica| replica.volume == *volume);
        self.review_partitions();
    }

    /// Whether the process exists: it was started, and has neither been stopped nor crashed.
    pub fn is_running(&self, addr: &Addr) -> bool {
        self.running.contains_key(addr)
    }

    /// Whether its Thrift port is open: for metad once it has seen a leader, for the others once
    /// a heartbeat was accepted.
    pub fn is_serving(&self, addr: &Addr) -> bool {
        self.running.get(addr).is_some_and(|process| process.serving)
    }

    /// Whether its HTTP port is open. Only graphd opens it ahead of the Thrift port.
    pub fn is_serving_http(&self, addr: &Addr) -> bool {
        self.running.get(addr).is_some_and(|p| p.serving || p.daemon.role == Role::Graph)
    }

    /// Whether it is a metad that is paused.
    pub fn is_frozen(&self, addr: &Addr) -> bool {
        self.running.get(addr).is_some_and(|process| process.frozen)
    }

    pub(crate) fn pid(&self, addr: &Addr) -> Option<u64> {
        self.running.get(addr).map(|process| process.pid)
    }

    pub(crate) fn lifecycle(&self) -> u64 {
        self.lifecycle
    }

    /// Opens the daemon's ports as a member of the current cluster.
    pub(super) fn join_cluster(&mut self, addr: &Addr) {
        let Some(process) = self.running.get_mut(addr).filter(|p| !p.serving) else { return };
        let forgets_indexes = process.daemon.role == Role::Meta
            && process.started_empty
            && !self.catalogue.text_indexes.is_empty();
        process.serving = true;
        process.gives_up_at = None;
        process.cluster = self.catalogue.id;
        self.lifecycle += 1;
        if process.daemon.role == Role::Meta || process.daemon.cluster_id_on_volume {
            self.volumes.insert(process.volume.clone(), Volume { cluster: self.catalogue.id });
        }
        if forgets_indexes {
            self.spring(Trap::TextIndexesLost);
        }
    }
}
