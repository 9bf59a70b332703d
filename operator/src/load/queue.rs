//! The pods that wait for a preference, and those that got a node a moment ago.
//!
//! Both follow from the watch of pods, so a new operator knows the recent pods of the last one.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;
use nebula_crds::Component;
use tokio::sync::Notify;

use crate::{
    facts::Amounts,
    kind::Kind,
    live::{
        cache::{Key, key_of},
        fold::Slot,
    },
    names::{LOAD_GATE, ZONE_GATE},
};

/// For how long a pod counts against its node. It must start, take on work, and then be measured.
const RECENT_FOR: SignedDuration = SignedDuration::from_mins(5);

#[derive(Default)]
pub struct Queue {
    pods: Mutex<Pods>,
    pub(super) has_news: Notify,
}

/// By the pods' namespace and name.
#[derive(Default)]
pub(super) struct Pods {
    pub(super) waiting: BTreeMap<Key, Arc<Waiting>>,
    pub(super) recent: BTreeMap<Key, Recent>,
    forgot_at: Timestamp,
}

pub(super) struct Waiting {
    pub(super) pod: Pod,
    pub(super) cluster: Key,
    pub(super) component: Component,
    pub(super) ordinal: u32,
}

/// A pod that its node's metrics may not show yet.
pub struct Recent {
    /// Until the scheduler has decided, its first choice.
    pub node: String,
    pub component: Component,
    pub requests: Amounts,
    pub since: Timestamp,
}

impl Recent {
    pub(super) fn of(pod: &Pod, component: Component, node: &str, since: Timestamp) -> Self {
        let mut requests = Amounts::default();
        for container in pod.spec.iter().flat_map(|spec| &spec.containers) {
            let own = Amounts::of(container.resources.as_ref().and_then(|it| it.requests.as_ref()));
            requests.millicores = requests.millicores.saturating_add(own.millicores);
            requests.bytes = requests.bytes.saturating_add(own.bytes);
        }
        Self { node: node.into(), component, requests, since }
    }
}

impl Queue {
    pub(super) fn pods(&self) -> MutexGuard<'_, Pods> {
        self.pods.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in an event of the watch of `namespace`, or of all.
    pub fn note(&self, namespace: Option<&str>, event: &Event<Pod>) {
        let mut pods = self.pods();
        match event {
            Event::Init => pods.waiting.retain(|key, _| namespace.is_some_and(|own| key.0 != own)),
            Event::InitDone => {}
            Event::Delete(pod) => {
                pods.waiting.remove(&key_of(&pod.metadata));
                pods.recent.remove(&key_of(&pod.metadata));
            }
            Event::Apply(pod) | Event::InitApply(pod) => {
                if pods.put(pod) {
                    self.has_news.notify_one();
                }
            }
        }
    }
}

impl Pods {
    pub(super) fn forget_old(&mut self) {
        self.forgot_at = Timestamp::now();
        let oldest = self.forgot_at - RECENT_FOR;
        self.recent.retain(|_, pod| pod.since >= oldest);
    }

    /// Returns whether the pod waits.
    fn put(&mut self, pod: &Pod) -> bool {
        let (key, slot) = (key_of(&pod.metadata), Slot::of(Kind::Pod, &pod.metadata));
        self.waiting.remove(&key);
        let (Some((cluster, Slot::Pod(component, ordinal))), Some(spec)) = (slot, &pod.spec) else {
            return false;
        };
        let conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let mut scheduled = conditions.filter(|condition| condition.type_ == "PodScheduled");
        let since = scheduled.find_map(|condition| condition.last_transition_time.as_ref());
        if let Some((node, since)) = spec.node_name.as_ref().zip(since) {
            match since.0 >= Timestamp::now() - RECENT_FOR {
                true => self.recent.insert(key.clone(), Recent::of(pod, component, node, since.0)),
                false => self.recent.remove(&key),
            };
        }
        // Not for each pod, which would be quadratic in a large fleet.
        if self.forgot_at < Timestamp::now() - RECENT_FOR / 10 {
            self.forget_old();
        }
        // The zone comes first, because it narrows the nodes to choose from.
        let has = |gate| spec.scheduling_gates.iter().flatten().any(|it| it.name == gate);
        let waits = has(LOAD_GATE) && !has(ZONE_GATE) && pod.metadata.deletion_timestamp.is_none();
        if waits {
            let cluster = (key.0.clone(), cluster);
            self.waiting
                .insert(key, Arc::new(Waiting { pod: pod.clone(), cluster, component, ordinal }));
        }
        waits
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::names::label;

    #[test]
    fn a_pod_counts_for_five_minutes_from_when_it_got_its_node() {
        let queue = Queue::default();
        for (name, minutes) in [("c-graphd-0", 4), ("c-graphd-1", 6)] {
            let time = (Timestamp::now() - SignedDuration::from_mins(minutes)).to_string();
            let pod = json!({
                "metadata": { "name": name, "labels": { label::CLUSTER: "c", label::COMPONENT: "graphd" } },
                "spec": { "containers": [], "nodeName": "n" },
                "status": { "conditions": [{ "type": "PodScheduled", "status": "True", "lastTransitionTime": time }] },
            });
            queue.note(None, &Event::InitApply(serde_json::from_value(pod).unwrap()));
        }
        assert_eq!(Vec::from_iter(queue.pods().recent.keys().map(|key| &key.1)), ["c-graphd-0"]);
    }
}
