//! Spreads data over hosts that are new, or that we emptied and that stay after all.
//!
//! That is owed because of what happened, never because a host is empty: a small space leaves
//! some empty for good, and a person may have emptied one on purpose.

use nebula_crds::{Component::Storaged, SpaceDebt};

use super::{data_job, planner::Planner};
use crate::{
    facts::Catalogue,
    plan::{assess::jobs::SpaceJobs, blocked::BalanceWait, reason::Reason, rules::NeededJob},
};

/// The balance that is owed in a space and may start. Settles the debt if there is nothing to gain.
pub(super) fn needed_job(
    p: &mut Planner<'_>,
    catalogue: &Catalogue,
    jobs: &SpaceJobs<'_>,
    debt: &mut SpaceDebt,
    hosts_change: bool,
) -> Option<NeededJob> {
    let wanted = p.wanted(Storaged);
    if !debt.balance && debt.emptied.range(..wanted).next().is_none() {
        return None;
    }
    if let Some(obstacle) = obstacle(p, catalogue).map(Reason::BalanceWaits) {
        p.report(obstacle);
        return None;
    }
    let finished = debt
        .attempt
        .as_ref()
        .filter(|attempt| !attempt.drains && data_job::ended_well(jobs, attempt));
    match NeededJob::balance(catalogue, jobs.space, finished) {
        Err(obstacle) => p.report(obstacle),
        Ok(None) if !hosts_change && !jobs.data_is_moving() => {
            debt.balance = false;
            debt.emptied.clear();
        }
        Ok(None) => p.report(Reason::BalanceWaits(BalanceWait::OtherWork)),
        Ok(job) => return job,
    }
    None
}

/// Why no balance may start now.
fn obstacle(p: &Planner<'_>, catalogue: &Catalogue) -> Option<BalanceWait> {
    let named =
        |ordinals: Vec<u32>| (!ordinals.is_empty()).then(|| p.pod_names(Storaged, ordinals));
    let unregistered = (0..p.wanted(Storaged)).filter(|ordinal| !catalogue.is_registered(*ordinal));
    let awaited: Vec<_> = unregistered.filter(|o| !is_given_up(p, *o)).collect();
    let hosts = || catalogue.ours().filter(|(_, host)| host.is_registered());
    let leaving =
        hosts().filter(|(_, host)| p.is_leaving(host)).map(|(ordinal, _)| ordinal).collect();
    let offline = hosts().filter(|(_, host)| !host.online).map(|(ordinal, _)| ordinal).collect();
    // A balance would fill a leaving host again.
    (named(leaving).map(BalanceWait::Leaving))
        .or_else(|| p.held_by().cloned().map(BalanceWait::Backup))
        .or_else(|| named(awaited).map(BalanceWait::NotRunning))
        .or_else(|| named(offline).map(BalanceWait::Offline))
        .or_else(|| named(p.on_draining_nodes()).map(BalanceWait::OnDrainingNodes))
}

/// Whether a new pod has been Pending for so long that the others should not wait for it.
fn is_given_up(p: &Planner<'_>, ordinal: u32) -> bool {
    match p.pod(Storaged, ordinal) {
        Some(pod) if pod.running_since().is_some() => false,
        Some(pod) => p.since(pod.created) >= p.desired.spec.pending_grace_period(),
        None => p.is_overdue(("missing", Storaged, ordinal)),
    }
}
