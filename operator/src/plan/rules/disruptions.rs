//! What this pass already takes away, which the next rule must allow for.

use std::collections::BTreeSet;

use nebula_crds::Component;

use super::action::PodRef;

#[derive(Default)]
pub(crate) struct Disruptions {
    stopped: BTreeSet<(Component, u32)>,
    /// The storaged that are giving up their leaders.
    pub(crate) handing_over: BTreeSet<u32>,
}

impl Disruptions {
    pub(crate) fn stops(&self, component: Component, ordinal: u32) -> bool {
        self.stopped.contains(&(component, ordinal))
    }

    pub(super) fn stop(&mut self, pod: &PodRef) {
        self.stopped.insert((pod.component, pod.ordinal));
    }
}
