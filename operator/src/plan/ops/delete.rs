//! Deleting a cluster. All but its claims goes by garbage collection.

use super::planner::Planner;
use crate::plan::{
    reason::Reason,
    rules::{action::Action, only_ours},
};

/// The finalizer is held only to delete the claims. Any finalizer can keep a namespace Terminating
/// for good, if the operator's Role there is deleted first.
///
/// Owner references could delete the claims too, but they would follow the spec late. A user who
/// turns `enablePVReclaim` off and deletes the cluster at once would lose the data.
pub(super) fn keep_finalizer(p: &mut Planner<'_>) {
    match (p.desired.spec.enable_pv_reclaim == Some(true), p.seen.lifecycle.has_finalizer) {
        (true, false) => p.act(Action::AddFinalizer),
        (false, true) => release_finalizer(p),
        _ => {}
    }
}

pub(crate) fn delete(p: &mut Planner<'_>) {
    p.report(Reason::Deleting);
    if p.seen.lifecycle.has_finalizer {
        release_finalizer(p);
    }
}

fn release_finalizer(p: &mut Planner<'_>) {
    only_ours::release_finalizer(p).into_iter().for_each(|step| p.act_in_order(step));
}
