//! How far apart the passes and the polls of one cluster are.

use std::time::{Duration, SystemTime};

use nebula_crds::{Component, NebulaClusterSpec};

use crate::{live::Settled, pass::Outcome, plan::Action};

/// While objects keep changing, as when pods start, a small cluster's passes are this far apart.
const USUAL_INTERVAL: Duration = Duration::from_millis(500);
/// A pass looks at every pod. So the interval grows by the usual one for each this many pods.
const PODS_IN_AN_INTERVAL: u32 = 40;
const MOST_INTERVALS: u32 = 10;
/// While no metad has run there is nothing to poll, and only the planner's timers call for a pass.
const WITHOUT_METAD: Duration = Duration::from_secs(10);
/// Into how many groups the polls of all clusters are gathered.
const POLL_GROUPS: u32 = 10;

/// The least time between two passes that changed objects start.
pub(super) fn between_passes(spec: &NebulaClusterSpec) -> Duration {
    let pods = Component::ALL.map(|it| spec.replicas(it)).into_iter().fold(0, u32::saturating_add);
    let usual = (spec.storage_heartbeat() / 20).min(USUAL_INTERVAL);
    usual * pods.div_ceil(PODS_IN_AN_INTERVAL).clamp(1, MOST_INTERVALS)
}

/// When to look again, if no watch says so sooner.
pub(super) fn until_next_look(outcome: &Outcome) -> Duration {
    let Outcome { desired, seen, plan, done, next, .. } = outcome;
    let mut metads = seen.objects.components[Component::Metad].pods.values();
    if plan.steps.is_empty() && !metads.any(|pod| pod.has_run) {
        desired.spec.storage_heartbeat().min(WITHOUT_METAD).max(*next)
    } else if done.iter().any(|action| matches!(action, Action::RegisterHost { .. })) {
        // Each round of registrations lists every pod, so a large cluster gathers more hosts for one.
        between_passes(&desired.spec).saturating_sub(USUAL_INTERVAL).max(*next)
    } else {
        *next
    }
}

/// For how long polls may stand in for passes. If the planner is timing something, passes grow rarer
/// as the cluster stays the same, so a wait that began with the last change ends at most twice as late.
pub(super) fn until_whole_pass(settled: Option<&Settled>, unchanged_for: Duration) -> Duration {
    match settled.is_some_and(Settled::awaits_no_timer) {
        true => Settled::LONGEST,
        false => unchanged_for.min(Settled::LONGEST),
    }
}

/// At most `every`, and ending at a moment that other clusters share. To wake an idle process costs
/// more than a poll does.
pub(super) fn until_poll(every: Duration) -> Duration {
    until_poll_at(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), every)
}

fn until_poll_at(now: Duration, every: Duration) -> Duration {
    let late = now.as_nanos().checked_rem((every / POLL_GROUPS).as_nanos()).unwrap_or(0);
    every - Duration::from_nanos_u128(late)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn polls_share_their_moments_and_are_never_late() {
        let every = Duration::from_secs(25);
        let starts = (0..25_000).step_by(7).map(Duration::from_millis);
        let ends = starts.map(|now| {
            assert!((every * 9 / 10..=every).contains(&until_poll_at(now, every)));
            now + until_poll_at(now, every)
        });
        assert_eq!(ends.collect::<BTreeSet<_>>().len(), 10);
        assert_eq!(until_poll_at(every, Duration::ZERO), Duration::ZERO);
    }
}
