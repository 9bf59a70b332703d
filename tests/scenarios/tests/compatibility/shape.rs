//! Compares live objects with the parts of them that a story cares about.

use std::fmt::Debug;

use anyhow::{Context, Result, ensure};
use k8s_openapi::NamespaceResourceScope;
use kube::Resource;
use nebula_scenarios::Cluster;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// Fails unless the named object has all that `expected` has. Null stands for an absent field, and
/// each item of a list must match some item of the live one.
pub(crate) async fn ensure_shape<K>(cluster: &Cluster, name: &str, expected: Value) -> Result<()>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    K: Clone + Debug + Serialize + DeserializeOwned,
{
    let live = json!(cluster.api::<K>().get(name).await?);
    includes(&live, &expected).with_context(|| format!("{} {name}", K::kind(&())))
}

fn includes(live: &Value, expected: &Value) -> Result<()> {
    match expected {
        Value::Object(fields) => fields.iter().try_for_each(|(name, field)| {
            includes(&live[name], field).with_context(|| format!("field {name}"))
        }),
        Value::Array(items) => items.iter().try_for_each(|item| {
            let mut candidates = live.as_array().into_iter().flatten();
            ensure!(candidates.any(|live| includes(live, item).is_ok()), "no {item} in {live}");
            Ok(())
        }),
        _ => {
            ensure!(live == expected, "{live} is not {expected}");
            Ok(())
        }
    }
}
