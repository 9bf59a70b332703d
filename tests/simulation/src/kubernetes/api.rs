//! Deletion and eviction, as the API server does them.

use nebula_operator::facts::Pod;
use nebula_stand_in::Model;

use super::{Kubernetes, PodKey};
use crate::manifest::address;

impl Kubernetes {
    /// With `at_once` the pod goes without waiting for its kubelet.
    pub(crate) fn delete_pod(&mut self, pod: PodKey, at_once: bool, nebula: &mut Model) {
        if at_once {
            nebula.stop(address(pod.0, pod.1));
            self.remove(pod);
        } else if self.pod(pod).is_some_and(|pod| !pod.terminating) {
            self.terminate(pod);
        }
    }

    pub(super) fn terminate(&mut self, pod: PodKey) {
        let ends_at = self.soon(300..3000);
        match self.sandboxes.get_mut(&pod).filter(|sandbox| sandbox.machine.is_some()) {
            None => self.remove(pod),
            Some(sandbox) => {
                sandbox.due = Some(ends_at);
                self.edit_pod(pod, |pod| pod.terminating = true);
            }
        }
    }

    fn remove(&mut self, pod: PodKey) {
        self.sandboxes.remove(&pod);
        self.edit(pod.0).pods.remove(&pod.1);
    }

    /// A budget covers the pods that are labelled as caught up, and always lets unready ones go.
    pub(crate) fn budget_allows_eviction(&self, pod: PodKey) -> bool {
        let is_healthy = |pod: &&Pod| pod.caught_up.is_some() && pod.ready && !pod.terminating;
        let healthy = self.of(pod.0).pods.values().filter(is_healthy).count();
        self.pod(pod).filter(is_healthy).is_none()
            || self.min_available[pod.0].is_none_or(|least| healthy > least as usize)
    }
}
