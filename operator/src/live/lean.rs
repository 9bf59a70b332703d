//! Decodes objects without their `managedFields`.
//!
//! Those are about half of a pod's JSON, and the slowest part to decode. Nothing here reads them.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{PersistentVolumeClaim, Pod},
        policy::v1::PodDisruptionBudget,
    },
    apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta, OwnerReference, Time},
};
use kube::{Resource, api::DynamicObject, runtime::watcher::Event};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// An object of which only the metadata, spec and status were decoded.
#[derive(Clone, Debug)]
pub struct Lean<K>(pub K);

#[derive(Deserialize)]
struct Parts<Spec, Status> {
    #[serde(with = "LeanMeta")]
    metadata: ObjectMeta,
    spec: Option<Spec>,
    status: Option<Status>,
}

/// The compiler checks that this names every field of `ObjectMeta`.
#[derive(Deserialize)]
#[serde(remote = "ObjectMeta", rename_all = "camelCase")]
struct LeanMeta {
    annotations: Option<BTreeMap<String, String>>,
    creation_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
    deletion_timestamp: Option<Time>,
    finalizers: Option<Vec<String>>,
    generate_name: Option<String>,
    generation: Option<i64>,
    labels: Option<BTreeMap<String, String>>,
    #[serde(skip)]
    managed_fields: Option<Vec<ManagedFieldsEntry>>,
    name: Option<String>,
    namespace: Option<String>,
    owner_references: Option<Vec<OwnerReference>>,
    resource_version: Option<String>,
    self_link: Option<String>,
    uid: Option<String>,
}

macro_rules! lean {
    ($($kind:ident),*) => {$(
        impl<'de> Deserialize<'de> for Lean<$kind> {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let Parts { metadata, spec, status } = Parts::deserialize(deserializer)?;
                Ok(Self($kind { metadata, spec, status }))
            }
        }
    )*};
}

lean!(Pod, PersistentVolumeClaim, StatefulSet, PodDisruptionBudget);

impl<'de> Deserialize<'de> for Lean<DynamicObject> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Parts::<Value, Value> { metadata, spec, status } = Parts::deserialize(deserializer)?;
        let data = Value::from_iter([("spec", spec), ("status", status)]);
        Ok(Self(DynamicObject { types: None, metadata, data }))
    }
}

impl<K> Lean<K> {
    /// The same event, about the object inside.
    pub fn unwrap_event(event: Event<Self>) -> Event<K> {
        match event {
            Event::Init => Event::Init,
            Event::InitApply(object) => Event::InitApply(object.0),
            Event::InitDone => Event::InitDone,
            Event::Apply(object) => Event::Apply(object.0),
            Event::Delete(object) => Event::Delete(object.0),
        }
    }
}

impl<K: Resource> Resource for Lean<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(resource: &K::DynamicType) -> Cow<'_, str> {
        K::kind(resource)
    }

    fn group(resource: &K::DynamicType) -> Cow<'_, str> {
        K::group(resource)
    }

    fn version(resource: &K::DynamicType) -> Cow<'_, str> {
        K::version(resource)
    }

    fn plural(resource: &K::DynamicType) -> Cow<'_, str> {
        K::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_managed_fields_are_lost() {
        let time = "2026-01-02T03:04:05Z";
        let json = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": "p", "namespace": "n", "uid": "u", "resourceVersion": "7", "generation": 2,
                "creationTimestamp": time, "deletionTimestamp": time, "finalizers": ["f"],
                "deletionGracePeriodSeconds": 30, "labels": { "a": "b" }, "annotations": { "c": "d" },
                "ownerReferences": [{ "apiVersion": "v1", "kind": "K", "name": "o", "uid": "v" }],
                "managedFields": [{ "manager": "m", "fieldsV1": { "f:spec": {} } }],
                "fieldOfALaterVersion": 1,
            },
            "spec": { "containers": [{ "name": "c" }] },
            "status": { "podIP": "10.0.0.1" },
        });
        let mut whole = Pod::deserialize(&json).unwrap();
        assert!(whole.metadata.managed_fields.take().is_some());
        assert_eq!(Lean::<Pod>::deserialize(&json).unwrap().0, whole);

        let Lean(dynamic) = Lean::<DynamicObject>::deserialize(&json).unwrap();
        assert_eq!(dynamic.metadata, whole.metadata);
        assert_eq!(dynamic.data, json!({ "spec": json["spec"], "status": json["status"] }));
    }
}
