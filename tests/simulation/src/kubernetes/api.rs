//! Deletion and eviction, as the API server does them.

use nebula_crds::Component;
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

    /// graphd's budget covers all its pods, and always lets unready ones go. The others cover the
    /// pods that are labelled as caught up, and let an unready one go only while they are met.
    pub(crate) fn budget_allows_eviction(&self, key: PodKey) -> bool {
        let is_covered = |pod: &&Pod| match key.0 {
            Component::Graphd => pod.ready && !pod.terminating,
            _ => pod.caught_up.is_some() && !pod.terminating,
        };
        let Some((pod, least)) = self.pod(key).filter(is_covered).zip(self.min_available[key.0])
        else {
            return true;
        };
        let healthy = self.of(key.0).pods.values().filter(is_covered).filter(|pod| pod.ready);
        healthy.count() >= least as usize + usize::from(pod.ready)
    }
}
