//! Merges the user's settings into generated containers and pod specs.

use nebula_crds::{NebulaClusterSpec, PodSettings, Resources};
use serde_json::{Value, json};

use super::{items, non_empty, set};
use crate::desired::text;

/// Completes a `generated` container with the user's settings.
pub(super) fn main_container(
    spec: &NebulaClusterSpec,
    settings: &PodSettings,
    generated: Value,
    environment: Vec<Value>,
    mut mounts: Vec<Value>,
) -> Value {
    let own: Vec<_> = items(&settings.volume_mounts).collect();
    mounts.retain(|mount| own.iter().all(|own| own["mountPath"] != mount["mountPath"]));
    mounts.extend(own);

    let mut container = generated;
    container["image"] = json!(format!("{}:{}", settings.image, settings.version()));
    container["imagePullPolicy"] = json!(pull_policy(spec));
    container["resources"] = resources(settings.resources.as_ref());
    container["env"] = json!(non_empty(items(&settings.env).chain(environment).collect()));
    container["volumeMounts"] = json!(non_empty(mounts));
    for (field, probe) in [
        ("readinessProbe", &settings.readiness_probe),
        ("livenessProbe", &settings.liveness_probe),
        ("startupProbe", &settings.startup_probe),
    ] {
        if let Some(probe) = set(probe) {
            container[field] = probe.clone();
        }
    }
    for (hook, handler) in set(&settings.lifecycle).and_then(Value::as_object).into_iter().flatten()
    {
        container["lifecycle"][hook] = handler.clone();
    }
    container
}

/// A pod's spec, less its placement and security context, from generated parts and the user's settings.
pub(super) fn pod_spec(
    spec: &NebulaClusterSpec,
    settings: &PodSettings,
    mut init: Vec<Value>,
    mut containers: Vec<Value>,
    mut volumes: Vec<Value>,
) -> Value {
    for sidecar in items(&settings.sidecar_containers) {
        match containers.iter_mut().find(|container| container["name"] == sidecar["name"]) {
            Some(generated) => *generated = sidecar,
            None => containers.push(sidecar),
        }
    }
    let own_init: Vec<_> = items(&settings.init_containers).collect();
    init.retain(|generated| own_init.iter().all(|own| own["name"] != generated["name"]));
    for volume in items(&settings.volumes) {
        if volumes.iter().all(|generated| generated["name"] != volume["name"]) {
            volumes.push(volume);
        }
    }
    json!({
        "initContainers": non_empty([own_init, init].concat()),
        "containers": containers,
        "volumes": non_empty(volumes),
        "imagePullSecrets": non_empty(items(&spec.image_pull_secrets).collect()),
        "priorityClassName": text(&settings.priority_class_name),
        "serviceAccountName": text(&settings.service_account_name),
        "terminationGracePeriodSeconds": settings.termination_grace_period_seconds,
        "dnsConfig": set(&settings.dns_config),
        "dnsPolicy": text(&settings.dns_policy),
    })
}

pub(super) fn pull_policy(spec: &NebulaClusterSpec) -> &str {
    text(&spec.image_pull_policy).unwrap_or("Always")
}

pub(crate) fn resources(resources: Option<&Resources>) -> Value {
    let mut resources = resources.cloned().unwrap_or_default();
    resources.requests.remove("storage");
    resources.limits.remove("storage");
    json!(resources)
}

pub(super) fn from_field(name: &str, path: &str) -> Value {
    json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": path } } })
}
