//! A pod that runs nebula-console: the add-on, and the plugin's.

use nebula_crds::{Component, Console, ROOT};
use serde_json::{Value, json};

use super::{
    Rendered, client_service_name,
    container::{pull_policy, resources},
    items, non_empty,
    security::Security,
    set, verbatim,
    volumes::Mounts,
};
use crate::{
    desired::{Desired, RunAs, scheduler, text},
    kind::Kind,
};

/// Every process's arguments can be read on its node, so the password goes to the console's prompt
/// instead, less its line breaks as in metad. The line editor of `-enable_go_prompt` then reads the
/// terminal itself. It crashes on one with no size, which a pod's has until someone attaches.
const SIGN_IN: &str = r#"{ stty size | grep -q '^[1-9]' || stty rows 24 cols 80; } 2>/dev/null
printf '%s\n' "${NEBULA_PASSWORD%%"$(printf '\r')"*}" | nebula-console "$@""#;

/// The pod of `spec.console`.
pub(super) fn add_on(desired: &Desired) -> Option<Rendered> {
    Some(pod(desired, desired.spec.console.as_ref()?, None))
}

/// A console's pod with those settings, which runs `statement` or else waits on a terminal.
pub fn console_pod(desired: &Desired, console: &Console, statement: Option<&str>) -> Value {
    pod(desired, console, statement).json
}

fn pod(desired: &Desired, console: &Console, statement: Option<&str>) -> Rendered {
    let (spec, user) = (&desired.spec, text(&console.username).unwrap_or(ROOT));
    let mut arguments = vec![
        format!("-addr={}", client_service_name(&desired.names)),
        format!("-port={}", spec.thrift_port(Component::Graphd)),
        format!("-u={}", verbatim(user)),
    ];
    let declared = spec.password_secrets(&desired.names.cluster).remove(user);
    // Consoles before 3.8.0 have no prompt, so clusters without `auth` keep the argument.
    let command = match declared {
        Some(_) => {
            arguments.extend(statement.is_none().then(|| "-enable_go_prompt".into()));
            json!(["sh", "-c", verbatim(SIGN_IN), "console"])
        }
        None => {
            arguments.push("-p=$(NEBULA_PASSWORD)".into());
            json!(["nebula-console"])
        }
    };
    arguments.extend(statement.map(|statement| verbatim(&format!("-e={statement}"))));
    let mut password = json!({ "name": "NEBULA_PASSWORD" });
    match console.password_secret_ref.as_ref().or(declared.as_ref()) {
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
            "command": command,
            "args": arguments,
            // It writes its history under HOME.
            "env": [password, { "name": "HOME", "value": "/tmp" }],
            "stdin": statement.is_none(),
            "stdinOnce": statement.is_none(),
            "tty": statement.is_none(),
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
    pod.annotated(Some(&annotations))
}
