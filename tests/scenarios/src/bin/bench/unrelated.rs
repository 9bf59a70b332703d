//! Other people's objects, which an operator has no need to know.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use nebula_scenarios::Stage;
use serde_json::{Value, json};

const OF_EACH_KIND: usize = 5000;
const NAMESPACE: &str = "unrelated";

pub(crate) async fn create(stage: &Stage) -> Result<()> {
    stage.local.create_namespace(NAMESPACE).await?;
    let objects = stream::iter((0..OF_EACH_KIND).flat_map(one_of_each));
    objects.map(|object| async move { stage.apply(&object).await }).buffered(8).try_collect().await
}

/// The pod and the claim wait for ever, which spares the scheduler and the simulated nodes.
fn one_of_each(number: usize) -> [Value; 4] {
    let name = format!("other-{number}");
    let object = |kind: &str, field: &str, content: Value| {
        let metadata =
            json!({ "name": name, "namespace": NAMESPACE, "labels": { "app": "other" } });
        json!({ "apiVersion": "v1", "kind": kind, "metadata": metadata, field: content })
    };
    let data = json!({ "settings": "x".repeat(1000) });
    let pod =
        json!({ "schedulerName": "none", "containers": [{ "name": "main", "image": "other" }] });
    let claim = json!({
        "accessModes": ["ReadWriteOnce"],
        "resources": { "requests": { "storage": "1Gi" } },
        "storageClassName": "",
        "volumeName": name,
    });
    [
        object("Pod", "spec", pod),
        object("ConfigMap", "data", data.clone()),
        object("Secret", "stringData", data),
        object("PersistentVolumeClaim", "spec", claim),
    ]
}
