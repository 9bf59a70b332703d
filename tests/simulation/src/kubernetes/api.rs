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

    /// graphd's budget covers all its pods, and always lets unready ones go. Of the other pods, those
    /// that are labelled as caught up may go while enough are left, and the rest only if unready.
    pub(crate) fn budget_allows_eviction(&self, key: PodKey) -> bool {
        let budgets = self.budgets[key.0];
        let Some(pod) = self.pod(key).filter(|pod| !pod.terminating) else { return true };
        let is_member = |pod: &Pod| match key.0 {
            Component::Graphd => pod.ready && !pod.terminating,
            _ => pod.caught_up.is_some() && !pod.terminating,
        };
        if !is_member(pod) {
            return !(budgets.keeps_unverified && pod.ready);
        }
        let healthy =
            self.of(key.0).pods.values().filter(|pod| is_member(pod) && pod.ready).count();
        budgets.min_available.is_none_or(|least| healthy >= least as usize + usize::from(pod.ready))
    }
}
