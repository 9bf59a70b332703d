//! What the controller does in place of a pass while the spec is invalid.

use std::time::Duration;

use nebula_operator::{
    facts::Needs,
    plan::{Action, Reason, returning_pods},
    report,
};

use super::{Pass, RETRY_TIME};

impl Pass<'_> {
    /// Returns when to look again, if no watch says so sooner.
    pub(super) fn stand_by(&mut self) -> Duration {
        let (resource, seen) = self.world.observe(&Needs::new());
        // A live read has found the invalid spec, and the cache has yet to show it.
        if !resource.manifest.invalid {
            return RETRY_TIME;
        }
        let (desired, reason) = (&resource.desired, Reason::InvalidSpec("it is misspelt".into()));
        let cluster = &desired.names.cluster;
        for (pod, zone) in returning_pods(cluster, &seen.objects, &seen.status) {
            self.execute(desired, &Action::LiftGate { pod, zones: vec![zone] }).ok();
        }
        let generation = resource.generation;
        let status =
            report::unreadable(&reason, cluster, &seen.objects, generation, seen.now, &seen.status);
        if status != *seen.status {
            self.write_status(&status).ok();
        }
        if self.has_failed { RETRY_TIME } else { Duration::from_hours(1) }
    }
}
