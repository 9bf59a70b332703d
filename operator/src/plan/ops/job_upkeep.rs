//! Stops the jobs that are over, and finds out which ones have lost their meta leader.

use std::collections::BTreeSet;

use nebula_crds::Component::Metad;
use nebula_meta_client::proto::JobKind;

use super::planner::Planner;
use crate::{
    facts::{Catalogue, Space},
    plan::{
        assess::jobs::{Jobs, SpaceJobs},
        reason::Reason,
        rules::{
            action::{Action, PodRef, SpaceRef},
            keep_majority, safe_jobs,
        },
    },
};

/// The stops and probes of this pass, so that none is sent twice.
#[derive(Default)]
pub(super) struct JobUpkeep {
    stopped: BTreeSet<(i32, i32)>,
    probed: BTreeSet<i32>,
}

impl JobUpkeep {
    pub(super) fn stop(&mut self, p: &mut Planner<'_>, space: &Space, job: i32) {
        if self.stopped.insert((space.id, job)) {
            p.act(Action::StopJob { space: SpaceRef::to(space), job });
        }
    }

    /// Returns whether there was one.
    pub(super) fn stop_failed(&mut self, p: &mut Planner<'_>, jobs: &SpaceJobs<'_>) -> bool {
        jobs.failed().map(|job| self.stop(p, jobs.space, job.id)).count() > 0
    }

    /// Nothing in a job shows that its meta leader is gone, so a probe job finds out. While a job is
    /// in flight, metad answers a submission of its kind with its id and adds nothing. Otherwise the
    /// probe starts and fails, which proves the older job over. One is sent in each settle time.
    pub(super) fn probe_if_stalled(&mut self, p: &mut Planner<'_>, jobs: &SpaceJobs<'_>) {
        if jobs.stalled_for == 0 || self.stop_failed(p, jobs) {
            return;
        }
        let round = ("probe", jobs.space.id, jobs.stalled_for);
        if p.lasted(round).is_zero() && !p.met_before(round) && self.probed.insert(jobs.space.id) {
            // Behind a job of another kind it queues, and only one within zones may do so harmlessly.
            let across_zones = jobs.live.iter().all(|job| job.kind() == JobKind::AcrossZones);
            p.act(Action::Probe { space: SpaceRef::to(jobs.space), across_zones });
        }
    }

    /// Stops the jobs that are known to be over, and probes every data job that has stood still.
    /// The spaces in `recovering` get no probe: metad recovers no job that has a newer one after it.
    pub(super) fn clean_up(
        &mut self,
        p: &mut Planner<'_>,
        jobs: &Jobs<'_>,
        recovering: &BTreeSet<i32>,
    ) {
        for jobs in &jobs.spaces {
            for job in jobs.space.jobs.iter().filter(|job| jobs.needs_cleanup(job)) {
                self.stop(p, jobs.space, job.id);
            }
            if jobs.data_is_moving() && !recovering.contains(&jobs.space.id) {
                self.probe_if_stalled(p, jobs);
            }
        }
    }
}

/// Reports a hung planner, and with `enableAutoFailover` ends it. Returns whether there is one.
pub(super) fn end_hung_planner(
    p: &mut Planner<'_>,
    catalogue: &Catalogue,
    jobs: &Jobs<'_>,
) -> bool {
    let Some((space, job)) = jobs.hung_planner() else { return false };
    let metad = p.desired.names.pod(Metad, catalogue.leader);
    p.report(Reason::PlannerSpinning { space: space.name.clone(), job: job.id, metad });

    let pod = p.pod(Metad, catalogue.leader).filter(|pod| !pod.terminating);
    if let Some(pod) = pod.filter(|_| p.desired.spec.enable_auto_failover == Some(true)) {
        let target = PodRef::to(Metad, catalogue.leader, pod);
        match keep_majority::kill_hung_metad(p.cluster, &mut p.disruptions, target) {
            Ok(kill) => p.act(kill),
            Err(blocked) => p.report_blocked(&blocked),
        }
    }
    true
}

/// What a paused cluster can be asked for. Moves under way carry on.
pub(crate) fn stop_running_jobs(p: &mut Planner<'_>) {
    let Some(catalogue) = p.catalogue() else { return };
    for jobs in Jobs::of(p, catalogue).spaces {
        for job in jobs.live.iter().filter(|job| safe_jobs::may_cut_short(job)) {
            p.act(Action::StopJob { space: SpaceRef::to(jobs.space), job: job.id });
        }
    }
}
