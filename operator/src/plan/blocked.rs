//! The causes of a wait. Each prints as the part of a finding that says what is awaited.

use nebula_crds::Component;

use super::list::List;

/// Why a pod is replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Why {
    #[strum(to_string = "its image or settings changed")]
    Changed,
    #[strum(to_string = "its placement changed")]
    Placement,
    #[strum(to_string = "a restart was requested")]
    Requested,
    #[strum(to_string = "its zone has no room")]
    ZoneFull,
    #[strum(to_string = "it needs new volume claims")]
    NewClaims,
    #[strum(to_string = "the new template fails")]
    BadTemplate,
    #[strum(to_string = "its job planner hangs")]
    PlannerSpin,
}

/// Why a pod may not be stopped now.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Blocked {
    // Waits that end by themselves.
    #[error("{0} goes first")]
    EarlierComponent(Component),
    #[error("{0} goes first")]
    EarlierRebuild(String),
    #[error("{0} must be ready on the new template first")]
    TemplateOnTrial(List),
    #[error("the new template is not in force")]
    TemplateNotInForce,
    #[error("they are being replaced")]
    AlreadyStopping,
    #[error("{0} must be ready first")]
    OthersNotReady(List),
    #[error("metad must be read and trusted first")]
    CatalogueUnknown,
    #[error("data must stop moving first")]
    DataMoving,
    #[error("backup {0} must end first")]
    Backup(String),
    #[error("raft must be read first")]
    RaftUnread,
    #[error("the other metads must catch up first")]
    MetadsBehind,
    #[error("{0} must catch up first")]
    HostsBehind(List),
    #[error("{0} must say what it leads first")]
    LeadershipUnknown(String),
    /// With the space and id of each partition that has another copy to lead it.
    #[error("{pod} hands over its leaders first")]
    StillLeads { pod: String, partitions: Vec<(i32, i32)> },
    #[error("graphd must learn the new leaders first")]
    LeadersJustMoved,
    #[error("its node may yet return within spec.failoverPeriod")]
    NodeMayReturn,

    // Waits that only a person can end.
    #[error("{0} would lose its data, as its claim is deleted")]
    ClaimDeleted(String),
    #[error("{0} would lose its data")]
    LastCopy(String),
    #[error("{0} cannot move")]
    VolumeCannotMove(String),
    #[error("{host} cannot be checked")]
    ForeignHost { pod: String, host: String },
    #[error("it has the only copy of data in space `{0}`; bring its volume back")]
    OnlyCopy(String),
    #[error(
        "partition {partition} of space `{space}` has no copy on {peer} that is known to be caught up"
    )]
    PeerBehind { partition: i32, space: String, peer: String },
}

/// Where a component's restart stands.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RestartStep {
    #[error("noting the request")]
    NotingRequest,
    #[error("{0}")]
    Waits(Blocked),
    #[error("{pod} is next, as {why}")]
    Stopping { pod: String, why: Why },
}

/// Where a member's rebuild stands.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RebuildStep {
    #[error("{0}")]
    Waits(Blocked),
    #[error("deleting its claims and its pod")]
    Deleting,
}

/// What a suspend waits for.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SuspendWait {
    #[error("{0} to leave a deleted data claim")]
    ClaimsDeleted(List),
    #[error("data to stop moving")]
    DataMoving,
    #[error("metad to say that no data is moving")]
    MovementUnknown,
    #[error("backup {0} to end")]
    Backup(String),
    #[error("the settings to be recorded")]
    Recording,
    #[error("{0} to stop")]
    Stopping(Component),
}

/// What a balance waits for.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BalanceWait {
    #[error("{0} to leave")]
    Leaving(List),
    #[error("{0} to run, or for spec.storaged.pendingGracePeriod to pass")]
    NotRunning(List),
    #[error("{0} to be ONLINE")]
    Offline(List),
    #[error("{0} to leave a node that is being drained")]
    OnDrainingNodes(List),
    #[error("backup {0} to end")]
    Backup(String),
    #[error("the jobs and registrations under way")]
    OtherWork,
}

/// What a backup waits for.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BackupWait {
    #[error("the cluster to run, and metad to be read and trusted")]
    CatalogueUnknown,
    #[error("data to stop moving")]
    DataMoving,
    #[error("job {job} in space `{space}` to end, or be stopped with STOP JOB")]
    Job { space: String, job: i32 },
    #[error("a restart, a rebuild or the creation of a space to end")]
    Disruption,
    #[error("{0} to be up and caught up")]
    HostsBehind(List),
    #[error("backup {0} to end")]
    Backup(String),
}

/// What a declared space waits for.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SpaceWait {
    #[error("backup {0} to end")]
    Backup(String),
    #[error("{0} to leave, or to get new volumes")]
    HostsLeaving(List),
    #[error("a restart or rebuild to end")]
    Disruption,
    #[error("{0} to be up")]
    HostsStarting(List),
    #[error(
        "{copies} hosts or zones, of which {zones} are up; add some, or lower its replicaFactor"
    )]
    TooFew { copies: usize, zones: usize },
    #[error("metad to create it")]
    Creation,
    #[error("its partitions to elect leaders, and every graphd to hear of it")]
    Clients,
}
