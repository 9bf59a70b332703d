//! What this pass already takes away, which the next rule must allow for.

use std::collections::BTreeSet;

use nebula_crds::Component;

use super::action::PodRef;

#[derive(Default)]
pub(crate) struct Disruptions {
    stopped: BTreeSet<(Component, u32)>,
    /// The storaged that are giving up their leaders.
    pub(crate) handing_over: BTreeSet<u32>,
    /// Whether a job that moves leaders is submitted.
    pub(crate) balances_leaders: bool,
}

impl Disruptions {
    pub(crate) fn stops(&self, component: Component, ordinal: u32) -> bool {
        self.stopped.contains(&(component, ordinal))
    }

    pub(crate) fn stops_any(&self, component: Component) -> bool {
        self.stopped.iter().any(|pod| pod.0 == component)
    }

    /// Whether a metad or storaged is being stopped, or made ready for that.
    pub(crate) fn affect_members(&self) -> bool {
        !self.handing_over.is_empty() || self.stopped.iter().any(|pod| pod.0 != Component::Graphd)
    }

    pub(super) fn stop(&mut self, pod: &PodRef) {
        self.stopped.insert((pod.component, pod.ordinal));
    }
}
