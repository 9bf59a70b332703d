//! Reduces Kubernetes objects to the facts that the planner reads, and stores those with their
//! cluster.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{apps::v1::StatefulSet, core::v1 as core, policy::v1::PodDisruptionBudget},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::api::{DynamicObject, PartialObjectMeta};
use nebula_crds::{Component, NebulaCluster, NebulaClusterStatus};
use serde::Deserialize;

use super::{
    api::{Api, ApiError, collection},
    lean::Lean,
};
use crate::{
    facts::{Claim, FlagFiles, Lifecycle, Object, Objects, Pod, Workload, ZoneMap},
    kind::Kind,
    names::{FINALIZER, Names, annotation, label, ordinal_after},
};

/// An object of any kind, of which only the metadata is read.
pub type Metadata = PartialObjectMeta<DynamicObject>;

/// The place of one object among a cluster's facts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    Workload(Component),
    Pod(Component, u32),
    Claim(Component, u32, String),
    FlagFiles(Component),
    ZoneMap(Component),
    Other(Kind, String),
}

impl Slot {
    /// The cluster and the slot of an object, by its labels and name.
    pub fn of(kind: Kind, meta: &ObjectMeta) -> Option<(String, Self)> {
        let (name, labels) = (meta.name.as_deref()?, meta.labels.as_ref()?);
        let cluster = labels.get(label::CLUSTER)?;
        let component = Component::named(labels.get(label::COMPONENT)?);
        let workload =
            component.map(|component| format!("{cluster}-{component}")).unwrap_or_default();
        let slot = match (kind, component) {
            (Kind::StatefulSet, Some(component)) if name == workload => Self::Workload(component),
            (Kind::Pod, Some(component)) => Self::Pod(component, ordinal_after(&workload, name)?),
            (Kind::PersistentVolumeClaim, Some(component)) => {
                let (template, ordinal) = name.rsplit_once(&format!("-{workload}"))?;
                let is_ours = template.strip_prefix(component.name())?.starts_with('-');
                Self::Claim(
                    component,
                    ordinal_after("", ordinal).filter(|_| is_ours)?,
                    template.into(),
                )
            }
            (Kind::ConfigMap, Some(component)) if name == workload => Self::FlagFiles(component),
            (Kind::ConfigMap, Some(component)) if name.strip_suffix("-zone") == Some(&workload) => {
                Self::ZoneMap(component)
            }
            (Kind::StatefulSet | Kind::PersistentVolumeClaim | Kind::ConfigMap, _) => return None,
            _ => Self::Other(kind, name.into()),
        };
        Some((cluster.clone(), slot))
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Workload(_) => Kind::StatefulSet,
            Self::Pod(..) => Kind::Pod,
            Self::Claim(..) => Kind::PersistentVolumeClaim,
            Self::FlagFiles(_) | Self::ZoneMap(_) => Kind::ConfigMap,
            Self::Other(kind, _) => *kind,
        }
    }

    pub fn clear(&self, objects: &mut Objects) {
        let components = &mut objects.components;
        match self {
            Self::Workload(component) => components[*component].workload = None,
            Self::Pod(component, ordinal) => drop(components[*component].pods.remove(ordinal)),
            Self::Claim(component, ordinal, template) => {
                let claims = &mut components[*component].claims;
                let rest = claims.entry(*ordinal).or_default();
                rest.remove(template);
                if rest.is_empty() {
                    claims.remove(ordinal);
                }
            }
            Self::FlagFiles(component) => components[*component].flag_files = None,
            Self::ZoneMap(component) => components[*component].zone_map = None,
            Self::Other(kind, name) => drop(objects.others.remove(&(*kind, name.clone()))),
        }
    }
}

pub trait Fold {
    fn metadata(&self) -> &ObjectMeta;

    /// Stores its facts in its slot, and returns whether a plan could tell the difference.
    fn fold(&self, slot: &Slot, objects: &mut Objects) -> bool {
        fold_other(self.metadata(), slot, objects)
    }
}

fn fold_other(meta: &ObjectMeta, slot: &Slot, objects: &mut Objects) -> bool {
    let Slot::Other(kind, name) = slot else { return false };
    put(&mut objects.others, (*kind, name.clone()), Object::of(meta))
}

fn set<T: PartialEq>(place: &mut Option<T>, fact: T) -> bool {
    place.replace(fact).as_ref() != place.as_ref()
}

fn put<K: Ord, T: PartialEq>(map: &mut BTreeMap<K, T>, key: K, fact: T) -> bool {
    let changed = map.get(&key) != Some(&fact);
    map.insert(key, fact);
    changed
}

impl Fold for Metadata {
    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }
}

impl<K: Fold> Fold for Lean<K> {
    fn metadata(&self) -> &ObjectMeta {
        self.0.metadata()
    }

    fn fold(&self, slot: &Slot, objects: &mut Objects) -> bool {
        self.0.fold(slot, objects)
    }
}

impl Fold for PodDisruptionBudget {
    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }
}

impl Fold for StatefulSet {
    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn fold(&self, slot: &Slot, objects: &mut Objects) -> bool {
        let Slot::Workload(component) = *slot else { return false };
        set(&mut objects.components[component].workload, Workload::of(self, component))
    }
}

impl Fold for core::Pod {
    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn fold(&self, slot: &Slot, objects: &mut Objects) -> bool {
        let Slot::Pod(component, ordinal) = *slot else {
            return fold_other(&self.metadata, slot, objects);
        };
        let (pods, pod) = (&mut objects.components[component].pods, Pod::of(self, component));
        if let Some(known) = pods.get_mut(&ordinal) {
            known.identity.follow(&pod.identity);
        }
        put(pods, ordinal, Box::new(pod))
    }
}

impl Fold for core::PersistentVolumeClaim {
    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn fold(&self, slot: &Slot, objects: &mut Objects) -> bool {
        let Slot::Claim(component, ordinal, template) = slot else { return false };
        let claims = objects.components[*component].claims.entry(*ordinal).or_default();
        let claim = Claim::of(self);
        if let Some(known) = claims.get_mut(template) {
            known.identity.follow(&claim.identity);
        }
        let has_changed = claims.get(template).is_none_or(|known| **known != claim);
        claims.insert(template.clone(), Box::new(claim));
        has_changed
    }
}

impl Fold for core::ConfigMap {
    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn fold(&self, slot: &Slot, objects: &mut Objects) -> bool {
        match *slot {
            Slot::FlagFiles(component) => {
                set(&mut objects.components[component].flag_files, FlagFiles::of(self))
            }
            Slot::ZoneMap(component) => {
                set(&mut objects.components[component].zone_map, ZoneMap::of(self))
            }
            _ => false,
        }
    }
}

/// Replaces the workloads, pods and claims in `objects` with the API server's.
///
/// The order matters. Once a StatefulSet is known to have seen a lower count, it creates no more
/// pods or claims, so the two later lists are complete.
pub async fn read_live(api: &Api, names: &Names, objects: &mut Objects) -> Result<(), ApiError> {
    for component in Component::ALL {
        let facts = &mut objects.components[component];
        (facts.workload, facts.pods, facts.claims) = Default::default();
    }
    read_kind::<Lean<StatefulSet>>(api, names, Kind::StatefulSet, objects).await?;
    read_kind::<Lean<core::Pod>>(api, names, Kind::Pod, objects).await?;
    read_kind::<Lean<core::PersistentVolumeClaim>>(api, names, Kind::PersistentVolumeClaim, objects)
        .await
}

/// Folds a cluster's objects of one kind, fresh from the API server, into `objects`.
pub async fn read_kind<K: Fold + serde::de::DeserializeOwned>(
    api: &Api,
    names: &Names,
    kind: Kind,
    objects: &mut Objects,
) -> Result<(), ApiError> {
    for object in api
        .list::<K>(&collection(kind, &names.namespace), &[("labelSelector", &names.selector())])
        .await?
    {
        if let Some((_, slot)) = Slot::of(kind, object.metadata()) {
            object.fold(&slot, objects);
        }
    }
    Ok(())
}

/// A NebulaCluster whose spec is still text, so that one bad object cannot fail a list.
#[derive(Clone, Debug)]
pub struct ClusterObject {
    pub metadata: ObjectMeta,
    spec: Box<str>,
    pub status: NebulaClusterStatus,
}

impl ClusterObject {
    pub fn of(object: DynamicObject) -> Self {
        let mut metadata = object.metadata;
        metadata.managed_fields = None;
        let read = [
            annotation::ADOPT,
            annotation::ALLOW_BACKUPS_FROM,
            annotation::ALLOW_VERSION,
            annotation::RESTART_TIMESTAMP,
            annotation::RESTORE,
            annotation::RESTORING,
            annotation::STOP_JOBS,
        ];
        metadata.annotations.get_or_insert_default().retain(|key, _| read.contains(&key.as_str()));
        let status = NebulaClusterStatus::deserialize(&object.data["status"]).unwrap_or_default();
        Self { metadata, spec: object.data["spec"].to_string().into(), status }
    }

    /// The error names the field.
    pub fn parse(&self) -> Result<NebulaCluster, String> {
        let spec =
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&self.spec));
        let spec = spec.map_err(|error| {
            let problem = error.inner().to_string();
            format!(
                "spec.{}: {}",
                error.path(),
                problem.split(" at line ").next().unwrap_or_default()
            )
        })?;
        Ok(NebulaCluster { metadata: self.metadata.clone(), spec, status: None })
    }

    /// The spec as it is stored.
    pub fn spec_json(&self) -> serde_json::Value {
        serde_json::from_str(&self.spec).unwrap_or_default()
    }

    /// Whether a NebulaBackup in that namespace may back it up.
    pub fn allows_backups_from(&self, namespace: &str) -> bool {
        let annotations = self.metadata.annotations.as_ref();
        let listed = annotations.and_then(|all| all.get(annotation::ALLOW_BACKUPS_FROM));
        self.metadata.namespace.as_deref() == Some(namespace)
            || listed.is_some_and(|list| list.split(',').any(|name| name.trim() == namespace))
    }

    pub fn finalizers(&self) -> &[String] {
        self.metadata.finalizers.as_deref().unwrap_or_default()
    }

    pub fn lifecycle(&self) -> Lifecycle {
        Lifecycle {
            generation: self.metadata.generation.unwrap_or(0),
            has_finalizer: self.finalizers().iter().any(|name| name == FINALIZER),
            deleting: self.metadata.deletion_timestamp.is_some(),
            orphaning: self.finalizers().iter().any(|name| name == "orphan"),
        }
    }
}
