//! The sidecars and init containers that can run beside a daemon.
//!
//! The scripts are constants. What the user set reaches them only as checked numbers.

use std::time::Duration;

use nebula_crds::{Component, GoDuration, NebulaClusterSpec};
use serde_json::{Value, json};

use super::{
    container::{from_field, pull_policy, resources},
    items,
    logs::Rotation,
    verbatim,
    volumes::Mounts,
};
use crate::{
    desired::{ClaimTemplate, Desired, text},
    names::HOME,
};

const AGENT_PORT: u16 = 8888;

/// `fsGroup` makes the log folder group-writable. logrotate, when it runs as root, skips such a
/// folder unless `su` names a user. As any other user it needs no `su`, and could not switch.
const ROTATE_LOGS: &str = r#"trap 'exit 0' TERM
if [ "$(id -u)" = 0 ]; then su='su root root'; fi
printf '%s {\n %s\n copytruncate\n missingok\n notifempty\n nocompress\n rotate %s\n size %s\n}\n' \
  "$LOGS/*.log $LOGS/*.impl $LOGS/*.INFO $LOGS/*.WARNING $LOGS/*.ERROR" "$su" \
  "$LOGROTATE_ROTATE" "$LOGROTATE_SIZE" > "$SCRATCH/logrotate.conf"
while true; do
  logrotate --state "$SCRATCH/logrotate.state" "$SCRATCH/logrotate.conf"
  sleep 60 & wait $!
done"#;

const EXPIRE_DUMPS: &str = r#"trap 'exit 0' TERM
while true; do
  find "$DUMPS" -type f -name 'core.*' -mmin "+$MINUTES_KEPT" -print -exec rm -f {} +
  sleep 60 & wait $!
done"#;

const SET_CORE_PATTERN: &str = r#"echo "$DUMPS/core.%e.%p.%h.%t" > /proc/sys/kernel/core_pattern"#;

pub(super) fn init_containers(desired: &Desired) -> Vec<Value> {
    let spec = &desired.spec;
    let aim_dumps = spec.coredump_preservation.iter().map(|_| {
        let mut container =
            script(spec, "coredump-preservation-init", SET_CORE_PATTERN, &[dumps_folder()]);
        container["securityContext"] =
            json!({ "privileged": true, "runAsUser": 0, "runAsNonRoot": false });
        container
    });
    aim_dumps.collect()
}

pub(super) fn sidecars(
    desired: &Desired,
    component: Component,
    claims: &[ClaimTemplate],
    mounts: &mut Mounts,
) -> Vec<Value> {
    let (spec, mut sidecars) = (&desired.spec, Vec::new());
    if spec.enable_br == Some(true) {
        sidecars.push(agent(desired, component, mounts));
    }
    let log_volume = format!("{component}-log");
    if let Some(rotation) =
        Rotation::of(spec, component).filter(|_| claims.iter().any(|c| c.name == log_volume))
    {
        let environment = [
            ("LOGS", format!("{HOME}/logs")),
            // A volume, so that the root file system may be read-only.
            ("SCRATCH", format!("{HOME}/pids")),
            ("LOGROTATE_ROTATE", rotation.kept.to_string()),
            ("LOGROTATE_SIZE", rotation.size.to_string()),
        ];
        let mut container = script(spec, "ng-logrotate", ROTATE_LOGS, &environment);
        container["volumeMounts"] =
            json!([mounts.named(&log_volume), mounts.named("pids")].concat());
        sidecars.push(container);
    }
    if let Some(dumps) = &spec.coredump_preservation {
        let kept = dumps
            .max_time_kept
            .as_ref()
            .and_then(GoDuration::get)
            .unwrap_or(Duration::from_hours(72));
        let environment = [dumps_folder(), ("MINUTES_KEPT", (kept.as_secs() / 60).to_string())];
        let mut container = script(spec, "coredump-management", EXPIRE_DUMPS, &environment);
        container["volumeMounts"] = json!(mounts.named(&format!("{component}-coredump")));
        sidecars.push(container);
    }
    sidecars
}

fn dumps_folder() -> (&'static str, String) {
    ("DUMPS", format!("{HOME}/coredump"))
}

fn script(
    spec: &NebulaClusterSpec,
    name: &str,
    script: &str,
    environment: &[(&str, String)],
) -> Value {
    let environment =
        environment.iter().map(|(name, value)| json!({ "name": name, "value": value }));
    json!({
        "name": name,
        "image": text(&spec.alpine_image).unwrap_or("vesoft/nebula-alpine:latest"),
        "imagePullPolicy": pull_policy(spec),
        "command": ["/bin/sh", "-c", script],
        "env": environment.collect::<Vec<_>>(),
        "resources": match &spec.helper_resources {
            Some(own) => resources(Some(own)),
            None => json!({ "requests": { "cpu": "10m", "memory": "16Mi" } }),
        },
    })
}

fn agent(desired: &Desired, component: Component, pod: &mut Mounts) -> Value {
    let (spec, names) = (&desired.spec, &desired.names);
    let agent = spec.agent.clone().unwrap_or_default();
    let mut arguments = vec![
        format!("--agent=$(POD_NAME).{}:{AGENT_PORT}", names.subdomain(component)),
        format!(
            "--meta={}:{}",
            names.subdomain(Component::Metad),
            spec.thrift_port(Component::Metad)
        ),
        format!("--ratelimit={}", agent.rate_limit.unwrap_or(0)),
        format!("--hbs={}", agent.heartbeat_interval.unwrap_or(60)),
    ];
    let mut mounts = pod.named(&format!("{component}-data"));
    let encrypted = ["enable_ssl", "enable_meta_ssl"]
        .iter()
        .any(|flag| spec.config(Component::Metad).is_on(flag));
    if let Some(certs) = spec.ssl_certs.as_ref().filter(|_| encrypted) {
        arguments.push("--enable_ssl".into());
        arguments.extend(
            (certs.insecure_skip_verify == Some(true)).then(|| "--insecure_skip_verify".into()),
        );
        arguments.extend(
            text(&certs.server_name).map(|name| verbatim(&format!("--server_name={name}"))),
        );
        let client = Mounts::of_client(certs, "/usr/local/certs");
        mounts.extend(client.mounts);
        pod.volumes.extend(client.volumes);
    }
    mounts.extend(items(&agent.volume_mounts));
    let image = text(&agent.image).unwrap_or("vesoft/nebula-agent");
    json!({
        "name": "ng-agent",
        "image": format!("{image}:{}", text(&agent.version).unwrap_or("latest")),
        "imagePullPolicy": pull_policy(spec),
        "command": ["/usr/local/bin/agent"],
        "args": arguments,
        "ports": [{ "name": "grpc", "containerPort": AGENT_PORT }],
        "env": items(&agent.env).chain([from_field("POD_NAME", "metadata.name")]).collect::<Vec<_>>(),
        "resources": resources(agent.resources.as_ref()),
        "volumeMounts": mounts,
    })
}
