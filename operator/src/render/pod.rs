//! Pod templates.

use std::collections::BTreeMap;

use nebula_crds::{Component, Embedded, NebulaClusterSpec, PodSettings, Resources};
use serde_json::{Value, json};

use super::{
    ClaimTemplate, digest, flags, helpers, items, network, non_empty, placement, text,
    volumes::{HOME, Mounts},
    without_nulls,
};
use crate::{
    desired::Desired,
    facts::Workload,
    names::{ZONE_GATE, annotation, flag_file},
};

/// The ids that the official operator gives the files on a volume.
pub(super) const USER: u32 = 999;
const GROUP: u32 = 998;

/// The parts of a template that come from the StatefulSet that it goes into.
pub struct Live<'a> {
    claims: &'a [ClaimTemplate],
    selector: Option<&'a BTreeMap<String, String>>,
    restart_timestamp: Option<&'a str>,
    ran_as_root: bool,
}

impl<'a> Live<'a> {
    pub fn of(desired: &'a Desired, component: Component, workload: Option<&'a Workload>) -> Self {
        Self {
            claims: workload.map_or(&desired.components[component].claims, |live| &live.claims),
            selector: workload.map(|live| &live.selector),
            ran_as_root: workload.is_some_and(|live| live.ran_as_root),
            restart_timestamp: workload.and_then(|live| live.restart_timestamp.as_deref()),
        }
    }
}

pub fn template_hash(desired: &Desired, component: Component) -> String {
    digest(template(desired, component, &Live::of(desired, component, None)).to_string())
}

pub fn template(desired: &Desired, component: Component, live: &Live<'_>) -> Value {
    let (wanted, settings) = (&desired.components[component], desired.spec.pods(component));
    let peers = desired.names.labels(component.name());
    let mut mounts = Mounts::of_daemon(desired, component, live.claims);
    let mut containers = vec![daemon(desired, component, &mounts)];
    containers.extend(helpers::sidecars(desired, component, live.claims, &mut mounts));
    let init = helpers::init_containers(desired);
    for container in &mut containers {
        secure(container, settings, live.ran_as_root);
    }

    let mut spec = pod_spec(&desired.spec, settings, init, containers, mounts.volumes);
    spec["automountServiceAccountToken"] =
        json!(text(&settings.service_account_name).is_none().then_some(false));
    spec["enableServiceLinks"] = json!(false);
    wanted.placement.write_into(&mut spec, &peers);
    if component == Component::Metad {
        placement::prefer_apart(&mut spec, &peers);
    }
    if desired.is_zoned(component) {
        spec["schedulingGates"] = json!([{ "name": ZONE_GATE }]);
    }

    // An adopted StatefulSet's selector may hold labels that the spec no longer has.
    let mut labels = wanted.labels.clone();
    labels.extend(peers.into_iter().chain(live.selector.cloned().unwrap_or_default()));
    let mut annotations = json!(settings.annotations.clone().unwrap_or_default());
    annotations[annotation::APPLIED] = json!(wanted.template_hash);
    annotations[annotation::RESTART_HASH] = json!(wanted.restart_hash);
    annotations[annotation::PLACEMENT_HASH] = json!(wanted.placement_hash);
    annotations[annotation::CLUSTER_RESTART] = json!(desired.restart_timestamp);
    annotations[annotation::RESTART_TIMESTAMP] = json!(live.restart_timestamp);
    annotations[annotation::LABELS] =
        json!((!wanted.labels.is_empty()).then(|| json!(wanted.labels).to_string()));
    // In a template these would make every pod restart for ever, or pass for the official operator's.
    for key in [
        annotation::RESTART,
        annotation::REBUILD,
        annotation::ZONE,
        annotation::OFFICIAL_CONFIG_HASH,
    ] {
        annotations[key] = Value::Null;
    }
    without_nulls(
        json!({ "metadata": { "labels": labels, "annotations": annotations }, "spec": spec }),
    )
}

fn daemon(desired: &Desired, component: Component, mounts: &Mounts) -> Value {
    let spec = &desired.spec;
    let mut arguments = vec![
        format!("--flagfile={HOME}/etc/{}", flag_file(component)),
        format!("--meta_server_addrs={}", desired.names.meta_addresses(spec)),
        format!("--local_ip=$(POD_NAME).{}", desired.names.subdomain(component)),
        "--daemonize=false".to_owned(),
    ];
    arguments.extend(flags::data_path(spec, component).map(|path| format!("--data_path={path}")));
    let mut environment = vec![from_field("POD_NAME", "metadata.name")];
    if component == Component::Graphd && desired.is_zoned(component) {
        // The community edition lacks this flag, and would exit over it.
        arguments.extend(["--undefok=assigned_zone".into(), "--assigned_zone=$(NODE_ZONE)".into()]);
        environment.push(from_field(
            "NODE_ZONE",
            &format!("metadata.annotations['{}']", annotation::ZONE),
        ));
    }
    let mut probe = match component {
        // graphd answers /status before it takes queries.
        Component::Graphd => json!({ "tcpSocket": { "port": spec.thrift_port(component) } }),
        _ => json!({ "httpGet": { "path": "/status", "port": spec.http_port(component) } }),
    };
    probe["periodSeconds"] = json!(5);
    probe["timeoutSeconds"] = json!(5);
    let ports = network::ports(spec, component)
        .map(|(name, port)| json!({ "name": name, "containerPort": port }));
    let generated = json!({
        "name": component.name(),
        "command": [format!("{HOME}/bin/nebula-{component}")],
        "args": arguments,
        "workingDir": HOME,
        "ports": ports.collect::<Vec<_>>(),
        "readinessProbe": probe,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    main_container(spec, spec.pods(component), generated, environment, mounts.mounts.clone())
}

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
    container["securityContext"] = json!(set(&settings.security_context));
    for (field, probe) in
        [("readinessProbe", &settings.readiness_probe), ("livenessProbe", &settings.liveness_probe)]
    {
        if let Some(probe) = set(probe) {
            container[field] = probe.clone();
        }
    }
    container
}

/// A pod's spec, less its placement, from generated parts and the user's settings.
pub(super) fn pod_spec(
    spec: &NebulaClusterSpec,
    settings: &PodSettings,
    init: Vec<Value>,
    mut containers: Vec<Value>,
    mut volumes: Vec<Value>,
) -> Value {
    for sidecar in items(&settings.sidecar_containers) {
        match containers.iter_mut().find(|container| container["name"] == sidecar["name"]) {
            Some(generated) => *generated = sidecar,
            None => containers.push(sidecar),
        }
    }
    for volume in items(&settings.volumes) {
        if volumes.iter().all(|generated| generated["name"] != volume["name"]) {
            volumes.push(volume);
        }
    }
    json!({
        "initContainers": non_empty(items(&settings.init_containers).chain(init).collect()),
        "containers": containers,
        "volumes": non_empty(volumes),
        "securityContext": set(&settings.pod_security_context).cloned().unwrap_or_else(pod_security),
        "imagePullSecrets": non_empty(items(&spec.image_pull_secrets).collect()),
        "priorityClassName": text(&settings.priority_class_name),
        "serviceAccountName": text(&settings.service_account_name),
        "terminationGracePeriodSeconds": settings.termination_grace_period_seconds,
        "dnsConfig": set(&settings.dns_config),
        "dnsPolicy": text(&settings.dns_policy),
    })
}

pub(super) fn pod_security() -> Value {
    json!({ "fsGroup": GROUP, "fsGroupChangePolicy": "OnRootMismatch", "seccompProfile": { "type": "RuntimeDefault" } })
}

pub(super) fn unprivileged() -> Value {
    json!({ "runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } })
}

/// Gives one of our containers its user. That is not set on the pod, so that the user's own
/// containers keep their images' users. Adopted daemons that were root stay so: root owns their
/// files, and `fsGroup` does not reach every kind of volume.
pub(super) fn secure(container: &mut Value, settings: &PodSettings, ran_as_root: bool) {
    let pod = set(&settings.pod_security_context).unwrap_or(&Value::Null);
    let asked = set(&settings.security_context).into_iter().chain([pod]);
    if ran_as_root && asked.into_iter().all(|context| context["runAsNonRoot"] != true) {
        return;
    }
    let context = &mut container["securityContext"];
    if context.is_null() {
        *context = unprivileged();
        context["runAsNonRoot"] = json!(pod["runAsUser"] != 0);
    }
    for (field, id) in [("runAsUser", USER), ("runAsGroup", GROUP)] {
        if pod[field].is_null() && context[field].is_null() {
            context[field] = json!(id);
        }
    }
}

pub(super) fn pull_policy(spec: &NebulaClusterSpec) -> &str {
    text(&spec.image_pull_policy).unwrap_or("Always")
}

pub(super) fn resources(resources: Option<&Resources>) -> Value {
    let mut resources = resources.cloned().unwrap_or_default();
    resources.requests.remove("storage");
    resources.limits.remove("storage");
    json!(resources)
}

pub(super) fn from_field(name: &str, path: &str) -> Value {
    json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": path } } })
}

fn set<T: serde::de::DeserializeOwned>(value: &Option<Embedded<T>>) -> Option<&Value> {
    value.as_ref()?.if_set()
}
