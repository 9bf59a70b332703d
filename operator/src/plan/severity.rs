//! For each reason: how serious it is, when it turns Degraded, and how soon to look again.

use std::time::Duration;

use super::{blocked::SpaceWait, reason::Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
pub enum Severity {
    /// A person must act.
    Degraded,
    /// Something is happening or awaited.
    Progressing,
    /// Worth knowing. The cluster can be Ready all the same.
    Notice,
}

/// Kubernetes or a running daemon does the work within moments.
const SHORT: Option<Duration> = Some(Duration::from_mins(10));
/// The work can be behind the copy of one large partition, which shows no progress.
const LONG: Option<Duration> = Some(Duration::from_hours(1));

/// How the operator learns that a reason has gone.
#[derive(PartialEq)]
enum NoticedBy {
    /// A watch, or the slow poll of a settled cluster.
    Watch,
    /// It happens in NebulaGraph, which has to be asked often.
    Polling,
}

impl Reason {
    /// The severity, the longest time without progress, and how the end is noticed. A reason with
    /// an `overdue` field has been timed already, by `spec.storaged.pendingGracePeriod`.
    fn treatment(&self) -> (Severity, Option<Duration>, NoticedBy) {
        use NoticedBy::*;
        use Reason::*;
        use Severity::*;
        let until = |overdue: &bool| if *overdue { Degraded } else { Progressing };
        match self {
            MetaUnreachable { overdue, .. } => (until(overdue), None, Polling),
            HostsOffline { overdue: false, .. } => (Progressing, None, Polling),
            PodsStarting { overdue, .. }
            | OpeningData { overdue, .. }
            | NoRoom { overdue, .. }
            | NoNodeInZone { overdue, .. }
            | VolumeNodeUnavailable { overdue, .. } => (until(overdue), None, Watch),

            // A backup and a restore have deadlines of their own.
            WaitingForBackup(_) | Restoring(_) => (Progressing, None, Watch),
            Adopting | Applying(_) | Deleting | WaitingForClaims(_) => (Progressing, SHORT, Watch),
            Retrying { .. }
            | SettingFlags { .. }
            | SettingAccounts(_)
            | AccountsUnread(_)
            | WaitingForRootPassword => (Progressing, SHORT, Polling),
            CreatingSpaces { wait: SpaceWait::TooFew { .. }, .. } => (Degraded, None, Watch),
            PodsLeaving(_)
            | DeletingClaims(_)
            | BalanceWaits(_)
            | JoiningZone { .. }
            | GrowingVolumes(_) => (Progressing, LONG, Watch),
            Suspending(_)
            | CreatingSpaces { .. }
            | Registering(_)
            | Draining { .. }
            | Unregistering(_)
            | Balancing { .. }
            | WaitingForJob { .. }
            | BalancingLeaders
            | Restarting { .. }
            | CatchingUp(_)
            | ChangingMetads { .. }
            | ReplacingVolumes { .. }
            | Rebuilding { .. } => (Progressing, LONG, Polling),

            LeavingNode(_) | BackupWaiting { .. } => (Notice, None, Polling),
            Paused
            | Suspended
            | BackingUp(_)
            | RootOpen(_)
            | MetadOpen
            | PasswordTrimmed(_)
            | RolesWait(_)
            | NotAdopted(_)
            | FeaturesOff(_)
            | Unsupported(_)
            | PlacedWithoutLoad(_)
            | ShardOverlap(_)
            | SizeUnknown(_)
            | UnevenZones(_)
            | MajorityExposed { .. }
            | RestartInterrupts(_)
            | BudgetYielded { .. }
            | VersionChanging { .. }
            | VersionsDiffer(_)
            | VersionNotPinned(_)
            | UnknownFlags { .. }
            | TemporaryData(_)
            | VolumeTooSmall { .. }
            | LogVolumeWillFill { .. }
            | VolumesDiffer(_)
            | FlagDrift { lasting: false, .. } => (Notice, None, Watch),

            _ => (Degraded, None, Watch),
        }
    }

    pub fn severity(&self) -> Severity {
        self.treatment().0
    }

    /// How long this wait may go without progress before it is Degraded.
    pub fn deadline(&self) -> Option<Duration> {
        self.treatment().1
    }

    pub fn needs_polling(&self) -> bool {
        self.treatment().2 == NoticedBy::Polling
    }
}
