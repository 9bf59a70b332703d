//! Kubernetes' own types inside the spec.

use std::{borrow::Cow, collections::BTreeMap, marker::PhantomData};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::parse_quantity;

/// A Kubernetes `T`, kept as JSON.
///
/// Fields newer than our Kubernetes types reach the pod whole, and the CRD stays small enough for
/// client-side apply. The API server checks the content when the workload is written.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Embedded<T> {
    json: Value,
    #[serde(skip)]
    kind: PhantomData<T>,
}

impl<T: DeserializeOwned> Embedded<T> {
    /// The value as the user wrote it.
    pub fn json(&self) -> &Value {
        &self.json
    }

    /// The fields that our Kubernetes types know.
    pub fn typed(&self) -> Result<T, serde_json::Error> {
        T::deserialize(&self.json)
    }

    /// The value, unless it is `{}`, which charts and Go clients write for "not set".
    pub fn if_set(&self) -> Option<&Value> {
        self.json.as_object().is_some_and(|fields| !fields.is_empty()).then_some(&self.json)
    }
}

impl<'de, T> Deserialize<'de> for Embedded<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = serde_json::Map::deserialize(deserializer)?;
        Ok(Self { json: Value::Object(fields), kind: PhantomData })
    }
}

impl<T> JsonSchema for Embedded<T> {
    fn schema_name() -> Cow<'static, str> {
        "Embedded".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
    }
}

/// A Kubernetes quantity, quoted or not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct LooseQuantity(pub String);

impl<'de> Deserialize<'de> for LooseQuantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            Value::Number(number) => Ok(Self(number.to_string())),
            other => Err(serde::de::Error::custom(format!(
                "{other} is not a quantity; write one such as 500m or 2Gi"
            ))),
        }
    }
}

impl JsonSchema for LooseQuantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    // int-or-string would reject `cpu: 0.5`, which a Pod accepts.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "x-kubernetes-preserve-unknown-fields": true })
    }
}

/// Requests and limits, by resource name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    /// The least that is needed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, LooseQuantity>,
    /// The most that is allowed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, LooseQuantity>,
    /// The pod's resource claims that the container uses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<Embedded<k8s_openapi::api::core::v1::ResourceClaim>>,
}

impl Resources {
    /// The memory limit in bytes.
    pub fn memory_limit(&self) -> Option<u64> {
        parse_quantity(&self.limits.get("memory")?.0).map(whole_units)
    }

    /// The storage request in bytes.
    pub fn storage_request(&self) -> Option<u64> {
        parse_quantity(&self.requests.get("storage")?.0).map(whole_units)
    }
}

fn whole_units(thousandths: u128) -> u64 {
    u64::try_from(thousandths.div_ceil(1000)).unwrap_or(u64::MAX)
}
