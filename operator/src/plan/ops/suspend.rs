//! Removes graphd, storaged and metad in turn, and keeps their claims.

use std::collections::BTreeSet;

use nebula_crds::Component;

use super::{
    job_upkeep::{self, JobUpkeep},
    planner::Planner,
    template,
};
use crate::plan::{
    assess::volumes,
    blocked::SuspendWait,
    reason::Reason,
    rules::{
        action::{Action, ClaimRef},
        drain_first,
        keep_data::{self, SuspendBlocked},
        same_catalogue,
    },
};

/// Returns false if that is refused, and the cluster goes on running.
pub(super) fn suspend(p: &mut Planner<'_>) -> bool {
    // Only a StatefulSet can take its pods away, so one that was deleted without them returns first.
    let has_orphans = |it| p.objects(it).pods.values().any(|pod| pod.orphaned && !pod.terminating);
    if let Some(component) = Component::ALL.into_iter().find(|it| has_orphans(*it)) {
        p.report(Reason::Suspending(SuspendWait::Stopping(component)));
        return false;
    }
    let may_suspend = match keep_data::may_suspend(p.cluster) {
        Ok(may_suspend) => may_suspend,
        Err(SuspendBlocked::Refused(reason)) => {
            p.report(reason);
            return false;
        }
        Err(SuspendBlocked::DataMoving(jobs)) => {
            // A job whose planning hangs counts as moving data, and would never end.
            if let Some(catalogue) = p.catalogue() {
                job_upkeep::end_hung_planner(p, catalogue, &jobs);
            }
            JobUpkeep::default().clean_up(p, &jobs, &BTreeSet::new());
            p.report(Reason::Suspending(SuspendWait::DataMoving));
            return true;
        }
        Err(SuspendBlocked::MovementUnknown) => {
            same_catalogue::trusted_catalogue(p.cluster)
                .err()
                .into_iter()
                .for_each(|why| p.report(why));
            p.report(Reason::Suspending(SuspendWait::MovementUnknown));
            return true;
        }
    };
    let records = missing_records(p);
    if !records.is_empty() {
        p.act_in_order(records);
        p.report(Reason::Suspending(SuspendWait::Recording));
        return true;
    }
    let remains = |component: &Component| {
        p.objects(*component).workload.is_some() || !p.objects(*component).pods.is_empty()
    };
    match Component::ALL.into_iter().rfind(remains) {
        Some(component) => {
            let deletion = may_suspend.delete_workload(p.cluster, component);
            p.act_in_order(record_sizes(p, component).into_iter().chain(deletion));
            p.report(Reason::Suspending(SuspendWait::Stopping(component)));
        }
        None => p.report(Reason::Suspended),
    }
    true
}

/// The ConfigMaps are all that will be left to show how the daemons ran.
fn missing_records(p: &Planner<'_>) -> Vec<Action> {
    let lacks_record = |component: &Component| {
        p.objects(*component).flag_files.as_ref().is_some_and(|files| {
            files.layout != p.desired.components[*component].layout
                || files.run_as != p.seen.run_as(&p.desired.settings, *component)
        })
    };
    Component::ALL
        .into_iter()
        .filter(lacks_record)
        .filter_map(|it| template::flag_files(p, it))
        .collect()
}

/// The next StatefulSet will have the spec's sizes. Without these, a size that is lowered meanwhile
/// would look like a claim that an autoresizer has grown.
fn record_sizes(p: &Planner<'_>, component: Component) -> Vec<Action> {
    let mut records = Vec::new();
    // A pod that is leaving counts too, since it may be wanted again.
    let count = drain_first::present_count(p, component);
    let objects = p.objects(component);
    for (&ordinal, _) in objects.claims.range(..count) {
        for claim in
            objects.claims_of(ordinal).filter(|(_, it)| it.asked_size == 0 && !it.terminating)
        {
            let bytes = volumes::live_template(p, component, claim.0).map(|it| it.bytes);
            let claim = ClaimRef::to(component, ordinal, claim);
            records.extend(bytes.map(|bytes| Action::RecordAskedSize { claim, bytes }));
        }
    }
    records
}
