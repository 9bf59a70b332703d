//! How far apart the passes and the polls of one cluster are.

use std::time::{Duration, SystemTime};

use nebula_crds::{Component, NebulaClusterSpec};

use super::new_clusters::FEW;
use crate::{pass::Outcome, plan::Action};

/// While objects keep changing, as when pods start, a small cluster's passes are this far apart.
const USUAL_INTERVAL: Duration = Duration::from_millis(500);
/// A pass looks at every pod. So the interval grows by the usual one for each this many pods.
const PODS_IN_AN_INTERVAL: u32 = 40;
const MOST_INTERVALS: u32 = 10;
/// While no metad has run there is nothing to poll, and only the planner's timers call for a pass.
const WITHOUT_METAD: Duration = Duration::from_secs(10);
/// Into how many groups the polls of all clusters are gathered.
const POLL_GROUPS: u32 = 10;

/// The least time between two passes that changed objects start. The more clusters are created
/// together, the longer each waits for its pods, and the more of its passes would find nothing to do.
pub(super) fn between_passes(spec: &NebulaClusterSpec, new_clusters: u32) -> Duration {
    let pods = Component::ALL.map(|it| spec.replicas(it)).into_iter().fold(0, u32::saturating_add);
    let intervals = pods.div_ceil(PODS_IN_AN_INTERVAL).max(new_clusters.div_ceil(FEW));
    (spec.storage_heartbeat() / 20).min(USUAL_INTERVAL) * intervals.clamp(1, MOST_INTERVALS)
}

/// When to look again, if no watch says so sooner. To save work it may be later than the pass asked.
pub(super) fn until_next_look(outcome: &Outcome, new_clusters: u32) -> Duration {
    let Outcome { desired, seen, plan, done, next, .. } = outcome;
    let mut metads = seen.objects.components[Component::Metad].pods.values();
    // Each round of registrations lists every pod, so a large cluster gathers more hosts for one.
    let has_registered = done.iter().any(|action| matches!(action, Action::RegisterHost { .. }));
    if plan.steps.is_empty() && !metads.any(|pod| pod.has_run) {
        desired.spec.storage_heartbeat().min(WITHOUT_METAD).max(*next)
    } else if has_registered || new_clusters > FEW {
        between_passes(&desired.spec, new_clusters).saturating_sub(USUAL_INTERVAL).max(*next)
    } else {
        *next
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

    use serde_json::json;

    use super::*;

    #[test]
    fn passes_are_rarer_with_more_pods_or_new_clusters_but_at_most_five_seconds_apart() {
        for (hosts, new_clusters, millis) in [
            (3, 0, 500),
            (3, 20, 500),
            (3, 21, 1000),
            (100, 21, 1500),
            (3, 2000, 5000),
            (10_000, 0, 5000),
        ] {
            let pods = |replicas: u32| json!({ "image": "nebula", "replicas": replicas });
            let spec = json!({ "metad": pods(1), "graphd": pods(1), "storaged": pods(hosts) });
            let interval = between_passes(&serde_json::from_value(spec).unwrap(), new_clusters);
            assert_eq!(interval.as_millis(), millis, "{hosts} hosts, {new_clusters} new clusters");
        }
    }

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
