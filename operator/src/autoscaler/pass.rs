//! One pass over a NebulaAutoscaler. It reads nothing, so one that finds no change costs no request.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use kube::ResourceExt;
use nebula_crds::{AutoscalerCondition, NebulaAutoscalerStatus};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Facts, GROUP, KIND, Obstacle, cluster_of, decide::wanted_hpa, status::status};
use crate::{
    live::{
        Shared,
        api::ApiError,
        cache::{Key, key_of},
        events,
    },
    names::annotation,
};

/// The time between passes that no watch starts. These notice that this shard now acts on the
/// cluster, and that an older autoscaler without an HPA is gone.
const USUAL_PAUSE: Duration = Duration::from_secs(5);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(30);
/// Readings change all the time, and each change would otherwise be a write.
const METRICS_EVERY: Duration = Duration::from_mins(1);

pub struct Passes {
    shared: Arc<Shared>,
    /// The autoscalers whose status was written within `METRICS_EVERY`.
    written: Mutex<BTreeMap<Key, Instant>>,
}

impl Passes {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, written: Mutex::default() }
    }

    /// Returns when to look again. The shard that acts on the cluster does this. If there is no
    /// cluster, every shard does, and all write the same.
    pub async fn run(&self, facts: &Facts) -> Result<Duration, ApiError> {
        let autoscaler = &facts.autoscaler;
        let cluster = (key_of(&autoscaler.metadata).0, cluster_of(autoscaler).to_owned());
        let is_for_another = facts.cluster.is_some() && !self.shared.acts_on(&cluster);
        if is_for_another || autoscaler.metadata.deletion_timestamp.is_some() {
            return Ok(USUAL_PAUSE);
        }
        let wanted = wanted_hpa(facts);
        let (obstacle, pause) = match self.write_hpa(facts, &wanted).await {
            Err(ApiError { code: 400 | 403 | 422, message }) => {
                (Some(Obstacle::WriteRefused(message)), PAUSE_AFTER_REFUSAL)
            }
            outcome => outcome.map(|()| (wanted.err(), USUAL_PAUSE))?,
        };
        self.write_status(facts, obstacle.as_ref()).await?;
        Ok(pause)
    }

    async fn write_hpa(
        &self,
        facts: &Facts,
        wanted: &Result<Value, Obstacle>,
    ) -> Result<(), ApiError> {
        let (api, namespace) = (&self.shared.api, key_of(&facts.autoscaler.metadata).0);
        let all = format!("/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers");
        let Some(live) = facts.own_hpa() else {
            let Ok(wanted) = wanted else { return Ok(()) };
            self.shared.check_lease()?;
            return api.post(&all, wanted).await.map(drop);
        };
        let (path, uid) = (format!("{all}/{}", live.name_any()), live.uid());
        let applied = json!(live.annotations().get(annotation::APPLIED));
        match wanted {
            Ok(wanted) if wanted["metadata"]["annotations"][annotation::APPLIED] != applied => {
                let mut wanted = wanted.clone();
                wanted["metadata"]["resourceVersion"] = json!(live.resource_version());
                self.shared.check_lease()?;
                api.put(&path, &wanted).await.map(drop)
            }
            Err(obstacle) if obstacle.removes_the_hpa() => {
                self.shared.check_lease()?;
                api.delete(&path, &json!({ "preconditions": { "uid": uid } })).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    async fn write_status(
        &self,
        facts: &Facts,
        obstacle: Option<&Obstacle>,
    ) -> Result<(), ApiError> {
        let (metadata, key) = (&facts.autoscaler.metadata, key_of(&facts.autoscaler.metadata));
        let stored = &facts.autoscaler.data["status"];
        let mut stored = NebulaAutoscalerStatus::deserialize(stored).unwrap_or_default();
        let status = status(facts, obstacle, &stored, Timestamp::now());
        if self.written().contains_key(&key) {
            stored.graphd_status.current_metrics.clone_from(&status.graphd_status.current_metrics);
        }
        if status == stored {
            return Ok(());
        }
        let patch = json!([
            { "op": "replace", "path": "/metadata/resourceVersion", "value": metadata.resource_version },
            { "op": "add", "path": "/status", "value": status },
        ]);
        let (namespace, name) = &key;
        let path = format!(
            "/apis/{GROUP}/v1alpha1/namespaces/{namespace}/nebulaautoscalers/{name}/status"
        );
        self.shared.check_lease()?;
        self.shared.api.patch(&path, &patch).await?;
        self.written().insert(key, Instant::now());

        let is_news = |ready: &&AutoscalerCondition| {
            stored.condition("Ready").is_none_or(|before| before.reason != ready.reason)
        };
        if let Some(AutoscalerCondition { reason, message, .. }) =
            status.condition("Ready").filter(is_news)
        {
            let severity = match reason.as_str() {
                "Starting" | "NebulaClusterReady" | "NebulaClusterNotReady" => return Ok(()),
                "ClusterNotManaged" | "ClusterPaused" | "ClusterSuspended" => "Normal",
                _ => "Warning",
            };
            tracing::info!(reason, "{message}");
            events::publish(&self.shared, (KIND, metadata), severity, reason, message.into()).await;
        }
        Ok(())
    }

    fn written(&self) -> MutexGuard<'_, BTreeMap<Key, Instant>> {
        let mut written = self.written.lock().unwrap_or_else(PoisonError::into_inner);
        written.retain(|_, time| time.elapsed() < METRICS_EVERY);
        written
    }
}
