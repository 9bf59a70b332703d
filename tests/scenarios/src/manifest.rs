//! NebulaCluster manifests for stories.

use serde_json::{Value, json};

/// A cluster with one-second heartbeats, of which only storaged asks for CPU: one each.
#[derive(Clone, Debug)]
pub struct Manifest(pub Value);

/// Applies a JSON merge patch.
pub fn merge(target: &mut Value, patch: &Value) {
    let (Some(fields), Some(changes)) = (target.as_object_mut(), patch.as_object()) else {
        return target.clone_from(patch);
    };
    for (key, change) in changes {
        match change {
            Value::Null => drop(fields.remove(key)),
            _ => merge(fields.entry(key).or_insert(Value::Null), change),
        }
    }
}

impl Manifest {
    /// `default/nebula`, with one metad, one graphd and that many storaged.
    pub fn with_hosts(storaged: u32) -> Self {
        let claim = |size| json!({ "resources": { "requests": { "storage": size } } });
        let component = |name: &str, replicas: u32| {
            json!({
                "image": format!("vesoft/nebula-{name}"),
                "version": "v3.8.0",
                "replicas": replicas,
                "config": { "heartbeat_interval_secs": "1" },
            })
        };
        let manifest = json!({
            "apiVersion": "apps.nebula-graph.io/v1alpha1",
            "kind": "NebulaCluster",
            "metadata": { "name": "nebula", "namespace": "default" },
            "spec": {
                "metad": component("metad", 1),
                "storaged": component("storaged", storaged),
                "graphd": component("graphd", 1),
            },
        });
        Self(manifest).spec(json!({
            "metad": { "dataVolumeClaim": claim("2Gi") },
            "storaged": {
                "resources": { "requests": { "cpu": "1" } },
                "dataVolumeClaims": [claim("10Gi")],
                "logVolumeClaim": claim("1Gi"),
            },
        }))
    }

    /// Merges `patch` into the spec.
    pub fn spec(mut self, patch: Value) -> Self {
        merge(&mut self.0["spec"], &patch);
        self
    }

    /// Rotates the logs and closes the ports, so that status has no notice. The sidecar asks for no
    /// CPU, so as many pods fit as without it.
    pub fn without_notices(self) -> Self {
        let helpers = json!({ "requests": { "cpu": "0" } });
        self.spec(
            json!({ "logRotate": {}, "helperResources": helpers, "auth": {}, "networkPolicy": {} }),
        )
    }

    /// Gives it another name.
    pub fn named(mut self, name: &str) -> Self {
        self.0["metadata"]["name"] = json!(name);
        self
    }

    /// Moves it to another namespace.
    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.0["metadata"]["namespace"] = json!(namespace);
        self
    }

    /// Turns zone mode on, unless `zones` is empty.
    pub fn zones(self, zones: &[&str]) -> Self {
        let list = (!zones.is_empty()).then(|| zones.join(","));
        self.spec(json!({ "metad": { "config": { "zone_list": list } } }))
    }

    /// Sets `enableAutoBalance`.
    pub fn auto_balance(self) -> Self {
        self.spec(json!({ "storaged": { "enableAutoBalance": true } }))
    }

    /// Gives it three metads.
    pub fn three_metads(self) -> Self {
        self.spec(json!({ "metad": { "replicas": 3 } }))
    }
}

/// A CRD in the API group by which the operator and its chart recognise OpenShift.
pub fn openshift_crd() -> Value {
    let plural = "securitycontextconstraints";
    schemaless_crd("security.openshift.io", "SecurityContextConstraints", plural)
}

/// Stands in for the CRD of another project. Its objects are namespaced, and may hold anything.
pub fn schemaless_crd(group: &str, kind: &str, plural: &str) -> Value {
    let anything = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let schema = json!({ "openAPIV3Schema": anything });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.{group}") },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": { "kind": kind, "plural": plural },
            "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
        },
    })
}
