//! One NebulaAutoscaler, as its user sees and edits it.

use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use nebula_crds::{Component::Graphd, NebulaAutoscaler, NebulaAutoscalerStatus, NebulaCluster};
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Cluster, Manifest, Stage, is_up, merge, patience};
use serde_json::{Value, json};

/// A cluster whose graphd asks for 100m, so the target of [`Autoscaler::create`] is 50m a pod.
pub(crate) fn with_requests(name: &str, storaged: u32) -> Manifest {
    let graphd = json!({ "resources": { "requests": { "cpu": "100m" } } });
    Manifest::with_hosts(storaged).named(name).spec(json!({ "graphd": graphd }))
}

pub(crate) struct Autoscaler {
    name: String,
    cluster: Cluster,
}

impl Deref for Autoscaler {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Autoscaler {
    /// From 1 to 4 pods at 50% CPU, with no wait before it scales in, and with `policy` merged in.
    pub(crate) async fn create(
        stage: &Stage,
        name: &str,
        cluster: &Cluster,
        policy: Value,
    ) -> Result<Self> {
        let target = json!({ "type": "Utilization", "averageUtilization": 50 });
        let mut whole = json!({
            "maxReplicas": 4,
            "metrics": [{ "type": "Resource", "resource": { "name": "cpu", "target": target } }],
            "behavior": { "scaleDown": { "stabilizationWindowSeconds": 0 } },
        });
        merge(&mut whole, &policy);
        let object = json!({
            "apiVersion": "autoscaling.nebula-graph.io/v1alpha1",
            "kind": "NebulaAutoscaler",
            "metadata": { "name": name, "namespace": cluster.namespace },
            "spec": { "nebulaClusterRef": { "name": cluster.name }, "graphdPolicy": whole, "pollingPeriod": "30s" },
        });
        stage.apply(&object).await?;
        Ok(Self { name: name.into(), cluster: cluster.clone() })
    }

    pub(crate) async fn edit_policy(&self, policy: Value) -> Result<()> {
        self.patch::<NebulaAutoscaler>(&self.name, json!({ "spec": { "graphdPolicy": policy } }))
            .await
    }

    pub(crate) async fn delete(&self) -> Result<()> {
        Ok(self
            .api::<NebulaAutoscaler>()
            .delete(&self.name, &Default::default())
            .await
            .map(drop)?)
    }

    pub(crate) async fn hpa(&self) -> Result<Option<HorizontalPodAutoscaler>> {
        Ok(self.api().get_opt(&format!("{}-graphd", self.name)).await?)
    }

    /// Waits until a condition, given as `Ready=True`, has that reason and those words.
    pub(crate) async fn wait(
        &self,
        condition: &str,
        reason: &str,
        words: &str,
    ) -> Result<NebulaAutoscalerStatus> {
        let (kind, value) = condition.split_once('=').context("no value")?;
        wait_for(&format!("{}: {condition} for {reason}", self.name), patience(), || async {
            let autoscaler = self.api::<NebulaAutoscaler>().get(&self.name).await?;
            let status = autoscaler.status.context("no status")?;
            ensure!(Some(status.observed_generation) == autoscaler.metadata.generation);
            let found = status.condition(kind).context("no such condition")?;
            let fits = found.status == value && found.reason == reason;
            ensure!(fits && found.message.contains(words), "{status:#?}");
            Ok(status)
        })
        .await
    }

    pub(crate) async fn count(&self) -> Result<u32> {
        Ok(self.api::<NebulaCluster>().get(&self.cluster.name).await?.spec.replicas(Graphd))
    }

    /// Waits until the spec asks for that many graphd, and just those are up.
    pub(crate) async fn wait_graphd(&self, count: u32) -> Result<()> {
        wait_for(&format!("{count} graphd of {}", self.cluster.name), patience(), || async {
            let (asked, pods) = (self.count().await?, self.pods(Graphd).await?);
            let are_up = pods.keys().copied().eq(0..count) && pods.values().all(is_up);
            ensure!(asked == count && are_up, "{asked} are asked for, and {} exist", pods.len());
            Ok(())
        })
        .await
    }
}
