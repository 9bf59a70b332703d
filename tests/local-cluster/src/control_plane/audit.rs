//! Who asked the API server for what.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde::Deserialize;
use serde_json::{Value, json};

use super::credentials::MACHINERY_USER;

/// One request that the API server answered. Parts that it lacks are empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiRequest {
    /// Such as `get`, `watch`, `patch` or `delete`.
    pub verb: String,
    /// Such as `pods`.
    pub resource: String,
    /// Such as `status` or `eviction`.
    pub subresource: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The HTTP status of the response.
    pub code: u16,
}

impl ApiRequest {
    /// Whether it asked for a change, granted or not.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    #[serde(rename = "auditID")]
    id: String,
    verb: String,
    user: User,
    request_received_timestamp: MicroTime,
    #[serde(default)]
    object_ref: Object,
    #[serde(default)]
    response_status: Response,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    code: u16,
}

pub(super) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            { "level": "None", "users": [MACHINERY_USER, "system:apiserver"] },
            { "level": "Metadata" },
        ],
    })
}

pub(super) fn requests_of(user: &str, log: &Path) -> Result<Vec<(Timestamp, ApiRequest)>> {
    let log = fs::read(log).context("cannot read the audit log")?;
    let mark = format!(r#""username":"{user}""#);
    let mut seen = HashSet::new();
    let mut requests = Vec::new();
    for line in String::from_utf8_lossy(&log).split_inclusive('\n') {
        // The last line may be half written.
        if !line.ends_with('\n') || !line.contains(&mark) {
            continue;
        }
        let entry: Entry = serde_json::from_str(line).context("cannot parse the audit log")?;
        // A watch is logged when it starts and again when it ends.
        if entry.user.username == user && seen.insert(entry.id) {
            let Object { resource, subresource, namespace, name } = entry.object_ref;
            let (verb, code) = (entry.verb, entry.response_status.code);
            let request = ApiRequest { verb, resource, subresource, namespace, name, code };
            requests.push((entry.request_received_timestamp.0, request));
        }
    }
    Ok(requests)
}
