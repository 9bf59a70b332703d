//! The digests that decide whether a pod must restart.
//!
//! They cover only what the user set, never what the operator renders from it, so that a new
//! operator version restarts nothing. For one spec they must stay the same for ever.

use nebula_crds::{Component, NebulaClusterSpec};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Placement, flags, mounts_server_certificates};

pub fn digest(content: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(content)[..8])
}

/// Covers everything that a running pod cannot take on: all but its count, labels, placement,
/// volume sizes and run-time flags.
pub(super) fn restart_hash(
    spec: &NebulaClusterSpec,
    component: Component,
    certificates: Option<&str>,
) -> String {
    let mut pods = json!(spec.pods(component));
    for field in [
        "replicas",
        "labels",
        "nodeSelector",
        "affinity",
        "tolerations",
        "topologySpreadConstraints",
    ] {
        pods[field] = Value::Null;
    }
    let mut config = spec.config(component).0.clone();
    config
        .retain(|flag, _| flag != "zone_list" && !flags::is_outside_restart_hash(component, flag));
    if component == Component::Graphd && spec.auth.is_some() {
        config.entry("enable_authorize".into()).or_insert("true".into());
    }
    let metad = Some(&spec.metad).filter(|_| component == Component::Metad);
    let rotation = spec.log_rotate.as_ref().map(|rotation| json!([rotation.rotate, rotation.size]));
    let dumps = spec.coredump_preservation.as_ref().map(|dumps| json!([dumps.max_time_kept]));
    let has_helpers = rotation.is_some() || dumps.is_some();
    let agent = spec.enable_br == Some(true);
    let mounts_certificates = mounts_server_certificates(spec, component);
    hash_of_set_fields(json!({
        "pods": pods,
        "config": config,
        "imagePullPolicy": spec.image_pull_policy,
        "imagePullSecrets": spec.image_pull_secrets,
        "license": metad.map(|metad| &metad.license),
        "licenseManager": metad.map(|metad| &metad.license_manager_url),
        "agent": agent.then(|| json!({ "enabled": true, "settings": spec.agent })),
        "logRotate": rotation,
        "coredumps": dumps,
        "helperImage": has_helpers.then_some(&spec.alpine_image),
        "helperResources": has_helpers.then_some(&spec.helper_resources),
        "sslCerts": mounts_certificates.then_some(&spec.ssl_certs),
        "certificates": certificates.filter(|_| mounts_certificates),
    }))
}

/// Covers the flags that need a restart and that `restart_hash` leaves out. Adding them to that
/// hash would restart every pod that an earlier operator made with one of them set.
pub(super) fn startup_flags_hash(spec: &NebulaClusterSpec, component: Component) -> String {
    hash_of_set_fields(json!(flags::startup_only(spec, component)))
}

/// Covers where a pod may run.
pub(super) fn placement_hash(
    spec: &NebulaClusterSpec,
    component: Component,
    placement: &Placement,
) -> String {
    hash_of_set_fields(json!({
        "nodeSelector": placement.node_selector,
        "affinity": placement.affinity,
        "tolerations": placement.tolerations,
        "spread": placement.spread,
        "scheduler": placement.scheduler,
        "zones": (component != Component::Metad).then(|| spec.zones()),
    }))
}

/// A field that is unset or empty does not count, so adding one to the API changes no digest.
fn hash_of_set_fields(mut settings: Value) -> String {
    fn prune(value: &mut Value) {
        if let Value::Object(fields) = value {
            fields.values_mut().for_each(prune);
            fields.retain(|_, field| ![Value::Null, json!({}), json!([])].contains(field));
        }
    }
    prune(&mut settings);
    settings.sort_all_objects();
    digest(settings.to_string())
}
