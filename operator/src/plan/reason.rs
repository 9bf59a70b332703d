//! Why something waits or is refused. A variant's name is the condition's reason, and is kept for good.

use nebula_crds::Component;

use super::{
    blocked::{
        BackupWait, BalanceWait, Blocked, MetadStep, RebuildStep, Refusal, RestartStep, SpaceWait,
        SuspendWait,
    },
    list::List,
};
use crate::{desired::Restoring, words::counted};

#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr, strum::VariantNames)]
pub enum Reason {
    // The cluster as a whole.
    #[error("nothing is changed until the spec is corrected: {0}")]
    InvalidSpec(String),
    #[error(
        "the installed CRD is not this operator's and drops fields, so nothing is changed; run `nebula-operator crds | kubectl apply --server-side --force-conflicts -f -`"
    )]
    StaleCrd,
    #[error(
        "{what} cannot change from `{from}` to `{to}`; nothing is changed until it is set back"
    )]
    ImmutableSetting { what: String, from: String, to: String },
    #[error(
        "{0} may hold data, and the spec has no data volume for them, so nothing is started; add \
         dataVolumeClaim (metad) or dataVolumeClaims (storaged), or delete those claims"
    )]
    DataVolumesLeftOut(List),
    #[error(
        "the data claims of {0} are gone, and empty metads could outvote the ones that have the \
         catalogue, so nothing is started; restore those claims, or see the runbook"
    )]
    MetadVolumesMissing(List),
    #[error("spec.paused is set, so nothing is changed; unset it to go on")]
    Paused,
    #[error(
        "the official operator made this cluster, so it is only observed; stop that operator, then \
         annotate the cluster nebula-graph.io/adopt=true. {0}"
    )]
    NotAdopted(String),
    #[error("taking over from the official operator")]
    Adopting,
    #[error("the cluster is being deleted")]
    Deleting,
    #[error("waiting for {0} before the pods go")]
    Suspending(SuspendWait),
    #[error("the pods are gone and the data is kept; unset spec.suspend to resume")]
    Suspended,
    #[error("{0} has no data volume, so suspending would lose its data; unset spec.suspend")]
    SuspendWouldLoseData(Component),
    #[error("writing {0}")]
    Applying(List),
    #[error("could not {action}: {error}")]
    WriteRefused { action: String, error: String },
    #[error("could not {action}, and will try again: {error}")]
    Retrying { action: String, error: String },
    #[error("{}", match first_start {
        true => "waiting for metad to start; storaged and graphd then join it".into(),
        false => format!("metad cannot be read, so no host or data is touched: {error}"),
    })]
    MetaUnreachable { error: String, overdue: bool, first_start: bool },
    #[error("TLS cannot be set up: {0}")]
    CertificatesUnusable(String),
    #[error("the operator may not read {0}; grant that in a ClusterRole to turn these on")]
    FeaturesOff(&'static str),
    #[error("nothing acts on {0}; see the runbook for what each kind needs")]
    Unsupported(List),
    #[error("the last new pod was placed without regard to load: {0}")]
    PlacedWithoutLoad(String),
    #[error(
        "the shards {0} all select this cluster, and only the first acts on it; give them \
         --watch-namespaces or --nebula-object-selector that do not overlap"
    )]
    ShardOverlap(List),

    // Pods that do not run.
    #[error("waiting for {pods} to be ready{}", if *overdue { "; that is taking long, so read their events and logs" } else { "" })]
    PodsStarting { pods: List, overdue: bool },
    #[error("waiting for {0} to go")]
    PodsLeaving(List),
    #[error(
        "no node has room for {pods} ({scheduler}); add nodes, widen the placement, or lower requests or replicas"
    )]
    NoRoom { pods: List, scheduler: String, overdue: bool },
    #[error("zone {zone} has no node for {pods}; add one there, or correct metad.config.zone_list")]
    NoNodeInZone { pods: List, zone: String, overdue: bool },
    #[error(
        "the volumes of {pods} are tied to nodes that cannot take them ({scheduler}); bring those nodes \
         back or make room on them, or see the runbook on rebuilding a member"
    )]
    VolumeNodeUnavailable { pods: List, scheduler: String, overdue: bool },
    #[error(
        "the claims of {pods} ask for StorageClass `{class}`, which does not exist; create it, or correct storageClassName"
    )]
    UnknownStorageClass { pods: List, class: String },
    #[error(
        "a quota keeps {pods} from being created ({error}); raise it, or lower requests or replicas"
    )]
    QuotaExceeded { pods: List, error: String },
    #[error("{pods} cannot be created: {error}")]
    PodsRejected { pods: List, error: String },
    #[error(
        "image {image} cannot be pulled for {pods}; correct image, version or imagePullSecrets"
    )]
    ImagePullFailed { pods: List, image: String },
    #[error("{pods} cannot stay up ({cause}); read the logs with `kubectl logs --previous`")]
    PodsCrashing { pods: List, cause: String },
    #[error(
        "a sidecar of {pods} cannot stay up ({cause}), though the daemon runs; read its logs with \
         `kubectl logs --previous --container`"
    )]
    SidecarCrashing { pods: List, cause: String },
    #[error(
        "{0} got IPv6 addresses, and NebulaGraph works only with IPv4; use a Kubernetes cluster \
         that has IPv4 as its first address family"
    )]
    Ipv6Unsupported(List),
    #[error("waiting for {pods} to open the data on disk{}", if *overdue { "; no partition has opened for a long time, so read the logs" } else { "" })]
    OpeningData { pods: List, overdue: bool },

    // Hosts.
    #[error("waiting to register {0} with metad")]
    Registering(List),
    #[error("metad has {hosts} as OFFLINE{}", if *overdue { "; read their logs" } else { "" })]
    HostsOffline { hosts: List, overdue: bool },
    #[error(
        "metad does not know {0}, whose volumes may hold data; it may have lost its catalogue, so no \
         host is registered or removed. Restore metad's volumes, or, if that data is not needed, \
         annotate those data claims nebula-graph.io/membership=left"
    )]
    CatalogueMismatch(List),
    #[error(
        "claims of {0} are being deleted, and the data goes with the pod; see the runbook before any restart"
    )]
    ClaimsTerminating(List),
    #[error("waiting for the old claims of {0} to go before it is created")]
    WaitingForClaims(String),
    #[error("deleting the claims of {0}")]
    DeletingClaims(List),

    // Moving data.
    #[error(
        "space `{space}` keeps {}, but only {} would remain; {}",
        counted(copies, "copy"),
        counted(live, &format!("live {unit}")),
        remedy(*least)
    )]
    TooFewHosts {
        space: String,
        copies: usize,
        live: usize,
        unit: &'static str,
        least: Option<u32>,
    },
    #[error("zone {zone} holds data of space `{space}` and would have no live host; {}", remedy(*least))]
    ZoneWouldEmpty { space: String, zone: String, least: Option<u32> },
    #[error(
        "{pod} would have to hold about {needed} on volumes of {capacity}, with a tenth and a reserve of {reserve} kept free; enlarge the volumes or keep more hosts"
    )]
    NotEnoughRoom { pod: String, needed: String, capacity: String, reserve: String },
    #[error("the size of {0} is unknown, so the drain goes on without checking for room")]
    SizeUnknown(List),
    #[error(
        "partition {partition} of space `{space}` cannot move while {hosts} is OFFLINE, for it lacks a majority; \
         pods and volumes are kept, and the drain resumes when that host is back"
    )]
    DrainBlocked { space: String, partition: i32, hosts: List },
    #[error(
        "{host} is OFFLINE and would be given data of space `{space}`; it is not this cluster's pod, so start it or drop it from metad"
    )]
    ForeignHostOffline { space: String, host: String },
    #[error(
        "any job that drains space `{0}` could make metad's planner spin, because of hosts that are not this cluster's pods; remove those or keep more hosts"
    )]
    NoSafeJob(String),
    #[error("emptying {hosts}: {moved} partition copies moved, {left} left")]
    Draining { hosts: List, moved: u32, left: u32 },
    #[error("unregistering {0}")]
    Unregistering(List),
    #[error("spreading data over the hosts: {moved} partition copies moved, {left} left")]
    Balancing { moved: u32, left: u32 },
    #[error("balancing waits for {0}")]
    BalanceWaits(BalanceWait),
    #[error("waiting for job {job} in space `{space}`")]
    WaitingForJob { space: String, job: i32 },
    #[error(
        "data of space `{space}` did not move in {tries} tries: {error}; it is tried again, and the metad leader's log has the cause"
    )]
    JobFailing { space: String, tries: i32, error: String },
    #[error(
        "job {job} in space `{space}` has hung metad's planner, so no job can start; run \
         `kubectl delete pod {metad} --grace-period=1`, or set spec.enableAutoFailover"
    )]
    PlannerSpinning { space: String, job: i32, metad: String },
    #[error("spreading leaders over the hosts")]
    BalancingLeaders,

    // Zones.
    #[error(
        "zone mode cannot be turned {0} while hosts are registered; set metad.config.zone_list back"
    )]
    ZoneModeChange(&'static str),
    #[error("zone {zone} still has {hosts}; put it back in metad.config.zone_list")]
    ZoneHasHosts { zone: String, hosts: List },
    #[error("the zone of {0} is unknown; label its node with topology.kubernetes.io/zone")]
    ZoneUnknown(List),
    #[error("adding zone {zone} to space `{space}`")]
    JoiningZone { zone: String, space: String },
    #[error("hosts are spread unevenly over the zones: {0}")]
    UnevenZones(List),
    #[error(
        "the majority of {} is on one {unit}, such as {example}; losing it stops {}",
        counted(partitions, "partition"),
        if *partitions == 1 { "that partition" } else { "them" }
    )]
    MajorityExposed { partitions: usize, unit: &'static str, example: String },

    // Restarts.
    #[error("restarting {component}, {left} to go: {step}")]
    Restarting { component: Component, left: usize, step: RestartStep },
    #[error("waiting for {0} to catch up")]
    CatchingUp(List),
    #[error(
        "{0} keep fewer than three copies, so they are unavailable in part while storaged restarts"
    )]
    RestartInterrupts(List),
    #[error(
        "without {pod} a majority would depend on {host}, which is not this cluster's pod and cannot be checked; move its data off, or delete the pods yourself, one at a time"
    )]
    ForeignHostUnchecked { pod: String, host: String },
    #[error(
        "{component} from {from} to {to} is {what}, which may leave its data unreadable; to go on, \
         annotate the cluster nebula-graph.io/allow-version={to}"
    )]
    VersionRefused { component: Component, from: String, to: String, what: &'static str },
    #[error(
        "the version changes from {from} to {to} one pod at a time, which NebulaGraph's vendor does \
         not support; the supported way is to set spec.suspend, change the version, and resume{}",
        if *full_text { ". Full-text indexes do not carry over 3.6: drop them and create them again" } else { "" }
    )]
    VersionChanging { from: String, to: String, full_text: bool },
    #[error(
        "the components have different versions ({0}), which is not supported; give all the same"
    )]
    VersionsDiffer(List),
    #[error(
        "the image tag of {0} is not a release, so any restart may change the version; set \
         `version`, such as v3.8.0"
    )]
    VersionNotPinned(List),
    #[error(
        "{0} has no lasting data volume and may hold the last copy of some data, so it is not \
         restarted; bring its peers back, or delete the pod yourself to give that data up"
    )]
    RestartWouldLoseData(List),
    #[error(
        "{0} is not restarted, because no node suits both the new placement and its volumes; widen the placement, or set spec.allowVolumeReplacement"
    )]
    VolumeCannotMove(String),
    #[error(
        "nebula-graph.io/restart-ordinal `{value}` is not the ordinal of a {component} pod; correct or remove it"
    )]
    BadRestartOrdinal { component: Component, value: String },
    #[error("moving leaders off {0}, which are stopping or on nodes that are being drained")]
    LeavingNode(List),
    #[error(
        "the disruption budget `{budget}` covers {component}, so the operator keeps none of its own"
    )]
    BudgetYielded { component: Component, budget: String },

    // Flags and volumes.
    #[error("setting {flags} on {pods}")]
    SettingFlags { flags: List, pods: List },
    #[error(
        "{pods} did not keep the configured {flags}; they are set again, so find what changes them"
    )]
    FlagDrift { flags: List, pods: List, lasting: bool },
    #[error(
        "{component} does not have the flags {flags}, and ignores them; correct or remove them in \
         spec.{component}.config"
    )]
    UnknownFlags { component: Component, flags: List },
    #[error(
        "the data of {0} is lost when a pod is deleted; to keep data, create the cluster with \
         metad.dataVolumeClaim and storaged.dataVolumeClaims, and keep config.data_path on them"
    )]
    TemporaryData(List),
    #[error(
        "a daemon refuses to write with less than {reserve} free, and {claims} has no more than \
         that; enlarge the volumes, or lower config.minimum_reserved_bytes"
    )]
    VolumeTooSmall { claims: List, reserve: String },
    #[error("the log volumes of {components} will fill up, and logging then stops; {remedy}")]
    LogVolumeWillFill { components: List, remedy: &'static str },
    #[error(
        "the size or class of {0} is not the spec's; existing claims stay as they are, but a new or \
         rebuilt pod gets what the spec says"
    )]
    VolumesDiffer(List),
    #[error("growing {0}")]
    GrowingVolumes(List),
    #[error("{claims} cannot {change}; {remedy}, or set spec.allowVolumeReplacement")]
    VolumeChangeRefused { claims: List, change: String, remedy: &'static str },
    #[error(
        "{0} gains or loses a volume only when its StatefulSet is made again; set spec.suspend, then unset it"
    )]
    VolumeNeedsSuspend(Component),

    // Accounts and spaces.
    #[error("{0}; set spec.auth, which `{{}}` is enough for")]
    RootOpen(&'static str),
    #[error(
        "metad's port asks for no password, and hands out the password hashes to any pod; set \
         spec.networkPolicy, which `{{}}` is enough for"
    )]
    MetadOpen,
    #[error("{users} cannot be given a password, so any old one stays in force: {problem}")]
    PasswordUnusable { users: List, problem: String },
    #[error(
        "the passwords of {0} end in a line break, which is left out, so applications must leave it \
         out too; write the Secrets with --from-literal or `echo -n`"
    )]
    PasswordTrimmed(List),
    #[error("setting up the accounts of {0}")]
    SettingAccounts(List),
    #[error("accounts cannot be checked: {0}")]
    AccountsUnread(String),
    #[error("graphd starts once root no longer has the default password")]
    WaitingForRootPassword,
    #[error(
        "the roles in {0} wait for those spaces to exist; create them, or correct spec.auth.users"
    )]
    RolesWait(List),
    #[error("{spaces} waits for {wait}")]
    CreatingSpaces { spaces: List, wait: SpaceWait },
    #[error("space `{space}` has {actual}, which cannot change; correct it in spec.spaces")]
    SpaceDiffers { space: String, actual: List },

    // Backups and restores.
    #[error("backup {0} is reading the volumes; scale-in, rebuilds and restarts wait for it")]
    BackingUp(String),
    #[error("backup {backup} waits for {wait}")]
    BackupWaiting { backup: String, wait: BackupWait },
    #[error("the scale-in waits for backup {0} to end")]
    WaitingForBackup(String),
    #[error(
        "a restore is at work on its {0}, so it serves nothing; see `kubectl get nebularestores`"
    )]
    Restoring(Restoring),

    // Lost members.
    #[error("the node with the volume of {pod} is lost; {remedy}")]
    MemberLost { pod: String, remedy: &'static str },
    #[error("{pod} is not rebuilt: {why}")]
    RebuildRefused { pod: String, why: Blocked },
    #[error("rebuilding {pod} on empty volumes: {step}")]
    Rebuilding { pod: String, step: RebuildStep },

    // Replacing members.
    #[error("bringing metad to {} with the same catalogue: {step}", counted(goal, "member"))]
    ChangingMetads { goal: u32, step: MetadStep },
    #[error("metad is not brought to {}: {why}", counted(goal, "member"))]
    MetadChangeRefused { goal: u32, why: Refusal },
    #[error("replacing the volumes of {component}, {left} to go, {pod} next: {step}")]
    ReplacingVolumes { component: Component, left: usize, pod: String, step: RebuildStep },
    #[error("{pod} keeps its volumes: {why}")]
    VolumeReplacementRefused { pod: String, why: Refusal },
}

fn remedy(least: Option<u32>) -> String {
    match least {
        Some(least) => format!(
            "set spec.storaged.replicas to {least} or more, or bring back any host that is down"
        ),
        None => "bring back the hosts that are down".into(),
    }
}

impl Reason {
    /// The reason to give if more than one shard selects the cluster.
    pub fn of_shards(shards: &[String]) -> Option<Self> {
        (shards.len() > 1).then(|| Self::ShardOverlap(List(shards.to_vec())))
    }

    /// The Degraded finding of a cause that only a person can remove. A deleted claim has none,
    /// because `ClaimsTerminating` reports it whether or not a restart is due.
    pub(super) fn of_blocked(blocked: &Blocked) -> Option<Self> {
        match blocked.clone() {
            Blocked::LastCopy(pod) => Some(Self::RestartWouldLoseData(List(vec![pod]))),
            Blocked::VolumeCannotMove(pod) => Some(Self::VolumeCannotMove(pod)),
            Blocked::ForeignHost { pod, host } => Some(Self::ForeignHostUnchecked { pod, host }),
            _ => None,
        }
    }

    pub(super) fn is_about_a_backup(&self) -> bool {
        matches!(self, Self::BackingUp(_) | Self::BackupWaiting { .. })
    }

    pub fn code(&self) -> &'static str {
        self.into()
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantNames;

    use super::*;

    #[test]
    fn the_runbook_has_an_entry_for_each_reason_and_no_other() {
        let runbook =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/runbook.md"))
                .unwrap();
        let mut entries: Vec<_> =
            runbook.lines().filter_map(|line| line.strip_prefix("### ")).collect();
        let others = ["BackupFailed", "BackupTooOld", "NoGraphd", "NoMajority", "OperatorDown"];
        let mut reasons = [Reason::VARIANTS, &others].concat();
        entries.sort_unstable();
        reasons.sort_unstable();
        assert_eq!(entries, reasons);
    }
}
