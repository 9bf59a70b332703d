//! Finds the waits that have gone on for too long without progress.

use nebula_crds::Component::Storaged;

use super::Planner;

/// A wait's message names what it waits for, so a changed message is progress. So is a partition
/// that has moved or caught up, because most waits are behind that work.
pub(super) fn find_stalled(p: &mut Planner<'_>) {
    let moved = p.plan.movement.map(|movement| (movement.moved, movement.left));
    let catching_up = p.objects(Storaged).pods.iter().filter(|(_, pod)| pod.caught_up.is_none());
    let caught_up: usize =
        catching_up.map(|(ordinal, _)| p.seen.extra.raft.copies_caught_up(*ordinal)).sum();
    for reason in p.plan.reasons.clone() {
        if let Some(deadline) = reason.deadline()
            && p.lasted(("stalled", reason.to_string(), moved, caught_up)) >= deadline
        {
            p.plan.stalled.push(reason);
        }
    }
}
