//! The exporter.

use serde_json::json;

use super::{
    Rendered,
    container::{main_container, pod_spec},
    placement,
    security::Security,
    verbatim,
};
use crate::{
    desired::{Desired, Placement, RunAs, text},
    kind::Kind,
};

pub(super) fn objects(desired: &Desired) -> Vec<Rendered> {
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
