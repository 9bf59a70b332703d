//! A cluster with nodes of its own, so that several stories can share a stage.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt};
use nebula_crds::Component;
use nebula_local_cluster::{NodeSpec, ZONAL_STORAGE_CLASS, ZONE_LABEL, wait_for};
use nebula_scenarios::{Cluster, Manifest, Stage, is_up, patience};
use serde_json::{Value, json};

pub(crate) struct Pool<'a> {
    pub(crate) stage: &'a Stage,
    cluster: Cluster,
}

impl Deref for Pool<'_> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// A stage with an operator and no node.
pub(crate) async fn empty_stage() -> Result<Stage> {
    let mut stage = Stage::without_operator().await?;
    stage.start_operator(&[])?;
    Ok(stage)
}

/// `Degraded` is logged as a warning, and stories cause that on purpose.
pub(crate) fn ensure_no_write_failed(stage: &Stage) -> Result<()> {
    let log = stage.operator_log()?;
    let failure =
        log.lines().find(|line| line.contains(" ERROR ") || line.contains("WriteRefused"));
    ensure!(failure.is_none(), "the operator logged {failure:?}");
    Ok(())
}

/// A patch that gives storaged volumes of that class.
pub(crate) fn storage_class(class: &str) -> Value {
    let claim =
        json!({ "storageClassName": class, "resources": { "requests": { "storage": "1Gi" } } });
    json!({ "storaged": { "dataVolumeClaims": [claim], "logVolumeClaim": claim } })
}

/// Storaged with volumes that can move within a zone, under a strict spread over zones.
pub(crate) fn spread_on_zonal_volumes(manifest: Manifest) -> Manifest {
    let spread = json!([{ "topologyKey": ZONE_LABEL, "whenUnsatisfiable": "DoNotSchedule" }]);
    manifest
        .spec(storage_class(ZONAL_STORAGE_CLASS))
        .spec(json!({ "storaged": { "topologySpreadConstraints": spread } }))
}

impl<'a> Pool<'a> {
    /// Adds the node `<name>-<zone>` in each zone, with room for that many storaged.
    pub(crate) async fn new(stage: &'a Stage, name: &str, room: &[(&str, u32)]) -> Result<Self> {
        let pool = Self { stage, cluster: Cluster::new(&stage.local, "default", name) };
        for (zone, slots) in room {
            stage.local.add_node(pool.node(zone, zone, *slots)).await?;
        }
        Ok(pool)
    }

    pub(crate) fn node(&self, suffix: &str, zone: &str, slots: u32) -> NodeSpec {
        let node = NodeSpec::new(format!("{}-{suffix}", self.name));
        node.label("pool", &self.name).zone(zone).cpu(format!("{slots}.5"))
    }

    pub(crate) async fn create(&self, manifest: Manifest) -> Result<()> {
        let confined = json!({ "nodeSelector": { "pool": self.name } });
        self.stage.create(&manifest.named(&self.name).spec(confined)).await.map(drop)
    }

    pub(crate) async fn list_zones(&self, list: Option<&str>) -> Result<()> {
        self.edit(json!({ "metad": { "config": { "zone_list": list } } })).await
    }

    /// The zone of each pod's real node, in ordinal order, such as `abca`.
    pub(crate) async fn zones_of(&self, component: Component) -> Result<String> {
        let mut zones = String::new();
        for pod in self.pods(component).await?.into_values() {
            let node = pod.spec.and_then(|spec| spec.node_name).context("a pod has no node")?;
            zones +=
                &Api::<Node>::all(self.stage.local.client()).get(&node).await?.labels()[ZONE_LABEL];
        }
        Ok(zones)
    }

    pub(crate) async fn every_uid(&self) -> Result<BTreeMap<String, String>> {
        let mut uids = BTreeMap::new();
        for component in Component::ALL {
            let named = |(ordinal, uid)| (self.pod_name(component, ordinal), uid);
            uids.extend(self.uids(component).await?.into_iter().map(named));
        }
        Ok(uids)
    }

    /// Deletes a pod, and returns when its replacement exists.
    pub(crate) async fn delete_pod(&self, component: Component, ordinal: u32) -> Result<()> {
        let (pods, name) = (self.api::<Pod>(), self.pod_name(component, ordinal));
        let old = pods.get(&name).await?.uid();
        pods.delete(&name, &Default::default()).await?;
        wait_for(&format!("a new {name}"), patience(), || async {
            ensure!(pods.get(&name).await?.uid() != old, "the old one is there");
            Ok(())
        })
        .await
    }

    pub(crate) async fn wait_up(&self, component: Component, ordinal: u32) -> Result<()> {
        let name = self.pod_name(component, ordinal);
        wait_for(&format!("{name} to be up"), patience(), || async {
            let pod = self.api::<Pod>().get(&name).await?;
            ensure!(is_up(&pod), "{:?}", pod.status.map(|status| status.conditions));
            Ok(())
        })
        .await
    }

    pub(crate) async fn says(&self, reason: &str) -> Result<bool> {
        Ok(self.status().await?.findings.iter().any(|finding| finding.reason == reason))
    }

    pub(crate) fn ensure_copies_lie_apart(&self) -> Result<()> {
        self.model(|model| {
            for partition in model.spaces().flat_map(|space| &space.partitions) {
                let holders = model.hosts().filter(|host| partition.peers.contains(host.addr));
                let zones: BTreeSet<_> = holders.map(|host| host.zone).collect();
                ensure!(zones.len() == partition.peers.len(), "{partition:?} lies in {zones:?}");
            }
            Ok(())
        })
    }
}
