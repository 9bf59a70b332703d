//! One NebulaGraph cluster as a value.
//!
//! Time moves only in [`Model::advance`], from one event to the next. What metad believes (the
//! catalogue) is kept apart from what is true (the processes, and the copies on volumes).

mod accounts;
mod backups;
mod calls;
mod catalogue;
mod catch_up;
mod election;
mod heartbeats;
mod hosts;
mod incidents;
mod inspect;
mod jobs;
mod leadership;
mod moves;
mod planner;
mod processes;
mod replicas;
mod saved;
mod scheduler;
mod settings;
mod spaces;
mod stops;

use std::{collections::BTreeMap, time::Duration};

pub use accounts::{Account, Accounts};
pub use backups::Checkpoint;
pub use calls::{Call, CallError, ErrorCode, Reply, Write};
pub use catalogue::{ClusterId, JobId, PartId, Partition, Replica, Space, SpaceId, SpaceSpec};
pub use catch_up::{RaftRole, RaftState, RaftStatus};
pub use hosts::{HostItem, HostKind};
pub use incidents::{Incident, Trap};
pub use inspect::RegisteredHost;
pub use jobs::{Job, JobKind, JobStatus, Move, Task, TaskResult};
pub use leadership::{PendingTransfer, Transfer};
pub use settings::FlagFault;
pub use spaces::PartItem;
pub use stops::Stop;

use crate::{Addr, VolumeId};
use catalogue::Catalogue;
use election::Raft;
use moves::MoveFaults;
use processes::{Running, Volume};
use scheduler::Scheduler;

/// How long things take. The defaults are far quicker than a real cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// From losing the meta leader, or gaining a majority, to the next election.
    pub meta_election: Duration,
    /// How long a meta leader without a majority still serves reads.
    pub meta_lease: Duration,
    /// The least time a job spends in the queue.
    pub job_start: Duration,
    /// From a balance job's start to its tasks showing. Stopping type 6 then crashes metad.
    pub plan_window: Duration,
    /// The longest a healthy move takes; the shortest takes three quarters of it.
    pub move_duration: Duration,
    /// How long a leader balance, or any other job without moves, runs.
    pub leader_balance: Duration,
    /// How long a partition that could have a leader goes without.
    pub part_election: Duration,
    /// How long a member on an empty volume takes to copy from its peers.
    pub refill: Duration,
    /// How long a member that restarted with its data stays behind, once it has a leader.
    pub catch_up: Duration,
    /// How long `transLeader` waits to see a successor.
    pub transfer_patience: Duration,
    /// How long a starting graphd waits for metad before it exits.
    pub graphd_patience: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        let ms = Duration::from_millis;
        Self {
            meta_election: ms(300),
            meta_lease: ms(250),
            job_start: ms(20),
            plan_window: ms(50),
            move_duration: ms(300),
            leader_balance: ms(100),
            part_election: ms(300),
            refill: ms(1000),
            catch_up: ms(500),
            transfer_patience: ms(2500),
            graphd_patience: ms(45_000),
        }
    }
}

/// One cluster. The same seed and the same calls always give the same history.
///
/// Methods that take a `metad` are calls to that daemon and can fail as such. The others act on
/// the cluster, or inspect it, from outside.
#[derive(Clone, Debug)]
pub struct Model {
    /// May be changed at any time; what has already begun keeps its deadline.
    pub timing: Timing,
    now: Duration,
    rng: fastrand::Rng,
    running: BTreeMap<Addr, Running>,
    /// Counts every start, exit and opening of ports.
    lifecycle: u64,
    volumes: BTreeMap<VolumeId, Volume>,
    /// The volume each storaged last ran on.
    homes: BTreeMap<Addr, VolumeId>,
    /// The catalogue of the latest meta leader.
    catalogue: Catalogue,
    /// Earlier catalogues, which their volumes can bring back.
    shelved: BTreeMap<ClusterId, Catalogue>,
    raft: Raft,
    scheduler: Scheduler,
    next_repair: Option<Duration>,
    move_faults: BTreeMap<SpaceId, MoveFaults>,
    flag_faults: BTreeMap<Addr, BTreeMap<String, FlagFault>>,
    calls: Vec<Call>,
    checkpoints: Vec<Checkpoint>,
    holds_checkpoints: bool,
    stops: Vec<Stop>,
    incidents: Vec<Incident>,
}

impl Model {
    /// A cluster at time zero in which nothing runs yet.
    pub fn new(seed: u64, timing: Timing) -> Self {
        Self {
            timing,
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
            running: BTreeMap::new(),
            lifecycle: 0,
            volumes: BTreeMap::new(),
            homes: BTreeMap::new(),
            catalogue: Catalogue::default(),
            shelved: BTreeMap::new(),
            raft: Raft::default(),
            scheduler: Scheduler::default(),
            next_repair: None,
            move_faults: BTreeMap::new(),
            flag_faults: BTreeMap::new(),
            calls: Vec::new(),
            checkpoints: Vec::new(),
            holds_checkpoints: false,
            stops: Vec::new(),
            incidents: Vec::new(),
        }
    }

    /// The time that the model has reached.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// Lets everything happen that is due by `now`. Idle time costs nothing.
    pub fn advance(&mut self, now: Duration) {
        while let Some(at) = self.next_event().filter(|at| *at <= now) {
            self.move_clock(at);
            self.reset_due_flags();
            self.hold_due_election();
            self.send_due_heartbeats();
            self.repair_due_partitions();
            self.run_due_jobs();
        }
        self.move_clock(now);
    }

    /// When the cluster next acts by itself. A silent host turning OFFLINE is not an event, nor
    /// is a restarted member catching up.
    pub fn next_event(&self) -> Option<Duration> {
        let timers =
            [self.raft.election_at, self.next_heartbeat(), self.next_repair, self.next_job_step()];
        timers.into_iter().flatten().min().map(|at| at.max(self.now))
    }

    fn move_clock(&mut self, to: Duration) {
        self.now = self.now.max(to);
        self.skip_routine_heartbeats();
    }
}
