//! The CustomResourceDefinitions.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{
    Component, NebulaAutoscaler, NebulaBackup, NebulaCluster, NebulaCronBackup, NebulaRestore,
    accounts::ROLES,
    validate::{DNS_POLICIES, MAX_NAME, PULL_POLICIES, SERVICE_TYPES, SPREAD_POLICIES},
};

/// The category of the backup kinds, as in `kubectl get nebula-backups`. The official operator's
/// CRDs of the same names lack it, which is how the two are told apart.
pub const BACKUP_CATEGORY: &str = "nebula-backups";

/// The CRD of `NebulaCluster`, as JSON.
pub fn definition() -> Value {
    let mut crd = json!(NebulaCluster::crd());
    let version = &mut crd["spec"]["versions"][0];
    version["additionalPrinterColumns"] = columns();
    version["subresources"]["scale"] = json!({
        "specReplicasPath": ".spec.graphd.replicas",
        "statusReplicasPath": ".status.graphd.workload.replicas",
        "labelSelectorPath": ".status.graphd.selector",
    });

    let root = &mut version["schema"]["openAPIV3Schema"];
    tidy(root);
    // `helm --wait` and Flux take an object with no status for ready. With this default they wait
    // for the operator's first status, and then for its Ready condition.
    root["properties"]["status"]["default"] = json!({ "observedGeneration": -1 });
    // On creation only: otherwise an older object could never lose its finalizer.
    root["x-kubernetes-validations"] = json!([{
        "rule": format!(
            "oldSelf.hasValue() || (size(self.metadata.name) <= {MAX_NAME} && \
             self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$'))"
        ),
        "optionalOldSelf": true,
        "message": format!(
            "the name is used in Service names: start it with a letter and use at most \
             {MAX_NAME} lower-case letters, digits and dashes"
        ),
    }]);
    list_allowed_values(&mut root["properties"]["spec"]);
    for component in Component::ALL {
        let schema = &mut root["properties"]["spec"]["properties"][component.name()];
        // The scale subresource and the rules below need a value to read.
        schema["properties"]["replicas"]["default"] = json!(1);
        if component != Component::Graphd {
            schema["x-kubernetes-validations"] = rules(component);
        }
    }
    crd
}

/// The CRDs of `NebulaBackup`, `NebulaCronBackup` and `NebulaRestore`, as JSON.
pub fn backup_definitions() -> [Value; 3] {
    let transfer = |cluster| {
        vec![
            ("CLUSTER", cluster),
            ("PHASE", ".status.phase"),
            ("REASON", ".status.reason"),
            ("DONE", ".status.done"),
            ("SIZE", ".status.size"),
            ("DURATION", ".status.duration"),
            ("BACKUP", ".status.backupName"),
        ]
    };
    let schedule = vec![
        ("SCHEDULE", ".spec.schedule"),
        ("PAUSE", ".spec.pause"),
        ("LAST-BACKUP", ".status.lastBackup"),
        ("LAST-SUCCESS", ".status.lastSuccessfulTime"),
        ("MESSAGE", ".status.message"),
    ];
    let kinds = [
        (NebulaBackup::crd(), transfer(".spec.config.clusterName")),
        (NebulaCronBackup::crd(), schedule),
        (NebulaRestore::crd(), transfer(".status.clusterName")),
    ];
    kinds.map(|(crd, columns)| {
        let mut crd = json!(crd);
        crd["spec"]["names"]["categories"] = json!([BACKUP_CATEGORY]);
        let version = &mut crd["spec"]["versions"][0];
        let columns = columns.into_iter().map(|(name, path)| column(name, path));
        version["additionalPrinterColumns"] = columns.chain([age_column()]).collect();
        let root = &mut version["schema"]["openAPIV3Schema"];
        tidy(root);
        if let Some(config) = root.pointer_mut("/properties/spec/properties/config") {
            config["x-kubernetes-validations"] = json!([{
                "rule": "self == oldSelf",
                "message": "config cannot change; create another object",
            }]);
        }
        crd
    })
}

/// The CRD of `NebulaAutoscaler`, as JSON.
pub fn autoscaler_definition() -> Value {
    let mut crd = json!(NebulaAutoscaler::crd());
    let version = &mut crd["spec"]["versions"][0];
    let of =
        |kind: &str, field: &str| format!(r#".status.conditions[?(@.type=="{kind}")].{field}"#);
    let mut columns = vec![
        column("REFERENCE", ".spec.nebulaClusterRef.name"),
        column("MIN-REPLICAS", ".spec.graphdPolicy.minReplicas"),
        column("MAX-REPLICAS", ".spec.graphdPolicy.maxReplicas"),
        column("CURRENT-REPLICAS", ".status.graphdStatus.currentReplicas"),
    ];
    let conditions = ["Active", "AbleToScale", "Limited", "Ready"];
    columns.extend(conditions.map(|kind| column(&kind.to_uppercase(), &of(kind, "status"))));
    let mut reason = column("REASON", &of("Ready", "reason"));
    reason["priority"] = json!(1);
    columns.extend([age_column(), reason]);
    version["additionalPrinterColumns"] = columns.into();
    tidy(&mut version["schema"]["openAPIV3Schema"]);
    crd
}

/// Refuses a misspelt value at `kubectl apply`. The fields stay strings in our types, so that an
/// object that was stored with one can still be read.
fn list_allowed_values(spec: &mut Value) {
    let limit_spread = |owner: &mut Value| {
        let spread = &mut owner["properties"]["topologySpreadConstraints"]["items"];
        spread["properties"]["whenUnsatisfiable"]["enum"] = json!(SPREAD_POLICIES);
    };
    limit_spread(spec);
    for name in Component::ALL.map(Component::name).into_iter().chain(["exporter"]) {
        let pods = &mut spec["properties"][name];
        limit_spread(pods);
        pods["properties"]["dnsPolicy"]["enum"] = json!(DNS_POLICIES);
    }
    spec["properties"]["imagePullPolicy"]["enum"] = json!(PULL_POLICIES);
    let user = &mut spec["properties"]["auth"]["properties"]["users"]["items"];
    user["properties"]["roles"]["items"]["properties"]["role"]["enum"] = json!(ROLES);
    let service = &mut spec["properties"]["graphd"]["properties"]["service"];
    service["properties"]["type"]["enum"] = json!(SERVICE_TYPES);
}

fn column(name: &str, path: &str) -> Value {
    let kind = if path.ends_with("Time") { "date" } else { "string" };
    json!({ "name": name, "type": kind, "jsonPath": path })
}

fn age_column() -> Value {
    json!({ "name": "AGE", "type": "date", "jsonPath": ".metadata.creationTimestamp" })
}

fn columns() -> Value {
    let mut columns = vec![column("READY", r#".status.conditions[?(@.type=="Ready")].status"#)];
    for component in [Component::Graphd, Component::Metad, Component::Storaged] {
        let title = component.name().to_uppercase();
        columns.push(column(&format!("{title}-DESIRED"), &format!(".spec.{component}.replicas")));
        columns.push(column(
            &format!("{title}-READY"),
            &format!(".status.{component}.workload.readyReplicas"),
        ));
    }
    columns.push(age_column());
    let mut reason = column("REASON", r#".status.conditions[?(@.type=="Ready")].reason"#);
    reason["priority"] = json!(1);
    columns.push(reason);
    Value::Array(columns)
}

fn rules(component: Component) -> Value {
    let rule = |rule: &str, message: &str| json!({ "rule": rule, "message": message });
    let port = |object: &str| {
        format!(
            "(has({object}.config) && has({object}.config.port) ? int({object}.config.port) : {})",
            component.default_port()
        )
    };
    let mut rules = vec![rule(
        &format!("{} == {}", port("self"), port("oldSelf")),
        "config.port is part of each host's identity and cannot change",
    )];
    if component == Component::Metad {
        rules.push(json!({
            "rule": "self.replicas % 2 == 1 || (oldSelf.hasValue() && self.replicas == oldSelf.value().replicas)",
            "optionalOldSelf": true,
            "message": "replicas must be odd, such as 1, 3 or 5: an even count tolerates no more failures",
        }));
        rules.push(rule(
            "has(self.dataVolumeClaim) == has(oldSelf.dataVolumeClaim)",
            "dataVolumeClaim cannot be added or removed",
        ));
    } else {
        rules.push(rule(
            "(has(self.dataVolumeClaims) ? size(self.dataVolumeClaims) : 0) == \
             (has(oldSelf.dataVolumeClaims) ? size(oldSelf.dataVolumeClaims) : 0)",
            "the number of dataVolumeClaims cannot change; make the volumes larger instead",
        ));
    }
    Value::Array(rules)
}

/// Without `nullable` the API server drops an empty `key:`, so no rule or client meets a null.
/// Without derived defaults it stores only what was written.
fn tidy(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("nullable");
    schema.remove("default");
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    for bound in ["minimum", "maximum"] {
        if let Some(limit) = schema.get(bound).and_then(Value::as_f64) {
            schema.insert(bound.into(), json!(limit as i64));
        }
    }
    for (key, child) in schema {
        match (key.as_str(), child) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(tidy),
            ("items" | "additionalProperties", child) => tidy(child),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fits_a_client_side_apply_with_room_to_spare() {
        let size = definition().to_string().len();
        assert!(size < 200_000, "the CRD is {size} bytes");
    }

    #[test]
    fn every_field_is_described() {
        fn undescribed(path: &str, schema: &Value, found: &mut Vec<String>) {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                let path = format!("{path}.{name}");
                if field["description"].as_str().is_none_or(str::is_empty) {
                    found.push(path.clone());
                }
                undescribed(&path, field, found);
                undescribed(&path, &field["items"], found);
            }
        }
        let mut found = Vec::new();
        for crd in [definition(), autoscaler_definition()].into_iter().chain(backup_definitions()) {
            let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
            assert!(root["properties"]["spec"]["properties"].is_object());
            undescribed("", root, &mut found);
        }
        assert_eq!(found, [""; 0]);
    }
}
