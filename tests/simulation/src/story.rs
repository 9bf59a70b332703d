//! Stories as plain data. They print as the Rust that builds them.

use std::fmt;

use nebula_crds::Component;

/// A cluster that is Ready, and what then happens to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Story {
    /// Decides every delay and tie.
    pub seed: u64,
    /// The cluster at the start.
    pub setup: Setup,
    /// Time passes only in the steps that say so.
    pub steps: Vec<Step>,
}

/// A cluster before its story begins.
#[derive(Clone, Debug, PartialEq)]
pub struct Setup {
    /// `spec.storaged.replicas`.
    pub hosts: u32,
    /// `spec.metad.replicas`.
    pub metads: u32,
    /// How many of the zones `a` to `d` are listed; 0 turns zone mode off.
    pub zones: usize,
    /// Created once the hosts are ONLINE.
    pub spaces: Vec<Space>,
    /// `spec.storaged.enableAutoBalance`.
    pub auto_balance: bool,
    /// `spec.enableAutoFailover`.
    pub auto_failover: bool,
    /// Whether `spec.storaged.scaleInVolumePolicy` is `Retain`.
    pub retain: bool,
    /// `spec.enablePVReclaim`.
    pub reclaim: bool,
    /// Where a volume can be used.
    pub volumes: Reach,
    /// Whether each storaged has a second claim.
    pub log_volume: bool,
    /// Whether a node selector confines storaged to half of the nodes.
    pub narrow: bool,
    /// Whether a storaged outside Kubernetes is registered too.
    pub foreign_host: bool,
}

/// A graph space: its name, partitions and replica factor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Space(pub &'static str, pub usize, pub usize);

/// What a volume is tied to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// The node that first used it, with which it is lost.
    Node,
    /// That node's zone.
    Zone,
}

/// One thing that a user does, or that goes wrong. A step that does not apply does nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Lets that many seconds pass.
    Wait(u32),
    /// Lets time pass until that moment, for five minutes at most.
    Until(Moment),

    /// Sets `spec.storaged.replicas`.
    Scale(u32),
    /// Sets `spec.graphd.replicas`.
    ScaleGraphd(u32),
    /// Sets `spec.metad.replicas`.
    ScaleMetad(u32),
    /// Sets `allowVolumeReplacement`.
    AllowReplacement(bool),
    /// Gives every claim in the spec that class. Besides `disk` there are `fixed`, which cannot
    /// expand, and `never`, which makes no volume. No other exists.
    Class(&'static str),
    /// Lowers the spec and the StatefulSet together, as the official operator can.
    ScaleUndrained(u32),
    /// Sets `enableAutoBalance`.
    AutoBalance(bool),
    /// Sets `enableAutoFailover`.
    AutoFailover(bool),
    /// Sets `paused`.
    Pause(bool),
    /// Sets `suspend`.
    Suspend(bool),
    /// Lists one more zone, in zone mode.
    AddZone,
    /// Confines storaged to half of the nodes, which some volumes may not reach.
    Narrow,
    /// Removes the node selector.
    Widen,
    /// Sets `zonePlacement` to `Available`, or to `Even`.
    AnyZone(bool),
    /// Moves to the next patch version.
    Upgrade(Component),
    /// Names an image that cannot be pulled.
    BadImage(Component),
    /// Changes a flag that needs a restart.
    Tune(Component),
    /// Sets a flag that makes the daemon exit.
    BadFlag(Component),
    /// Takes back a bad image or flag, or else the last good change.
    Revert(Component),
    /// Sets a run-time flag of storaged.
    Verbosity(u8),
    /// Asks for data volumes of that many GiB.
    Resize(u64),
    /// Sets `auth` with a user `app` that has this role in the space `declared`, and declares that
    /// space. With `None`, the user is taken out of the list.
    Declare(Option<&'static str>),
    /// Changes the passwords in the Secrets.
    Rotate,
    /// Opens a session as `app`, if it exists.
    SignIn,
    /// Makes the spec one that the operator cannot use, or corrects that.
    InvalidSpec(bool),
    /// Changes storaged's `data_path`, which must be refused, or changes it back.
    OtherDataPath(bool),
    /// Deletes the NebulaCluster, with a valid spec and no pause. Only waits may follow.
    DeleteCluster,
    /// Annotates the cluster with a new restart timestamp.
    RestartAll,
    /// Annotates a StatefulSet with a new restart timestamp.
    RestartSet(Component),
    /// Annotates a StatefulSet with an ordinal to restart.
    RestartOrdinal(Component, u32),
    /// Annotates a storaged pod for a rebuild.
    Rebuild(u32),
    /// Annotates a metad pod for a rebuild.
    RebuildMetad(u32),
    /// Creates a NebulaBackup.
    BackUp,
    /// Deletes every NebulaBackup.
    DeleteBackups,
    /// Kills the running Jobs, with no warning.
    KillJobs,

    /// The operator dies just after its nth write from now, and starts again.
    CrashAfter(u32),
    /// The operator's nth write from now is applied, but it sees an error.
    LoseReply(u32),
    /// The operator's nth write from now fails and is not applied.
    LoseRequest(u32),
    /// The operator is down for that many seconds.
    RestartOperator(u32),
    /// Its watches bring nothing for that many seconds.
    Lag(Watch, u32),
    /// It restarts, and for that many seconds is served the world from before the last edit.
    Rewind(u32),
    /// Happens between a plan and its first write to hosts, jobs or replica counts.
    MidPass(Race),

    /// Deletes a pod.
    DeletePod(Component, u32),
    /// Deletes a storaged's data claim, which lasts until its pod stops.
    DeleteClaim(u32),
    /// Deletes the data claims of that many metads, but not of all, if the cluster is suspended.
    DeleteMetadClaims(u32),
    /// Kills a pod's daemon once.
    Kill(Component, u32),
    /// Kills a pod's daemon each time that it starts.
    CrashLoop(Component, u32),
    /// Cordons a pod's node, and evicts its pods as budgets allow.
    DrainNode(Component, u32),
    /// Switches a pod's node off.
    NodeDown(Component, u32),
    /// Switches off all nodes of the zone with that index.
    ZoneDown(usize),
    /// Removes a pod's node for good, with any volumes that are tied to it.
    DestroyNode(Component, u32),
    /// Other workloads leave room for only that many more storaged pods.
    Room(u32),
    /// Other workloads fill the zone with that index.
    FillZone(usize),
    /// A quota allows that many storaged pods.
    Quota(u32),
    /// The StatefulSet controller notices no change for that many seconds.
    SlowController(u32),

    /// Creates a space, if metad agrees.
    CreateSpace(Space),
    /// Creates a full-text index if no metad is empty, or drops all.
    TextIndex(bool),
    /// Drops a space.
    DropSpace(&'static str),
    /// Each partition of the space takes that many MiB.
    Fill(&'static str, u64),
    /// The space's next moves fail, that many of them.
    FailMoves(&'static str, u32),
    /// The space's moves make no progress.
    HoldMoves(&'static str),
    /// Someone stops the space's running job.
    StopJob(&'static str),
    /// Someone submits a job.
    Submit(&'static str, Foreign),
    /// Kills the meta leader once.
    KillMetaLeader,
    /// Pauses the meta leader.
    FreezeMetaLeader,
    /// Kills every metad once.
    KillMetads,
    /// Empties every metad's volume.
    WipeMetads,
    /// Stops the storaged outside Kubernetes.
    StopForeignHost,

    /// Ends every fault that can end: nodes, room, crash loops, moves, lags and freezes.
    Heal,
}

/// A point in an operation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// A data job waits to start.
    JobQueued,
    /// A move is under way.
    DataMoves,
    /// A leaving host is registered and holds nothing.
    Drained,
    /// A leaving host is unregistered, and still has its pod.
    Dropped,
    /// A leaving pod is gone, and its claims are not.
    PodGone,
    /// A claim is being deleted.
    ClaimGoing,
    /// A pod is being stopped.
    PodStopping,
    /// The scheduler has refused a pod.
    Unschedulable,
    /// A storaged is running and not ready.
    Joining,
    /// The catalogue is being copied for a new metad.
    Seeding,
    /// An even number of metads run.
    ExtraMetad,
    /// The metads that stay have two different lists.
    TwoLists,
    /// A storaged refuses writes.
    WritesBlocked,
    /// A backup is sending its files.
    Uploading,
    /// Every backup has ended, and has been cleaned up after.
    BackupEnded,
    /// Status says Suspended, and no pod is left.
    Suspended,
    /// Status says Ready for the latest generation.
    Ready,
    /// Status says Degraded for the latest generation.
    Degraded,
}

/// Which of the operator's caches lag.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Watch {
    /// The NebulaCluster.
    Spec,
    /// Everything else.
    Objects,
    /// Both.
    Both,
}

/// What can happen between a plan and its writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Race {
    /// A space is created.
    NewSpace(Space),
    /// `spec.storaged.replicas` changes.
    Replicas(u32),
}

/// A job that is not the operator's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Foreign {
    /// A compaction.
    Compact,
    /// A balance within zones.
    WithinZones,
    /// A balance across zones.
    AcrossZones,
    /// A balance across zones that empties the storaged with that ordinal. It may spin.
    Remove(u32),
}

impl Setup {
    /// Three metads and that many storaged on zonal volumes, with every option off.
    pub fn hosts(hosts: u32) -> Self {
        Self {
            hosts,
            metads: 3,
            zones: 0,
            spaces: Vec::new(),
            auto_balance: false,
            auto_failover: false,
            retain: false,
            reclaim: false,
            volumes: Reach::Zone,
            log_volume: false,
            narrow: false,
            foreign_host: false,
        }
    }

    /// Adds a space.
    pub fn space(mut self, name: &'static str, partitions: usize, copies: usize) -> Self {
        self.spaces.push(Space(name, partitions, copies));
        self
    }

    /// Lists that many zones.
    pub fn zones(self, zones: usize) -> Self {
        Self { zones, ..self }
    }

    /// Has one metad, not three.
    pub fn one_metad(self) -> Self {
        Self { metads: 1, ..self }
    }

    /// Sets `enableAutoBalance`.
    pub fn auto_balance(self) -> Self {
        Self { auto_balance: true, ..self }
    }

    /// Sets `enableAutoFailover`.
    pub fn auto_failover(self) -> Self {
        Self { auto_failover: true, ..self }
    }

    /// Keeps claims on a scale-in.
    pub fn retain(self) -> Self {
        Self { retain: true, ..self }
    }

    /// Sets `enablePVReclaim`.
    pub fn reclaim(self) -> Self {
        Self { reclaim: true, ..self }
    }

    /// Ties volumes to nodes.
    pub fn local_volumes(self) -> Self {
        Self { volumes: Reach::Node, ..self }
    }

    /// Gives each storaged a second claim.
    pub fn log_volume(self) -> Self {
        Self { log_volume: true, ..self }
    }

    /// Confines storaged to half of the nodes.
    pub fn narrow(self) -> Self {
        Self { narrow: true, ..self }
    }

    /// Registers a storaged that runs outside Kubernetes.
    pub fn foreign_host(self) -> Self {
        Self { foreign_host: true, ..self }
    }

    /// The story in which these steps happen to it.
    pub fn then(self, steps: impl IntoIterator<Item = Step>) -> Story {
        Story { seed: 0, setup: self, steps: steps.into_iter().collect() }
    }
}

impl Story {
    /// The same story with other delays and ties.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }
}

impl fmt::Display for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, setup, steps } = self;
        write!(f, "Setup::hosts({})", setup.hosts)?;
        if setup.zones > 0 {
            write!(f, ".zones({})", setup.zones)?;
        }
        for Space(name, partitions, copies) in &setup.spaces {
            write!(f, ".space({name:?}, {partitions}, {copies})")?;
        }
        let options = [
            (setup.metads == 1, "one_metad"),
            (setup.auto_balance, "auto_balance"),
            (setup.auto_failover, "auto_failover"),
            (setup.retain, "retain"),
            (setup.reclaim, "reclaim"),
            (setup.volumes == Reach::Node, "local_volumes"),
            (setup.log_volume, "log_volume"),
            (setup.narrow, "narrow"),
            (setup.foreign_host, "foreign_host"),
        ];
        for (_, option) in options.iter().filter(|(is_set, _)| *is_set) {
            write!(f, ".{option}()")?;
        }
        write!(f, "\n    .then({steps:?})\n    .seed({seed})")
    }
}
