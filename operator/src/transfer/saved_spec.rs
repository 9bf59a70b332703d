//! The part of a cluster's spec that a backup keeps and a restore brings back.
//!
//! Whoever can write to a store can write a manifest. So a restore takes from it only the fields
//! that are listed here, none of which gives a pod a Secret, an identity, a privilege or an address
//! outside Kubernetes. A backup saves no more, which also keeps passwords out of the store.

use nebula_crds::Component;
use serde_json::{Map, Value};

use crate::plan::List;

const OF_THE_CLUSTER: [&str; 17] = [
    "affinity",
    "allowVolumeReplacement",
    "alpineImage",
    "auth",
    "enableAutoFailover",
    "enableDisruptionBudgets",
    "enablePVReclaim",
    "failoverPeriod",
    "helperResources",
    "imagePullPolicy",
    "loadAwarePlacement",
    "logRotate",
    "networkPolicy",
    "nodeSelector",
    "spaces",
    "tolerations",
    "topologySpreadConstraints",
];

const OF_A_COMPONENT: [&str; 19] = [
    "affinity",
    "config",
    "dataVolumeClaim",
    "dataVolumeClaims",
    "enableAutoBalance",
    "enableForceUpdate",
    "image",
    "logVolumeClaim",
    "maxConcurrentSpaces",
    "nodeSelector",
    "pendingGracePeriod",
    "replicas",
    "resources",
    "scaleInVolumePolicy",
    "terminationGracePeriodSeconds",
    "tolerations",
    "topologySpreadConstraints",
    "version",
    "zonePlacement",
];

/// These say nothing of how the cluster runs, so leaving them out needs no warning.
const UNIMPORTANT: [&str; 4] = ["concurrentTransfer", "paused", "reference", "suspend"];

/// The fields that are kept, and a warning that names the others.
pub fn filter(spec: &Value) -> (Value, Option<String>) {
    let (mut spec, mut left_out) = (spec.as_object().cloned().unwrap_or_default(), Vec::new());
    let is_kept =
        |field: &str| OF_THE_CLUSTER.contains(&field) || Component::named(field).is_some();
    retain(&mut spec, "", is_kept, &mut left_out);
    // Its fields name Secrets. With none of them, the new cluster generates a password for root.
    if let Some(Value::Object(auth)) = spec.get_mut("auth") {
        retain(auth, "auth.", |_| false, &mut left_out);
    }
    for component in Component::ALL {
        let Some(Value::Object(fields)) = spec.get_mut(component.name()) else { continue };
        let is_kept = |field: &str| OF_A_COMPONENT.contains(&field);
        retain(fields, &format!("{component}."), is_kept, &mut left_out);
        if let Some(Value::Object(flags)) = fields.get_mut("config") {
            retain(flags, &format!("{component}.config."), is_kept_flag, &mut left_out);
        }
    }
    let warning = (!left_out.is_empty()).then(|| {
        let names =
            if left_out.len() > 50 { List(left_out).to_string() } else { left_out.join(", ") };
        format!("these fields of the spec are not restored, unless `overrides` has them: {names}")
    });
    (Value::Object(spec), warning)
}

/// A restore puts the logs beside the data, so the two flags that move them elsewhere must go.
fn is_kept_flag(flag: &str) -> bool {
    let is_secret = ["password", "secret", "token"].iter().any(|word| flag.ends_with(word));
    !is_secret && !["wal_path", "rocksdb_wal_dir"].contains(&flag)
}

fn retain(
    fields: &mut Map<String, Value>,
    path: &str,
    is_kept: impl Fn(&str) -> bool,
    left_out: &mut Vec<String>,
) {
    fields.retain(|field, value| {
        let is_empty = match value {
            Value::Null | Value::Bool(false) => true,
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.is_empty(),
            _ => false,
        };
        if !is_kept(field) && !is_empty && !UNIMPORTANT.contains(&field.as_str()) {
            left_out.push(format!("{path}{field:.100}"));
        }
        is_kept(field)
    });
}
