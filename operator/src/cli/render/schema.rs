//! Checks a manifest against the CRD's schema, and against Kubernetes' own where the CRD leaves a
//! field open.

use k8s_openapi::{
    api::{core::v1 as core, networking::v1::NetworkPolicyPeer},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
    schemars::SchemaGenerator,
};
use nebula_crds::Invalid;
use serde_json::{Map, Value, json};

const OPEN: &str = "x-kubernetes-preserve-unknown-fields";
const DEFINITIONS: &str = "#/$defs/";
const QUANTITY: &str = "io.k8s.apimachinery.pkg.api.resource.Quantity";

pub(super) struct Schema {
    root: Value,
    /// The Kubernetes type of each open field, by the field's name.
    embedded: Value,
    definitions: Map<String, Value>,
}

impl Schema {
    pub(super) fn new() -> Self {
        let mut types = SchemaGenerator::default();
        let embedded = json!({
            "affinity": types.subschema_for::<core::Affinity>(),
            "claims": types.subschema_for::<core::ResourceClaim>(),
            "clients": types.subschema_for::<NetworkPolicyPeer>(),
            "dnsConfig": types.subschema_for::<core::PodDNSConfig>(),
            "env": types.subschema_for::<core::EnvVar>(),
            "initContainers": types.subschema_for::<core::Container>(),
            "lifecycle": types.subschema_for::<core::Lifecycle>(),
            "livenessProbe": types.subschema_for::<core::Probe>(),
            "podSecurityContext": types.subschema_for::<core::PodSecurityContext>(),
            "readinessProbe": types.subschema_for::<core::Probe>(),
            "securityContext": types.subschema_for::<core::SecurityContext>(),
            "sidecarContainers": types.subschema_for::<core::Container>(),
            "startupProbe": types.subschema_for::<core::Probe>(),
            "trusted": types.subschema_for::<NetworkPolicyPeer>(),
            "volumeMounts": types.subschema_for::<core::VolumeMount>(),
            "volumes": types.subschema_for::<core::Volume>(),
            // A daemon's flags have any name and one value each.
            "config": { "type": "object", "additionalProperties": {} },
        });
        let mut root =
            nebula_crds::definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
        root["properties"]["apiVersion"] = json!({ "type": "string" });
        root["properties"]["kind"] = json!({ "type": "string" });
        root["properties"]["metadata"] = json!(types.subschema_for::<ObjectMeta>());
        let mut definitions = types.take_definitions(false);
        definitions[QUANTITY] = json!({});
        Self { root, embedded, definitions }
    }

    pub(super) fn faults(&self, manifest: &Value) -> Vec<Invalid> {
        let mut faults = Vec::new();
        self.check(manifest, &self.root, "", "", &mut faults);
        faults
    }

    fn resolve<'a>(&'a self, schema: &'a Value, field: &str) -> &'a Value {
        let is_open = schema[OPEN] == true && schema["type"] == "object";
        let schema = self.embedded.get(field).filter(|_| is_open).unwrap_or(schema);
        let name = schema["$ref"].as_str().and_then(|target| target.strip_prefix(DEFINITIONS));
        name.and_then(|name| self.definitions.get(name)).unwrap_or(schema)
    }

    fn check(&self, value: &Value, schema: &Value, path: &str, field: &str, to: &mut Vec<Invalid>) {
        let schema = self.resolve(schema, field);
        if let Some(problem) = wrong_type(value, schema).or_else(|| out_of_range(value, schema)) {
            return to.push(Invalid { field: path.into(), problem });
        }
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            self.check(item, &schema["items"], &format!("{path}[{index}]"), field, to);
        }
        let Some(fields) = value.as_object().filter(|_| is_closed(schema)) else { return };
        let path_of = |name: &str| match path {
            "" => printable(name),
            _ => format!("{path}.{}", printable(name)),
        };
        for (name, value) in fields {
            match schema["properties"].get(name).or(schema.get("additionalProperties")) {
                // The API server drops an empty `key:`.
                Some(_) if value.is_null() => {}
                Some(schema) => self.check(value, schema, &path_of(name), name, to),
                None => to.push(Invalid { field: path_of(name), problem: unknown(name, schema) }),
            }
        }
        for name in strings(&schema["required"]).filter(|name| value[name].is_null()) {
            to.push(Invalid { field: path_of(name), problem: "is required".into() });
        }
    }
}

fn is_closed(schema: &Value) -> bool {
    schema[OPEN] != true
        && ["properties", "additionalProperties"].iter().any(|key| schema.get(key).is_some())
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn printable(name: &str) -> String {
    name[..name.floor_char_boundary(100)].escape_debug().to_string()
}

fn wrong_type(value: &Value, schema: &Value) -> Option<String> {
    let is_scalar = !(value.is_object() || value.is_array() || value.is_null());
    let (fits, wanted) = match schema["type"].as_str() {
        Some("object") => (value.is_object(), "a map of fields; check the indentation"),
        Some("array") => (value.is_array(), "a list; start each item with `- `"),
        Some("string") if is_scalar => (value.is_string(), "text; put it in quotes"),
        Some("string") => (false, "text"),
        Some("boolean") => (value.is_boolean(), "true or false, without quotes"),
        Some("integer") => (value.is_i64(), "a whole number, without quotes"),
        Some("number") => (value.is_number(), "a number, without quotes"),
        _ => (is_scalar, "one value, not a list or a map; put it in quotes"),
    };
    (!fits).then(|| format!("must be {wanted}"))
}

fn out_of_range(value: &Value, schema: &Value) -> Option<String> {
    if schema["enum"].as_array().is_some_and(|choices| !choices.contains(value)) {
        let choices: Vec<_> = strings(&schema["enum"]).collect();
        return Some(format!("must be {}", choices.join(" or ")));
    }
    let size = value.as_i64().or_else(|| i64::try_from(value.as_array()?.len()).ok())?;
    let widest = (schema["format"] == "int32").then_some(i64::from(i32::MAX));
    match (schema["minimum"].as_i64(), schema["maximum"].as_i64().or(widest)) {
        (Some(least), _) if size < least => Some(format!("must be {least} or more")),
        (_, Some(most)) if size > most => Some(format!("must be {most} or less")),
        _ => (schema["maxItems"].as_i64().filter(|most| size > *most))
            .map(|most| format!("must have at most {most} items")),
    }
}

fn unknown(name: &str, schema: &Value) -> String {
    let known = schema["properties"].as_object().into_iter().flat_map(Map::keys);
    match closest(name, known.map(String::as_str)) {
        Some(meant) => format!("unknown field; did you mean `{meant}`?"),
        None => "unknown field; remove it, or check its indentation".into(),
    }
}

/// The candidate that `typed` is most likely a misspelling of.
pub(super) fn closest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = printable(typed).to_lowercase();
    let distances = known.map(|name| (strsim::osa_distance(&typed, &name.to_lowercase()), name));
    distances.filter(|(edits, name)| *edits <= name.len().div_ceil(3)).min().map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_field_of_the_spec_is_left_unchecked() {
        fn unchecked<'a>(all: &Schema, schema: &'a Value, field: &'a str) -> Vec<&'a str> {
            if schema["type"] == "object" && !is_closed(all.resolve(schema, field)) {
                return vec![field];
            }
            let fields = schema["properties"].as_object().into_iter().flatten();
            let children = fields.map(|(name, child)| (child, name.as_str()));
            let children = children.chain(schema.get("items").map(|item| (item, field)));
            children.flat_map(|(child, name)| unchecked(all, child, name)).collect()
        }
        let all = Schema::new();
        assert_eq!(unchecked(&all, &all.root["properties"]["spec"], "spec"), [""; 0]);
    }
}
