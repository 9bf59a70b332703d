//! A daemon's flags.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// Flags by name, without the leading dashes. `port: 9669` and `port: "9669"` are the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Config(pub BTreeMap<String, String>);

impl Config {
    /// The value of one flag.
    pub fn get(&self, flag: &str) -> Option<&str> {
        self.0.get(flag).map(String::as_str)
    }

    /// Whether a boolean flag is on, in any spelling that the daemons accept.
    pub fn is_on(&self, flag: &str) -> bool {
        self.get(flag).and_then(Self::boolean).unwrap_or(false)
    }

    /// A boolean, in any spelling that the daemons accept.
    pub fn boolean(value: &str) -> Option<bool> {
        match value.to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "1" => Some(true),
            "false" | "f" | "no" | "n" | "0" => Some(false),
            _ => None,
        }
    }
}

struct Scalar(Option<String>);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Null => Ok(Self(None)),
            Value::String(text) => Ok(Self(Some(text))),
            scalar @ (Value::Bool(_) | Value::Number(_)) => Ok(Self(Some(scalar.to_string()))),
            Value::Array(_) | Value::Object(_) => Err(serde::de::Error::custom(
                "a flag takes one value, not a list or a map; put the value in quotes",
            )),
        }
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let flags = BTreeMap::<String, Scalar>::deserialize(deserializer)?;
        Ok(Self(flags.into_iter().filter_map(|(name, value)| Some((name, value.0?))).collect()))
    }
}

impl JsonSchema for Config {
    fn schema_name() -> Cow<'static, str> {
        "Config".into()
    }

    // No narrower type admits strings, integers, decimals and booleans alike.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
            "properties": {
                "port": {
                    "description": "The Thrift port. For metad and storaged it is part of each host's identity and cannot change.",
                    "x-kubernetes-int-or-string": true,
                },
            },
        })
    }
}
