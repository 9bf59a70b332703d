//! The operator that made a cluster before ours came.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use nebula_crds::Component::{self, Storaged};
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Cluster, Manifest, Stage, ZONES, is_up, patience};
use nebula_stand_in::SpaceSpec;
use serde_json::{Value, json};

pub(crate) trait Predecessor {
    /// Makes the cluster's objects, and returns when all its pods are up.
    async fn create(&mut self, stage: &Stage, manifest: Manifest) -> Result<Cluster>;

    /// Raises storaged and registers the new hosts, whether or not their pods get a node.
    async fn scale_out(&mut self, cluster: &Cluster, replicas: u32) -> Result<()>;

    /// Edits the spec, and returns once the highest storaged is let onto the new template.
    async fn begin_roll(&mut self, stage: &Stage, cluster: &Cluster, edit: Value) -> Result<()>;

    /// Stops for good, and leaves our CRD in force.
    async fn leave(self, stage: &Stage) -> Result<()>;
}

/// Waits until all of a manifest's pods are up, and plays `nebula-scheduler` meanwhile.
pub(crate) async fn wait_up(cluster: &Cluster, manifest: &Manifest) -> Result<()> {
    wait_for("the official operator's pods", patience(), || async {
        for component in Component::ALL {
            for (ordinal, pod) in cluster.pods(component).await? {
                schedule(cluster, &pod, zone_of(ordinal)).await?;
            }
        }
        for component in Component::ALL {
            let up = cluster.pods(component).await?.values().filter(|pod| is_up(pod)).count();
            let wanted = &manifest.0["spec"][component.name()]["replicas"];
            ensure!(*wanted == up, "{up} {component} pods are up");
        }
        Ok(())
    })
    .await
}

/// Not the order in which our operator deals zones, so that keeping one is no accident.
pub(crate) fn zone_of(ordinal: u32) -> &'static str {
    ZONES[(ordinal as usize + 1) % ZONES.len()]
}

async fn schedule(cluster: &Cluster, pod: &Pod, zone: &str) -> Result<()> {
    let spec = pod.spec.as_ref().context("no spec")?;
    if spec.node_name.is_some() || spec.scheduler_name.as_deref() != Some("nebula-scheduler") {
        return Ok(());
    }
    let (name, node) = (pod.name_any(), format!("node-{zone}"));
    let claims = spec.volumes.iter().flatten().filter_map(|v| v.persistent_volume_claim.as_ref());
    for claim in claims {
        let chosen = json!({ "volume.kubernetes.io/selected-node": node });
        let patch = json!({ "metadata": { "annotations": chosen } });
        cluster.patch::<PersistentVolumeClaim>(&claim.claim_name, patch).await?;
    }
    let binding = json!({ "metadata": { "name": name }, "target": { "name": node } });
    let pods = cluster.api::<Pod>();
    let _: Value = pods.create_subresource("binding", &name, &Default::default(), &binding).await?;
    Ok(())
}

/// Registers a storaged as soon as metad has a leader. Each zone can take one host this way.
pub(crate) async fn register(cluster: &Cluster, ordinal: u32, zone: Option<&str>) -> Result<()> {
    let host = [cluster.host(ordinal)];
    wait_for("metad to take a host", patience(), || async {
        cluster.model(|model| {
            let leader = model.meta_leader().cloned().context("metad has no leader")?;
            match zone {
                Some(zone) => Ok(model.add_hosts_into_zone(&leader, &host, zone, true)?),
                None => Ok(model.add_hosts(&leader, &host)?),
            }
        })
    })
    .await
}

/// Gives a cluster data, once all its hosts can take some.
pub(crate) async fn fill(cluster: &Cluster, partitions: usize) -> Result<()> {
    let pods = cluster.pods(Storaged).await?.len();
    wait_for("a new space", patience(), || async {
        cluster.model(|model| {
            ensure!(model.hosts().filter(|host| host.online).count() == pods, "a host is OFFLINE");
            let leader = model.meta_leader().cloned().context("metad has no leader")?;
            model.create_space(&leader, SpaceSpec::new("people", partitions, 3))?;
            Ok(())
        })
    })
    .await
}
