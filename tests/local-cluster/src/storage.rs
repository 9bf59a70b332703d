//! Storage classes, and the provisioner that makes, grows and deletes their volumes.

use std::collections::HashSet;
use std::fmt::Debug;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::{BoxStream, select_all};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};

use crate::journal::Journal;
use crate::nodes::{HOSTNAME_LABEL, ZONE_LABEL};
use crate::real_nodes::create_folder_of_node_root;
use crate::runtime::{Runtime, VolumeId};

/// The default storage class. Each of its volumes is tied to one node.
pub const DEFAULT_STORAGE_CLASS: &str = "standard";
/// A storage class whose volumes can move between the nodes of one zone.
pub const ZONAL_STORAGE_CLASS: &str = "zonal";
/// A storage class of the real nodes, whose volumes can move to any of them.
pub const NETWORK_STORAGE_CLASS: &str = "network";

const PROVISIONER: &str = "local-cluster.nebula-graph.io";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// The class parameter that names the node label to which volumes are tied.
const TOPOLOGY_KEY: &str = "topologyKey";
const RETRY_PERIOD: Duration = Duration::from_secs(1);

/// Where a volume can be used, once its first pod has been given a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumeTopology {
    /// On that node only, like a local disk.
    Node,
    /// In that node's zone, like a cloud disk; on that node only if it has no zone.
    Zone,
    /// On every node, like a network file system.
    Anywhere,
}

/// What holds the volumes' data.
pub(crate) enum Disks {
    /// The runtime of the simulated nodes.
    Simulated(Arc<dyn Runtime>),
    /// This folder has one folder for each volume, which real kubelets mount. Sizes are not enforced.
    Folders(PathBuf),
}

impl Disks {
    /// Returns the field of a PersistentVolume's spec that leads to the new disk, and its value.
    fn create(&self, name: &str) -> Result<(&'static str, Value)> {
        Ok(match self {
            Self::Simulated(_) => ("csi", json!({ "driver": PROVISIONER, "volumeHandle": name })),
            Self::Folders(parent) => {
                let path = parent.join(name);
                // Like a new file system, it belongs to the nodes' root until `fsGroup` is applied.
                create_folder_of_node_root(&path)?;
                ("local", json!({ "path": path }))
            }
        })
    }

    fn destroy(&self, name: &str) {
        match self {
            Self::Simulated(runtime) => runtime.destroy_volume(&VolumeId::Persistent(name.into())),
            // It is gone already if the deletion of its PersistentVolume is being tried again.
            Self::Folders(parent) => drop(fs::remove_dir_all(parent.join(name))),
        }
    }
}

pub(crate) async fn add_class(
    client: &Client,
    name: &str,
    topology: VolumeTopology,
    expands: bool,
) -> Result<()> {
    let key = match topology {
        VolumeTopology::Node => HOSTNAME_LABEL,
        VolumeTopology::Zone => ZONE_LABEL,
        // Kubernetes requires a node affinity of a local volume, and every node has the same system.
        VolumeTopology::Anywhere => "kubernetes.io/os",
    };
    let is_default = (name == DEFAULT_STORAGE_CLASS).to_string();
    let class: StorageClass = from_value(json!({
        "metadata": {
            "name": name,
            "annotations": { "storageclass.kubernetes.io/is-default-class": is_default },
        },
        "provisioner": PROVISIONER,
        "parameters": { TOPOLOGY_KEY: key },
        "allowVolumeExpansion": expands,
        "volumeBindingMode": "WaitForFirstConsumer",
    }))?;
    Api::all(client.clone()).create(&PostParams::default(), &class).await?;
    Ok(())
}

/// Provisions, grows and reclaims volumes until dropped.
pub(crate) async fn provision(client: Client, disks: Disks, journal: Journal) {
    let (claims, claim_changes) = mirror(&client);
    let (volumes, volume_changes) = mirror(&client);
    let (classes, class_changes) = mirror(&client);
    let mut changes = select_all([claim_changes, volume_changes, class_changes]).ready_chunks(256);
    let mut provisioner =
        Provisioner { client, disks, journal, claims, volumes, classes, served: HashSet::new() };
    loop {
        let _ = tokio::time::timeout(RETRY_PERIOD, changes.next()).await;
        provisioner.serve_claims().await;
        provisioner.grow_volumes().await;
        provisioner.delete_released_volumes().await;
    }
}

/// A cache of one kind, which stays current while the stream is polled.
fn mirror<K>(client: &Client) -> (Store<K>, BoxStream<'static, ()>)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (store, writer) = reflector::store();
    let events = watcher(Api::<K>::all(client.clone()), watcher::Config::default());
    (store, events.default_backoff().reflect(writer).map(drop).boxed())
}

struct Provisioner {
    client: Client,
    disks: Disks,
    journal: Journal,
    claims: Store<PersistentVolumeClaim>,
    volumes: Store<PersistentVolume>,
    classes: Store<StorageClass>,
    /// UIDs of the claims that were given a volume, which the caches learn only later.
    served: HashSet<Option<String>>,
}

impl Provisioner {
    async fn serve_claims(&mut self) {
        for claim in self.claims.state() {
            let Some(node) = claim.annotations().get(SELECTED_NODE) else { continue };
            let Some(class) = self.class_to_provision(&claim) else { continue };
            match self.create_volume(&claim, &class, node).await {
                Ok(()) => drop(self.served.insert(claim.uid())),
                Err(error) => self.journal.note(claim.name_any(), error),
            }
        }
    }

    fn class_to_provision(&self, claim: &PersistentVolumeClaim) -> Option<Arc<StorageClass>> {
        let spec = claim.spec.as_ref()?;
        if spec.volume_name.is_some() || self.served.contains(&claim.metadata.uid) {
            return None;
        }
        let class = self.classes.get(&ObjectRef::new(spec.storage_class_name.as_ref()?))?;
        (class.provisioner == PROVISIONER).then_some(class)
    }

    async fn create_volume(
        &self,
        claim: &PersistentVolumeClaim,
        class: &StorageClass,
        node_name: &str,
    ) -> Result<()> {
        let node = Api::<Node>::all(self.client.clone()).get(node_name).await?;
        let key = class.parameters.as_ref().and_then(|parameters| parameters.get(TOPOLOGY_KEY));
        let (key, place) = key
            .and_then(|key| Some((key.as_str(), node.labels().get(key)?.as_str())))
            .unwrap_or((HOSTNAME_LABEL, node_name));
        let spec = claim.spec.clone().unwrap_or_default();
        let name = volume_name(claim).context("the claim has no UID")?;
        let (source, disk) = self.disks.create(&name)?;
        let volume: PersistentVolume = from_value(json!({
            "metadata": { "name": name, "annotations": { PROVISIONED_BY: PROVISIONER } },
            "spec": {
                "claimRef": claim.object_ref(&()),
                "capacity": spec.resources.and_then(|resources| resources.requests),
                "accessModes": spec.access_modes,
                "volumeMode": spec.volume_mode,
                "storageClassName": class.name_any(),
                "persistentVolumeReclaimPolicy": class.reclaim_policy,
                source: disk,
                "nodeAffinity": { "required": { "nodeSelectorTerms": [{
                    "matchExpressions": [{ "key": key, "operator": "In", "values": [place] }],
                }] } },
            },
        }))?;
        match Api::all(self.client.clone()).create(&PostParams::default(), &volume).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            result => Ok(result.map(drop)?),
        }
    }

    async fn grow_volumes(&self) {
        for claim in self.claims.state() {
            let Some((volume, size)) = pending_growth(&claim) else { continue };
            if let Err(error) = self.grow(&claim, &volume, size).await {
                self.journal.note(claim.name_any(), error);
            }
        }
    }

    async fn grow(
        &self,
        claim: &PersistentVolumeClaim,
        volume: &str,
        size: &Quantity,
    ) -> Result<()> {
        let (params, grown) = (PatchParams::default(), json!({ "capacity": { "storage": size } }));
        Api::<PersistentVolume>::all(self.client.clone())
            .patch(volume, &params, &Patch::Merge(json!({ "spec": grown })))
            .await?;
        let status = json!({ "metadata": { "uid": claim.uid() }, "status": grown });
        let namespace = claim.namespace().unwrap_or_default();
        Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), &namespace)
            .patch_status(&claim.name_any(), &params, &Patch::Merge(status))
            .await?;
        Ok(())
    }

    async fn delete_released_volumes(&self) {
        let api = Api::<PersistentVolume>::all(self.client.clone());
        for volume in self.volumes.state_filter(is_due_for_deletion) {
            let name = volume.name_any();
            self.disks.destroy(&name);
            if let Err(error) = api.delete_opt(&name, &DeleteParams::default()).await {
                self.journal.note(name, error);
            }
        }
    }
}

fn volume_name(claim: &PersistentVolumeClaim) -> Option<String> {
    Some(format!("pvc-{}", claim.uid()?))
}

/// The volume made for `claim`, and the size that it lacks so far.
///
/// The API server refuses to shrink a claim, and to grow one whose class forbids it.
fn pending_growth(claim: &PersistentVolumeClaim) -> Option<(String, &Quantity)> {
    let (spec, volume) = (claim.spec.as_ref()?, volume_name(claim)?);
    let wanted = spec.resources.as_ref()?.requests.as_ref()?.get("storage")?;
    let present = claim.status.as_ref()?.capacity.as_ref()?.get("storage")?;
    (spec.volume_name.as_ref() == Some(&volume) && wanted != present).then_some((volume, wanted))
}

fn is_due_for_deletion(volume: &PersistentVolume) -> bool {
    let phase = volume.status.as_ref().and_then(|status| status.phase.as_deref());
    let policy = volume.spec.as_ref().and_then(|it| it.persistent_volume_reclaim_policy.as_deref());
    phase == Some("Released")
        && policy == Some("Delete")
        && volume.metadata.deletion_timestamp.is_none()
        && volume.annotations().get(PROVISIONED_BY).is_some_and(|name| name == PROVISIONER)
}
