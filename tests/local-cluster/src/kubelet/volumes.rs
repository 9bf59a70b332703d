//! What a container finds at its mount paths.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{
    ConfigMap, ConfigMapVolumeSource, Container, PersistentVolumeClaim, Pod, Volume,
};
use kube::{Api, Client, ResourceExt};

use super::environment::{Variables, expand};
use crate::runtime::{Mount, VolumeId};

/// A pod's volumes, by name.
pub(super) struct Volumes(HashMap<String, Source>);

enum Source {
    Files(BTreeMap<PathBuf, String>),
    Disk(VolumeId),
}

impl Volumes {
    /// Fails while a ConfigMap or a claim is missing. Other kinds of volume appear empty.
    pub(super) async fn fetch(client: &Client, pod: &Pod) -> Result<Self> {
        let namespace = pod.namespace().unwrap_or_default();
        let mut sources = HashMap::new();
        for volume in declared(pod) {
            let source = if let Some(config_map) = &volume.config_map {
                config_map_files(client, &namespace, config_map).await.map(Source::Files)
            } else if let Some(claim) = &volume.persistent_volume_claim {
                bound_volume(client, &namespace, &claim.claim_name).await.map(Source::Disk)
            } else {
                Ok(empty_dir(pod, volume).map_or(Source::Files(BTreeMap::new()), Source::Disk))
            };
            let source = source.with_context(|| format!("cannot mount {}", volume.name))?;
            sources.insert(volume.name.clone(), source);
        }
        Ok(Self(sources))
    }

    pub(super) fn mount_into(
        &self,
        container: &Container,
        variables: &Variables,
    ) -> (BTreeMap<PathBuf, String>, Vec<Mount>) {
        let (mut files, mut mounts) = (BTreeMap::new(), Vec::new());
        for mount in container.volume_mounts.iter().flatten() {
            let path = PathBuf::from("/").join(&mount.mount_path);
            let expanded = mount.sub_path_expr.as_ref().map(|text| expand(text, variables));
            let sub_path = PathBuf::from(expanded.or(mount.sub_path.clone()).unwrap_or_default());
            match self.0.get(&mount.name) {
                Some(Source::Files(all)) => files.extend(all.iter().filter_map(|(name, text)| {
                    let below = name.strip_prefix(&sub_path).ok()?;
                    Some((path.iter().chain(below).collect(), text.clone()))
                })),
                Some(Source::Disk(volume)) => {
                    let read_only = mount.read_only.unwrap_or_default();
                    mounts.push(Mount { path, volume: volume.clone(), sub_path, read_only });
                }
                None => {}
            }
        }
        (files, mounts)
    }
}

pub(super) fn empty_dirs(pod: &Pod) -> impl Iterator<Item = VolumeId> {
    declared(pod).filter_map(|volume| empty_dir(pod, volume))
}

fn declared(pod: &Pod) -> impl Iterator<Item = &Volume> {
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten())
}

fn empty_dir(pod: &Pod, volume: &Volume) -> Option<VolumeId> {
    volume.empty_dir.as_ref()?;
    Some(VolumeId::EmptyDir { pod_uid: pod.uid()?, name: volume.name.clone() })
}

async fn config_map_files(
    client: &Client,
    namespace: &str,
    source: &ConfigMapVolumeSource,
) -> Result<BTreeMap<PathBuf, String>> {
    let optional = source.optional.unwrap_or_default();
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let data = match config_maps.get_opt(&source.name).await? {
        Some(config_map) => config_map.data.unwrap_or_default(),
        None if optional => BTreeMap::new(),
        None => bail!("configmap {:?} not found", source.name),
    };
    let Some(items) = source.items.as_ref().filter(|items| !items.is_empty()) else {
        return Ok(data.into_iter().map(|(key, text)| (key.into(), text)).collect());
    };
    let mut files = BTreeMap::new();
    for item in items {
        match data.get(&item.key) {
            Some(text) => drop(files.insert(PathBuf::from(&item.path), text.clone())),
            None if optional => {}
            None => bail!("configmap references non-existent config key: {}", item.key),
        }
    }
    Ok(files)
}

async fn bound_volume(client: &Client, namespace: &str, name: &str) -> Result<VolumeId> {
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace);
    let claim = claims.get_opt(name).await?.with_context(|| format!("claim {name:?} not found"))?;
    let volume = claim.spec.and_then(|spec| spec.volume_name);
    Ok(VolumeId::Persistent(volume.with_context(|| format!("claim {name:?} is not bound"))?))
}
