//! What a container finds at its mount paths.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{
    ConfigMap, ConfigMapVolumeSource, Container, KeyToPath, PersistentVolumeClaim, Pod, Secret,
    SecretVolumeSource, Volume,
};
use kube::{Api, Client, ResourceExt};

use super::environment::{Variables, expand};
use crate::runtime::{Files, Mount, VolumeId};

/// A pod's volumes, by name.
pub(super) struct Volumes(HashMap<String, Source>);

enum Source {
    Files(Files),
    Disk(VolumeId),
}

impl Volumes {
    /// Fails while a ConfigMap, Secret or claim is missing. Other kinds of volume appear empty.
    pub(super) async fn fetch(client: &Client, pod: &Pod) -> Result<Self> {
        let namespace = pod.namespace().unwrap_or_default();
        let mut sources = HashMap::new();
        for volume in declared(pod) {
            let source = if let Some(config_map) = &volume.config_map {
                config_map_files(client, &namespace, config_map).await.map(Source::Files)
            } else if let Some(secret) = &volume.secret {
                secret_files(client, &namespace, secret).await.map(Source::Files)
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
    ) -> (Files, Vec<Mount>) {
        let (mut files, mut mounts) = (BTreeMap::new(), Vec::new());
        for mount in container.volume_mounts.iter().flatten() {
            let path = PathBuf::from("/").join(&mount.mount_path);
            let expanded = mount.sub_path_expr.as_ref().map(|text| expand(text, variables));
            let sub_path = PathBuf::from(expanded.or(mount.sub_path.clone()).unwrap_or_default());
            match self.0.get(&mount.name) {
                Some(Source::Files(all)) => files.extend(all.iter().filter_map(|(name, bytes)| {
                    let below = name.strip_prefix(&sub_path).ok()?;
                    Some((path.iter().chain(below).collect(), bytes.clone()))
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
) -> Result<Files> {
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let data = config_maps.get_opt(&source.name).await?.map(|config_map| {
        config_map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes())).collect()
    });
    project(&format!("configmap {:?}", source.name), data, source.items.as_deref(), source.optional)
}

async fn secret_files(
    client: &Client,
    namespace: &str,
    source: &SecretVolumeSource,
) -> Result<Files> {
    let name = source.secret_name.as_deref().unwrap_or_default();
    let secret = Api::<Secret>::namespaced(client.clone(), namespace).get_opt(name).await?;
    let data = secret
        .map(|secret| secret.data.into_iter().flatten().map(|(key, it)| (key, it.0)).collect());
    project(&format!("secret {name:?}"), data, source.items.as_deref(), source.optional)
}

/// The files that `items` pick from an object's `data`; all of it if there are no items.
fn project(
    object: &str,
    data: Option<BTreeMap<String, Vec<u8>>>,
    items: Option<&[KeyToPath]>,
    optional: Option<bool>,
) -> Result<Files> {
    let optional = optional.unwrap_or_default();
    ensure!(data.is_some() || optional, "{object} not found");
    let data = data.unwrap_or_default();
    let Some(items) = items.filter(|items| !items.is_empty()) else {
        return Ok(data.into_iter().map(|(key, bytes)| (key.into(), bytes)).collect());
    };
    let mut files = Files::new();
    for item in items {
        match data.get(&item.key) {
            Some(bytes) => drop(files.insert(PathBuf::from(&item.path), bytes.clone())),
            None if optional => {}
            None => bail!("{object} has no key {:?}", item.key),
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
