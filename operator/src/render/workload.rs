//! A component's StatefulSet and ConfigMaps.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::Component;
use serde_json::{Value, json};

use super::{Live, Rendered, non_empty, template, volumes::claim_template};
use crate::{
    desired::{Desired, RunAs, flags},
    kind::Kind,
    names::annotation,
};

fn object(desired: &Desired, kind: Kind, component: Component, body: Value) -> Value {
    Rendered::new(desired, kind, desired.names.workload(component), component.name(), body).json
}

pub fn stateful_set(
    desired: &Desired,
    component: Component,
    replicas: u32,
    run_as: RunAs,
) -> Value {
    let claims = desired.components[component]
        .claims
        .iter()
        .map(|claim| claim_template(desired, component, claim));
    let body = json!({ "spec": {
        "replicas": replicas,
        "serviceName": desired.names.headless_service(component),
        // No metad is ready without its peers, and only the operator picks a pod to restart.
        "podManagementPolicy": "Parallel",
        "updateStrategy": { "type": "OnDelete" },
        "selector": { "matchLabels": desired.names.labels(component.name()) },
        "template": template(desired, component, &Live::new(desired, component, run_as)),
        "volumeClaimTemplates": non_empty(claims.collect()),
    }});
    object(desired, Kind::StatefulSet, component, body)
}

/// The ConfigMap with the current flag file under each of `keys`.
pub fn config_map(
    desired: &Desired,
    component: Component,
    keys: &[String],
    runtime_flags: &BTreeSet<String>,
    run_as: RunAs,
) -> Value {
    let file = flags::file(&desired.spec, component);
    let data: BTreeMap<_, _> = keys.iter().map(|key| (key, &file)).collect();
    let mut map = object(desired, Kind::ConfigMap, component, json!({ "data": data }));
    map["metadata"]["annotations"][annotation::RUN_AS] = json!(run_as.to_string());
    if let Some(layout) = &desired.components[component].layout {
        map["metadata"]["annotations"][annotation::LAYOUT] = json!(json!(layout).to_string());
    }
    if !runtime_flags.is_empty() {
        let list = runtime_flags.iter().map(String::as_str).collect::<Vec<_>>().join(",");
        map["metadata"]["annotations"][annotation::RUNTIME_FLAGS] = json!(list);
    }
    map
}

pub fn zone_map(
    desired: &Desired,
    component: Component,
    entries: &BTreeMap<String, String>,
) -> Value {
    let body = json!({ "data": entries });
    Rendered::new(
        desired,
        Kind::ConfigMap,
        desired.names.zone_map(component),
        component.name(),
        body,
    )
    .json
}
