//! Gives each waiting pod its preference, or none, and lifts its gate.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, future::try_join_all, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{NodeSelector, PersistentVolume, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::timeout};

use super::{
    NoCandidate, Queue, Recent, Usage, candidates, queue::Waiting, rank, read_usage,
    usage::DEADLINE,
};
use crate::{
    facts::{Nodes, Objects},
    kind::Kind,
    live::{
        Shared,
        api::{ApiError, collection},
        cache::{Snapshot, key_of},
        events,
    },
    names::{LOAD_GATE, pod_name},
};

const PODS_AT_ONCE: usize = 8;
/// One reading serves a burst. So does one failure, or each pod would wait for a slow API in turn.
const READING_LASTS: Duration = Duration::from_secs(15);
/// How soon a pod is looked at again whose write failed, or whose cluster is not this shard's yet.
const RETRY: Duration = Duration::from_secs(1);

const NO_NODES: &str = "the operator may not read nodes; set rbac.clusterReads in its chart";
const STALE: &str = "the nodes that it may use have no fresh metrics; check metrics-server";

enum Outcome {
    /// The switch is off, or a volume decides where the pod runs.
    LeftAlone,
    Prefers {
        terms: Vec<Value>,
        why: String,
    },
    NoCandidate(NoCandidate),
    WithoutLoad(String),
}

/// What the nodes use, or why that is not known.
type Reading = Arc<Result<Usage, String>>;

struct Placer<'a> {
    shared: &'a Shared,
    queue: &'a Queue,
    reading: Mutex<Option<(Instant, Reading)>>,
}

/// Never returns.
pub async fn run(shared: &Shared, queue: &Queue) {
    let placer = Placer { shared, queue, reading: Mutex::default() };
    let mut failing = BTreeSet::new();
    loop {
        let waiting: Vec<_> = queue.pods().waiting.values().cloned().collect();
        let ours = waiting.iter().filter(|it| shared.acts_on(&it.cluster));
        let each = ours.map(async |it| (key_of(&it.pod.metadata), placer.place(it).await));
        let each: Vec<_> = each.collect();
        let ends: Vec<_> = stream::iter(each).buffer_unordered(PODS_AT_ONCE).collect().await;
        let failed_before = std::mem::take(&mut failing);
        for (key, end) in ends {
            // After a 404 or a 409 the watch brings the pod's new state.
            if let Some(error) = end.err().filter(|error| !matches!(error.code, 404 | 409)) {
                if !failed_before.contains(&key) {
                    tracing::warn!(
                        "cannot lift the gate of {}/{}, and will keep trying: {error}",
                        key.0,
                        key.1
                    );
                }
                failing.insert(key);
            }
        }
        match waiting.is_empty() {
            true => queue.has_news.notified().await,
            false => drop(timeout(RETRY, queue.has_news.notified()).await),
        }
    }
}

impl Placer<'_> {
    async fn place(&self, waiting: &Waiting) -> Result<(), ApiError> {
        let Some(cluster) = self.shared.cache.snapshot(&waiting.cluster) else { return Ok(()) };
        let pod = &waiting.pod;
        let mut outcome = self.choose(waiting, &cluster).await;
        let terms = if let Outcome::Prefers { terms, .. } = &outcome { &terms[..] } else { &[] };
        let written = match self.lift_gate(pod, terms).await {
            // An admission policy may forbid a change of affinity. The pod must start all the same.
            Err(ApiError { code: 400 | 403 | 422, message }) if !terms.is_empty() => {
                outcome = Outcome::WithoutLoad(format!("the preference was refused: {message}"));
                self.lift_gate(pod, &[]).await
            }
            written => written,
        };
        written?;
        // The watch may be late, and the pod must not be placed twice.
        self.queue.pods().waiting.retain(|_, it| it.pod.metadata.uid != pod.metadata.uid);

        let set_notice = |cause| self.shared.cache.set_without_load(&waiting.cluster, cause);
        let (severity, reason, note) = match outcome {
            Outcome::LeftAlone => return Ok(()),
            Outcome::Prefers { why, .. } => {
                set_notice(None);
                ("Normal", "NodesPreferred", why)
            }
            Outcome::NoCandidate(cause) => ("Normal", "NoNodePreferred", cause.to_string()),
            Outcome::WithoutLoad(cause) => {
                set_notice(Some(cause.clone()));
                ("Warning", "PlacedWithoutLoad", cause)
            }
        };
        events::publish(self.shared, ("Pod", &pod.metadata), severity, reason, note).await;
        Ok(())
    }

    async fn choose(&self, waiting: &Waiting, cluster: &Snapshot) -> Outcome {
        if cluster.cluster.spec_json()["loadAwarePlacement"]["enabled"] != true {
            return Outcome::LeftAlone;
        }
        let Some(nodes) = &cluster.nodes else { return Outcome::WithoutLoad(NO_NODES.into()) };
        let Some(volumes) = self.movable_volumes(waiting, &cluster.objects, nodes).await else {
            return Outcome::LeftAlone;
        };
        let usage = self.usage().await;
        let usage = match &*usage {
            Ok(usage) => usage,
            Err(cause) => return Outcome::WithoutLoad(cause.clone()),
        };

        // Nothing is awaited from here on, so the next pod's choice sees this one's.
        let (mut pods, key) = (self.queue.pods(), key_of(&waiting.pod.metadata));
        pods.recent.remove(&key);
        pods.forget_old();
        let (component, objects) = (waiting.component, self.shared.cache.objects(&waiting.cluster));
        let peers = objects.components[component].pods.iter().filter_map(|(ordinal, peer)| {
            let peer_key = (key.0.clone(), pod_name(&waiting.cluster.1, component, *ordinal));
            nodes.get(peer.node.as_ref().or_else(|| Some(&pods.recent.get(&peer_key)?.node))?)
        });
        let candidates = match candidates(&waiting.pod, &volumes, &peers.collect::<Vec<_>>(), nodes)
        {
            Ok(candidates) => candidates,
            Err(cause) => return Outcome::NoCandidate(cause),
        };
        let Some(preference) = rank(&candidates, component, usage, pods.recent.values()) else {
            return Outcome::WithoutLoad(STALE.into());
        };
        let expected = Recent::of(&waiting.pod, component, preference.first(), Timestamp::now());
        pods.recent.insert(key, expected);
        Outcome::Prefers { terms: preference.terms().collect(), why: preference.to_string() }
    }

    /// Where the pod's volumes can be used. `None` if they tie it to a node, or cannot be read.
    async fn movable_volumes(
        &self,
        waiting: &Waiting,
        objects: &Objects,
        nodes: &Nodes,
    ) -> Option<Vec<NodeSelector>> {
        let claims = objects.components[waiting.component].claims_of(waiting.ordinal);
        let reads = claims.filter_map(|(_, claim)| claim.volume.clone()).map(async |name| {
            let answer = self.shared.api.get(&format!("/api/v1/persistentvolumes/{name}")).await?;
            answer.parse::<PersistentVolume>()
        });
        let reads: Vec<_> = reads.collect();
        let volumes = timeout(DEADLINE, try_join_all(reads)).await.ok()?.ok()?;
        let limits: Vec<_> =
            volumes.into_iter().filter_map(|it| it.spec?.node_affinity?.required).collect();
        let mut usable = nodes.values().filter(|node| limits.iter().all(|it| node.matches(it)));
        (limits.is_empty() || usable.nth(1).is_some()).then_some(limits)
    }

    async fn usage(&self) -> Reading {
        let mut reading = self.reading.lock().await;
        match reading.as_ref().filter(|(time, _)| time.elapsed() < READING_LASTS) {
            Some((_, usage)) => usage.clone(),
            None => {
                let usage = Arc::new(read_usage(&self.shared.api).await);
                reading.insert((Instant::now(), usage)).1.clone()
            }
        }
    }

    /// One write, so that the scheduler never sees the pod without its preference.
    async fn lift_gate(&self, pod: &Pod, terms: &[Value]) -> Result<(), ApiError> {
        const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
        let gates = pod.spec.iter().flat_map(|spec| spec.scheduling_gates.iter().flatten());
        let others: Vec<_> = gates.filter(|gate| gate.name != LOAD_GATE).collect();
        let mut patch = json!({
            "metadata": { "resourceVersion": pod.metadata.resource_version },
            "spec": { "schedulingGates": others },
        });
        if !terms.is_empty() {
            let own = &json!(pod.spec)["affinity"]["nodeAffinity"][PREFERRED];
            let all = own.as_array().into_iter().flatten().chain(terms);
            patch["spec"]["affinity"]["nodeAffinity"][PREFERRED] = all.cloned().collect();
        }
        let all = collection(Kind::Pod, &key_of(&pod.metadata).0);
        self.shared.check_lease()?;
        self.shared.api.patch(&format!("{all}/{}", pod.name_any()), &patch).await.map(drop)
    }
}
