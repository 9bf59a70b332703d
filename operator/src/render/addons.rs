//! The exporter and the console.

use nebula_crds::Component;
use serde_json::{Value, json};

use super::{
    Rendered, client_service_name,
    container::{main_container, pod_spec, pull_policy, resources},
    items, non_empty, placement,
    security::Security,
    set, verbatim,
    volumes::Mounts,
};
use crate::{
    desired::{Desired, Placement, RunAs, scheduler, text},
    kind::Kind,
};

pub(super) fn exporter(desired: &Desired) -> Vec<Rendered> {
    let (spec, names) = (&desired.spec, &desired.names);
    let Some(exporter) = &spec.exporter else { return Vec::new() };
    let (name, port) = (format!("{}-exporter", names.cluster), exporter.http_port.unwrap_or(9100));
    let object =
        |kind, name: &str, body| Rendered::new(desired, kind, name.to_owned(), "exporter", body);

    let mut arguments = vec![
        format!("--listen-address=0.0.0.0:{port}"),
        format!("--namespace={}", names.namespace),
        format!("--cluster={}", names.cluster),
        format!("--max-request={}", exporter.max_requests.unwrap_or(40)),
    ];
    arguments.extend(
        text(&exporter.collect_regex).map(|pattern| verbatim(&format!("--collect={pattern}"))),
    );
    arguments.extend(
        text(&exporter.ignore_regex).map(|pattern| verbatim(&format!("--ignore={pattern}"))),
    );
    let generated = json!({
        "name": "ng-exporter",
        "args": arguments,
        "ports": [{ "name": "metrics", "containerPort": port }],
        "livenessProbe": { "httpGet": { "path": "/health", "port": port }, "initialDelaySeconds": 30, "timeoutSeconds": 5 },
    });
    let mut container = main_container(spec, &exporter.pods, generated, Vec::new(), Vec::new());
    let security = Security::of(desired, &exporter.pods, RunAs::for_new_pods(&desired.settings));
    container["securityContext"] = security.of_main_container();
    let selector = names.labels("exporter");
    let mut pod = pod_spec(spec, &exporter.pods, Vec::new(), vec![container], Vec::new());
    pod["securityContext"] = security.of_pod();
    placement::write(&Placement::of_pods(spec, &exporter.pods), &mut pod, &selector);

    // It finds the daemons through the API.
    let mut objects = Vec::new();
    if pod["serviceAccountName"].is_null() {
        pod["serviceAccountName"] = json!(name);
        let rules = json!([{ "apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"] }]);
        let binding = json!({
            "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name },
            "subjects": [{ "kind": "ServiceAccount", "name": name, "namespace": names.namespace }],
        });
        objects.push(object(Kind::ServiceAccount, &name, json!({})));
        objects.push(object(Kind::Role, &name, json!({ "rules": rules })));
        objects.push(object(Kind::RoleBinding, &name, binding));
    }
    let mut labels = exporter.pods.labels.clone().unwrap_or_default();
    labels.extend(selector.clone());
    let deployment = json!({ "spec": {
        "replicas": exporter.pods.replicas.unwrap_or(1),
        "selector": { "matchLabels": selector },
        "template": { "metadata": { "labels": labels, "annotations": exporter.pods.annotations }, "spec": pod },
    }});
    let service = json!({ "spec": {
        "selector": selector,
        "ports": [{ "name": "metrics", "port": port, "targetPort": port }],
    }});
    objects.push(object(Kind::Deployment, &name, deployment));
    objects.push(object(Kind::Service, &format!("{name}-svc"), service));
    objects
}

pub(super) fn console(desired: &Desired) -> Option<Rendered> {
    let (spec, console) = (&desired.spec, desired.spec.console.as_ref()?);
    let mut arguments = vec![
        format!("-addr={}", client_service_name(&desired.names)),
        format!("-port={}", spec.thrift_port(Component::Graphd)),
        format!("-u={}", verbatim(text(&console.username).unwrap_or("root"))),
        "-p=$(NEBULA_PASSWORD)".to_owned(),
    ];
    let mut password = json!({ "name": "NEBULA_PASSWORD" });
    match &console.password_secret_ref {
        Some(secret) => password["valueFrom"] = json!({ "secretKeyRef": secret }),
        None => password["value"] = json!(verbatim(text(&console.password).unwrap_or("nebula"))),
    }
    let mut mounts = Mounts::default();
    let encrypted = ["enable_ssl", "enable_graph_ssl"]
        .iter()
        .any(|flag| spec.config(Component::Graphd).is_on(flag));
    if let Some(certs) = spec.ssl_certs.as_ref().filter(|_| encrypted) {
        mounts = Mounts::of_client(certs, "/certs");
        let paths = [
            "-ssl_cert_path=/certs/client.crt",
            "-ssl_private_key_path=/certs/client.key",
            "-ssl_root_ca_path=/certs/ca.crt",
        ];
        arguments.extend(["-enable_ssl"].into_iter().chain(paths).map(str::to_owned));
        arguments.extend(
            (certs.insecure_skip_verify == Some(true)).then(|| "-ssl_insecure_skip_verify".into()),
        );
    }
    let security = Security {
        pod: set(&console.pod_security_context),
        container: set(&console.security_context),
        keeps_image_user: false,
        has_fixed_ids: RunAs::for_new_pods(&desired.settings) == RunAs::Fixed,
    };
    let image = text(&console.image).unwrap_or("vesoft/nebula-console");
    let selector = spec.node_selector.iter().chain(&console.node_selector).flatten();
    let selector: Value = selector.map(|(key, value)| (key.clone(), json!(value))).collect();
    let body = json!({ "spec": {
        "containers": [{
            "name": "console",
            "image": format!("{image}:{}", text(&console.version).unwrap_or("latest")),
            "imagePullPolicy": pull_policy(spec),
            "command": ["nebula-console"],
            "args": arguments,
            // It writes its history under HOME.
            "env": [password, { "name": "HOME", "value": "/tmp" }],
            "stdin": true,
            "stdinOnce": true,
            "tty": true,
            "volumeMounts": non_empty(mounts.mounts),
            "resources": resources(console.resources.as_ref()),
            "securityContext": security.of_main_container(),
        }],
        "volumes": non_empty(mounts.volumes),
        "securityContext": security.of_pod(),
        "automountServiceAccountToken": false,
        "imagePullSecrets": non_empty(items(&spec.image_pull_secrets).collect()),
        "nodeSelector": selector,
        "tolerations": spec.tolerations,
        "schedulerName": scheduler(spec),
    }});
    let name = format!("{}-console", desired.names.cluster);
    let mut pod = Rendered::new(desired, Kind::Pod, name, "console", body);
    let mut labels = console.labels.clone().unwrap_or_default();
    labels.extend(desired.names.labels("console"));
    pod.json["metadata"]["labels"] = json!(labels);
    // The Cluster Autoscaler does not know that the operator would make this pod again.
    let mut annotations = console.annotations.clone().unwrap_or_default();
    annotations
        .entry("cluster-autoscaler.kubernetes.io/safe-to-evict".into())
        .or_insert("true".into());
    Some(pod.annotated(Some(&annotations)))
}
