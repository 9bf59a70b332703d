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
    #[strum(to_string = "the list of metads changed")]
    MetadList,
    #[strum(to_string = "it is leaving, and another metad must lead")]
    LeavingLeader,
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
    #[error("{0} must start first")]
    MetadNotStarted(String),
    #[error("the catalogue is being copied to the volume of {0}")]
    Seeding(String),
    #[error("the Jobs that copy the catalogue must go first")]
    SeedJobsRemain,
    #[error("{0} must restart first")]
    RestartsDue(List),
    #[error("{0} must go first")]
    StillThere(List),
    #[error("the number of metads must stop changing first")]
    MetadsChanging,
    #[error("another restart or rebuild goes first")]
    OtherDisruption,
    #[error("the StatefulSet is made again first, with the new claim templates")]
    OldClaimTemplates,
    #[error("{0} must say how much data it holds first")]
    SizeUnread(String),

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
    #[error("{0}")]
    Refused(Refusal),
}

impl Blocked {
    /// Whether the pod's turn has come, and it only waits for its leaders to move.
    pub(super) fn is_a_handover(&self) -> bool {
        matches!(self, Self::StillLeads { .. } | Self::LeadersJustMoved)
    }
}

/// Why a member is not added, removed or given new volumes. Each says what a person can do.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "an empty metad would forget the full-text indexes {0}; drop them, and create them again \
         afterwards"
    )]
    TextIndexes(List),
    #[error(
        "metad has no data volume, so the restarts would lose the catalogue; set \
         spec.metad.replicas back"
    )]
    NoMetadVolume,
    #[error(
        "the catalogue cannot be copied to the new volume ({0}); that is tried again, or set \
         spec.metad.replicas back"
    )]
    CopyFailed(String),
    #[error(
        "{0} did not find the catalogue that was copied to its volume; set spec.metad.replicas back"
    )]
    CopyNotFound(String),
    #[error(
        "it shares a partition with {0}, which is not this cluster's pod and cannot be checked; move that host's data off"
    )]
    ForeignPeer(String),
    #[error("the catalogue on {0} has another cluster id than the others; see the runbook")]
    OtherCatalogue(List),
    #[error(
        "it has the only copy of the catalogue; take this change back, set spec.metad.replicas to \
         3, and then try again"
    )]
    OnlyCatalogue,
    #[error(
        "it has the only copy of data in space `{0}`; restore a backup into a new cluster, or take \
         the edit back"
    )]
    OnlyCopy(String),
    #[error(
        "it holds {data}, and the new volumes would take {usable}, with a tenth and a reserve kept \
         free; ask for more"
    )]
    TooSmall { data: String, usable: String },
    #[error("StorageClass `{0}` does not exist; create it, or correct storageClassName")]
    NoSuchClass(String),
    #[error("its new pod would not be scheduled, as {0}; add nodes, or take the edit back")]
    NoNode(String),
    #[error("the operator may not read nodes and StorageClasses; grant that in a ClusterRole")]
    CannotCheck,
    #[error("it also gains or loses a volume; make that change first")]
    OtherVolumes,
}

impl From<Refusal> for Blocked {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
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

/// Where a change to metad's members stands.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum MetadStep {
    #[error("{0}")]
    Waits(Blocked),
    #[error("the next step begins")]
    Next,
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
        "{copies} {}, of which {zones} {} up; add some, or lower its replicaFactor",
        if *copies == 1 { "host or zone" } else { "hosts or zones" },
        if *zones == 1 { "is" } else { "are" }
    )]
    TooFew { copies: usize, zones: usize },
    #[error("metad to create it")]
    Creation,
    #[error("its partitions to elect leaders, and every graphd to hear of it")]
    Clients,
}
