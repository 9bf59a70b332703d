//! Renders Kubernetes objects from a spec. Pure, and as JSON, so that users' fields pass whole.

mod budget;
mod console;
mod container;
mod exporter;
mod helpers;
pub mod logs;
mod network;
mod placement;
mod pod;
mod security;
mod volumes;
mod workload;

use std::{collections::BTreeMap, sync::Arc};

pub use budget::DisruptionBudget;
pub use console::console_pod;
pub(crate) use container::resources;
use nebula_crds::{Component, Embedded, Invalid, Ledger, NebulaCluster};
pub use network::{client_service_name, dormant_settings};
pub use placement::zone_affinity;
pub(crate) use pod::metads_argument;
pub use pod::{Live, demand, template};
pub(crate) use security::{GROUP, USER};
use serde_json::{Value, json};
pub use volumes::claim;
pub(crate) use volumes::client_certificates;
pub use workload::{config_map, stateful_set, zone_map};

use crate::{
    desired::{Desired, Settings, digest},
    facts::Objects,
    kind::{Kind, ObjectKey},
    names::annotation,
};

/// Validates a spec, and works out all that follows from it, with the digests of its objects.
pub fn prepare(
    cluster: &NebulaCluster,
    settings: &Settings,
    certificates: Option<&str>,
) -> Result<Desired, Vec<Invalid>> {
    let mut desired = Desired::unrendered(cluster, settings, certificates)?;
    hash_templates(&mut desired);
    let objects = fixed_objects(&desired, false).into_iter();
    desired.objects = objects.map(|(key, object)| (key, applied_hash(&object))).collect();
    Ok(desired)
}

/// What a pass works toward. That is the spec, but for the metads while their number changes.
pub fn in_force(desired: &Arc<Desired>, ledger: &Ledger, objects: &Objects) -> Arc<Desired> {
    let goal = desired.spec.replicas(Component::Metad);
    let group = objects.metad_group(ledger, goal);
    if group == desired.metads {
        return desired.clone();
    }
    let mut step = desired.at_step(group, &objects.listed_metads(group, goal));
    hash_templates(&mut step);
    Arc::new(step)
}

fn hash_templates(desired: &mut Desired) {
    for component in Component::ALL {
        desired.components[component].template_hash = pod::template_hash(desired, component);
    }
}

/// The objects that follow from the spec alone: Services and add-ons.
///
/// With `dormant`, the client Service leaves out the settings that the official operator ignored.
pub fn fixed_objects(desired: &Desired, dormant: bool) -> BTreeMap<ObjectKey, Value> {
    let headless = Component::ALL.map(|component| network::headless_service(desired, component));
    let objects = headless
        .into_iter()
        .chain([network::client_service(desired, dormant)])
        .chain(network::policies(desired))
        .chain(exporter::objects(desired))
        .chain(console::add_on(desired));
    objects.map(Rendered::with_digest).collect()
}

/// The digest that a rendered object carries.
pub fn applied_hash(object: &Value) -> String {
    object["metadata"]["annotations"][annotation::APPLIED].as_str().unwrap_or_default().to_owned()
}

/// The owner references of each of a cluster's objects. A manifest that was never applied has none.
pub fn owners(desired: &Desired) -> Value {
    if desired.uid.is_empty() {
        return Value::Null;
    }
    json!([{
        "apiVersion": "apps.nebula-graph.io/v1alpha1",
        "kind": "NebulaCluster",
        "name": desired.names.cluster,
        "uid": desired.uid,
        "controller": true,
        "blockOwnerDeletion": true,
    }])
}

struct Rendered {
    key: ObjectKey,
    json: Value,
}

impl Rendered {
    /// An object of the cluster, whose fields besides its type and metadata are `body`.
    fn new(desired: &Desired, kind: Kind, name: String, component: &str, body: Value) -> Self {
        let mut json = body;
        json["apiVersion"] = json!(kind.api().0);
        json["kind"] = json!(kind.to_string());
        json["metadata"] = json!({
            "name": name,
            "namespace": desired.names.namespace,
            "labels": desired.names.labels(component),
            "ownerReferences": owners(desired),
        });
        Self { key: (kind, name), json: without_nulls(json) }
    }

    fn annotated(mut self, annotations: Option<&BTreeMap<String, String>>) -> Self {
        if let Some(annotations) = annotations.filter(|annotations| !annotations.is_empty()) {
            let keys: Vec<_> = annotations.keys().map(String::as_str).collect();
            self.json["metadata"]["annotations"] = json!(annotations);
            self.json["metadata"]["annotations"][annotation::ANNOTATION_KEYS] =
                json!(keys.join(","));
        }
        self
    }

    fn with_digest(mut self) -> (ObjectKey, Value) {
        self.json["metadata"]["annotations"][annotation::APPLIED] =
            json!(digest(self.json.to_string()));
        (self.key, self.json)
    }
}

/// Lets `json!` take an `Option` for a field that is left out when unset.
pub fn without_nulls(mut value: Value) -> Value {
    fn strip(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(strip);
            }
            Value::Array(items) => items.iter_mut().for_each(strip),
            _ => {}
        }
    }
    strip(&mut value);
    value
}

/// Charts and Go clients write `{}` for "not set".
pub(crate) fn set<T: serde::de::DeserializeOwned>(value: &Option<Embedded<T>>) -> Option<&Value> {
    value.as_ref()?.if_set()
}

/// Kubernetes rewrites `$(NAME)` and `$$` in arguments and variables. This undoes that in advance.
pub(crate) fn verbatim(text: &str) -> String {
    text.replace('$', "$$")
}

pub(crate) fn items<T: serde::Serialize>(list: &Option<Vec<T>>) -> impl Iterator<Item = Value> {
    list.iter().flatten().map(|item| json!(item))
}

pub(crate) fn non_empty(list: Vec<Value>) -> Option<Vec<Value>> {
    Some(list).filter(|list| !list.is_empty())
}
