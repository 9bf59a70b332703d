//! One story's share of a stage: a namespace, three nodes and a NebulaCluster.

use std::{collections::BTreeMap, ops::Deref, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::{LocalBoxFuture, join_all};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, Pod},
};
use kube::ResourceExt;
use nebula_crds::{
    Component::{self, Storaged},
    Finding, NebulaCluster,
};
use nebula_local_cluster::{NodeSpec, wait_for};
use nebula_scenarios::{Cluster, Manifest, MetaWrite, Stage, ZONES, patience};
use nebula_stand_in::{Addr, JobId, JobStatus, Model, SpaceId, TaskResult};
use serde_json::json;

/// The taint that keeps new pods Pending.
pub(crate) const CLOSED: &str = "closed";
/// Longer than the three heartbeats for which the operator holds a job back.
const LONGEST_HESITATION: Duration = Duration::from_secs(4);

pub(crate) async fn play(stories: Vec<(&str, LocalBoxFuture<'_, Result<()>>)>) -> Result<()> {
    let endings = stories.into_iter().map(|(name, story)| async move {
        story.await.err().map(|error| format!("{name}: {error:?}"))
    });
    let failures: Vec<_> = join_all(endings).await.into_iter().flatten().collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

/// A stage whose stories bring their own nodes.
pub(crate) async fn stage() -> Result<Stage> {
    let mut stage = Stage::without_operator().await?;
    stage.start_operator(&[])?;
    Ok(stage)
}

pub(crate) fn meta_leader(model: &Model) -> Result<Addr> {
    model.meta_leader().cloned().context("metad has no leader")
}

pub(crate) struct Scene<'a> {
    pub(crate) stage: &'a Stage,
    cluster: Cluster,
}

impl Deref for Scene<'_> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// All that a scale-in changes.
#[derive(Debug, PartialEq)]
pub(crate) struct Footprint {
    pub(crate) replicas: Option<i32>,
    pub(crate) pods: BTreeMap<u32, String>,
    /// The UIDs of the claims that are not being deleted, by name.
    pub(crate) claims: BTreeMap<String, String>,
    pub(crate) meta_writes: Vec<MetaWrite>,
}

impl<'a> Scene<'a> {
    /// A Ready cluster with no space.
    pub(crate) async fn empty(stage: &'a Stage, name: &str, manifest: Manifest) -> Result<Self> {
        stage.local.create_namespace(name).await?;
        for zone in ZONES {
            let node = NodeSpec::new(format!("{name}-{zone}")).zone(zone).label("story", name);
            stage.local.add_node(node).await?;
        }
        let mut manifest = manifest.spec(json!({ "nodeSelector": { "story": name } }));
        manifest.0["metadata"]["namespace"] = json!(name);
        Ok(Self { stage, cluster: stage.ready(&manifest).await? })
    }

    /// A Ready cluster with the space `people`, of 12 partitions and 3 copies.
    pub(crate) async fn with_people(
        stage: &'a Stage,
        name: &str,
        manifest: Manifest,
    ) -> Result<(Self, SpaceId)> {
        let scene = Self::empty(stage, name, manifest).await?;
        let people = scene.create_space("people", 12, 3).await?;
        Ok((scene, people))
    }

    pub(crate) async fn footprint(&self) -> Result<Footprint> {
        let workload = self.api::<StatefulSet>().get("nebula-storaged").await?;
        let claims = self.list::<PersistentVolumeClaim>(Storaged).await?;
        let kept = claims.iter().filter(|claim| claim.metadata.deletion_timestamp.is_none());
        Ok(Footprint {
            replicas: workload.spec.and_then(|spec| spec.replicas),
            pods: self.uids(Storaged).await?,
            claims: kept.map(|claim| (claim.name_any(), claim.uid().unwrap_or_default())).collect(),
            meta_writes: self.meta_writes(),
        })
    }

    /// Returns once the operator has ended a pass over this cluster in which nothing but a fault
    /// or a refusal held it back. Its count of passes would include other stories'.
    pub(crate) async fn let_operator_act(&self) -> Result<()> {
        self.provoke_pass().await?;
        tokio::time::sleep(LONGEST_HESITATION).await;
        // Status may be written before a pass acts, so only the next one shows that it has ended.
        self.provoke_pass().await?;
        self.provoke_pass().await
    }

    /// Makes an edit that changes nothing, and waits until it is observed.
    pub(crate) async fn provoke_pass(&self) -> Result<()> {
        let generation = self.api::<NebulaCluster>().get(&self.name).await?.metadata.generation;
        self.edit(json!({ "failoverPeriod": format!("{}h", generation.unwrap_or(1)) })).await?;
        wait_for("the edit to be observed", patience(), || self.status()).await.map(drop)
    }

    pub(crate) async fn ensure_left_alone(&self, before: &Footprint) -> Result<()> {
        self.let_operator_act().await?;
        let after = self.footprint().await?;
        ensure!(after == *before, "the operator changed {before:#?} to {after:#?}");
        Ok(())
    }

    /// Waits until the `Degraded` condition is True and carries that reason's message.
    pub(crate) async fn wait_degraded(&self, reason: &str, words: &[&str]) -> Result<Finding> {
        wait_for(&format!("Degraded by {reason} with {words:?}"), patience(), || async {
            let status = self.status().await?;
            let shown = status.condition("Degraded").filter(|_| status.is("Degraded"));
            let fits = |finding: &&Finding| {
                finding.reason == reason
                    && words.iter().all(|word| finding.message.contains(word))
                    && shown.is_some_and(|shown| shown.message.contains(&finding.message))
            };
            let finding = status.findings.iter().find(fits).filter(|_| !status.is("Ready"));
            finding.cloned().with_context(|| format!("{:#?}", status.findings))
        })
        .await
    }

    /// Waits until `look` finds something in the stand-in.
    pub(crate) async fn wait_model<T>(
        &self,
        what: &str,
        look: impl Fn(&Model) -> Option<T>,
    ) -> Result<T> {
        wait_for(what, patience(), || async {
            let findings = self.status().await.map(|status| status.findings);
            self.model(|model| look(model)).with_context(|| format!("{findings:#?}"))
        })
        .await
    }

    /// Waits until a job has moves under way in the space.
    pub(crate) async fn wait_moving(&self, space: SpaceId) -> Result<JobId> {
        self.wait_model("data to move", |model| moving_job(model, space)).await
    }

    pub(crate) fn is_registered(&self, ordinal: u32) -> bool {
        self.model(|model| model.is_registered(&self.host(ordinal)))
    }

    pub(crate) fn start_crash_loop(&self, component: Component, ordinal: u32) {
        self.stage.local.start_crash_loop(&self.namespace, &self.pod_name(component, ordinal));
    }

    pub(crate) fn end_crash_loop(&self, component: Component, ordinal: u32) {
        self.stage.local.end_crash_loop(&self.namespace, &self.pod_name(component, ordinal));
    }

    pub(crate) async fn delete_pod(&self, component: Component, ordinal: u32) -> Result<()> {
        self.api::<Pod>().delete(&self.pod_name(component, ordinal), &Default::default()).await?;
        Ok(())
    }

    /// Keeps new pods Pending. A cordon would tell the operator that the nodes are being drained.
    pub(crate) async fn close_nodes(&self) -> Result<()> {
        for zone in ZONES {
            let node = format!("{}-{zone}", self.namespace);
            self.stage.local.add_taint(&node, CLOSED, "true", "NoSchedule").await?;
        }
        Ok(())
    }
}

/// The running job that has moves under way in the space.
pub(crate) fn moving_job(model: &Model, space: SpaceId) -> Option<JobId> {
    let mut running =
        model.jobs().filter(|job| job.space == space && job.status == JobStatus::Running);
    let job = running.rfind(|job| {
        job.tasks.iter().any(|task| task.result == TaskResult::InProgress && task.started.is_some())
    });
    job.map(|job| job.id)
}
