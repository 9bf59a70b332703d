//! SafeJobs: when a data job may start or stop, and when the hosts may change.

use nebula_meta_client::proto::{Job, JobState};

use super::{
    action::{Action, SpaceRef},
    hold_still,
    needed_job::NeededJob,
    permit::Permit,
};
use crate::{
    facts::{Catalogue, StorageHost},
    plan::{
        assess::{
            Cluster,
            jobs::{Jobs, SpaceJobs},
        },
        reason::Reason,
    },
};

/// The proof that no job is about to be planned on the present hosts.
pub(crate) struct HostsMayChange(());

/// metad plans a job when it starts, and one host more or less can make its planner spin.
pub(crate) fn hosts_may_change(jobs: &Jobs<'_>) -> Result<HostsMayChange, Reason> {
    match jobs.awaiting_plan() {
        Some((space, job)) => Err(Reason::WaitingForJob { space: space.name.clone(), job: job.id }),
        None => Ok(HostsMayChange(())),
    }
}

/// Whether a running job may be stopped before its end. A STOP before the plan is made crashes metad.
pub(crate) fn may_cut_short(job: &Job) -> bool {
    job.state() == JobState::Running && !job.moves.is_empty()
}

/// How many more spaces may start to move data in this pass.
pub(crate) struct JobSlots {
    free: usize,
}

impl JobSlots {
    const DEFAULT: usize = 10;

    /// A job's safety is judged on the hosts as they were read, so none starts in a pass that
    /// changes them.
    pub(crate) fn of(cluster: &Cluster<'_>, jobs: &Jobs<'_>, hosts_change: bool) -> Self {
        let bound =
            cluster.desired.spec.storaged.max_concurrent_spaces.and_then(|it| it.try_into().ok());
        let busy = jobs.spaces.iter().filter(|jobs| jobs.data_is_moving()).count();
        Self {
            free: if hosts_change {
                0
            } else {
                bound.unwrap_or(Self::DEFAULT).saturating_sub(busy)
            },
        }
    }

    /// Starts `needed`, or with `recover` takes that earlier job up again. `None` if it is too soon.
    ///
    /// The space must have no other job, because one that waits in the queue is planned later, on
    /// other facts.
    pub(crate) fn start(
        &mut self,
        cluster: &Cluster<'_>,
        catalogue: &Catalogue,
        jobs: &SpaceJobs<'_>,
        needed: &NeededJob,
        recover: Option<i32>,
    ) -> Option<Action> {
        hold_still::no_backup_reads(cluster).ok()?;
        let is_idle = jobs.live.iter().all(|job| Some(job.id) == recover);
        if !is_idle || !jobs.is_stable || !hosts_are_steady(cluster, catalogue, jobs) {
            return None;
        }
        self.free = self.free.checked_sub(usize::from(!jobs.data_is_moving()))?;
        let (space, permit) = (SpaceRef::to(jobs.space), Permit::grant(cluster));
        Some(match recover {
            Some(job) => Action::RecoverJob { space, job, permit },
            None => Action::MoveData {
                space,
                across_zones: needed.across_zones(),
                emptying: needed.hosts().clone(),
                permit,
            },
        })
    }
}

/// Every move fails beside a host that is dead but still ONLINE. One that has just started is
/// about to be ONLINE, and need not be emptied.
fn hosts_are_steady(cluster: &Cluster<'_>, catalogue: &Catalogue, jobs: &SpaceJobs<'_>) -> bool {
    let is_in_doubt = |host: &&StorageHost| match (host.online, cluster.pod_of(host)) {
        // If the host keeps sending heartbeats for this long, trust them over the failing probe.
        (true, pod) => {
            !pod.is_some_and(|pod| pod.daemon_is_up())
                && cluster.lasted(("online but not up", host.ordinal)) < cluster.settle_time() * 4
        }
        (false, pod) => pod
            .and_then(|pod| pod.running_since())
            .is_some_and(|since| cluster.since(since) < cluster.settle_time()),
    };
    catalogue.hosts_of(jobs.space).filter(|host| host.ordinal.is_some()).filter(is_in_doubt).count()
        == 0
}
