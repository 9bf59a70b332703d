//! Three hosts are confined to a place with room for two, then given a second with room for one.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use nebula_crds::Component::{Graphd, Storaged};
use nebula_local_cluster::{VolumeTopology, ZONE_LABEL};
use nebula_scenarios::{Manifest, Stage};
use serde_json::{Value, json};

use crate::pool::{Pool, empty_stage, ensure_no_write_failed};

fn by_affinity(zones: &[&str]) -> Value {
    let rule = json!({ "key": ZONE_LABEL, "operator": "In", "values": zones });
    let required = json!({ "nodeSelectorTerms": [{ "matchExpressions": [rule] }] });
    json!({ "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": required } } })
}

fn by_zone_list(zones: &[&str]) -> Value {
    json!({ "metad": { "config": { "zone_list": zones.join(",") } } })
}

/// Makes `last` lose the race for room: its data claim's class comes only when the others run.
async fn start_with_one_pending(pool: &Pool<'_>, manifest: Manifest, last: u32) -> Result<()> {
    pool.create(manifest.spec(json!({ "paused": true }))).await?;
    let pod = pool.pod_name(Storaged, last);
    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {
            "name": format!("storaged-data-{pod}"),
            "namespace": pool.namespace,
            "labels": {
                "app.kubernetes.io/name": "nebula-graph",
                "app.kubernetes.io/managed-by": "nebula-operator",
                "app.kubernetes.io/cluster": pool.name,
                "app.kubernetes.io/component": "storaged",
            },
        },
        "spec": {
            "storageClassName": pool.name,
            "accessModes": ["ReadWriteOnce"],
            "resources": { "requests": { "storage": "10Gi" } },
        },
    });
    pool.stage.apply(&claim).await?;
    pool.edit(json!({ "paused": false })).await?;
    pool.wait_pods(2, 3).await?;
    pool.stage.local.add_storage_class(&pool.name, VolumeTopology::Node).await?;
    pool.wait_reason("NoRoom", &[&pod, "Insufficient cpu", "widen the placement"]).await.map(drop)
}

async fn widen(stage: &Stage, name: &str, confine: fn(&[&str]) -> Value, last: u32) -> Result<()> {
    let pool = Pool::new(stage, name, &[("a", 2), ("b", 1)]).await?;
    start_with_one_pending(&pool, Manifest::with_hosts(3).spec(confine(&["a"])), last).await?;
    pool.wait_up(Graphd, 0).await?;
    let before = pool.every_uid().await?;

    pool.edit(confine(&["a", "b"])).await?;
    pool.settle_on(3).await?;

    let after = pool.every_uid().await?;
    let replaced: Vec<_> = before.keys().filter(|pod| before[*pod] != after[*pod]).collect();
    ensure!(replaced == [&pool.pod_name(Storaged, last)], "{replaced:?} were replaced");
    let zones = pool.zones_of(Storaged).await?;
    ensure!(zones == ["baa", "aba", "aab"][last as usize], "the hosts are in {zones}");
    Ok(())
}

async fn whichever_is_pending(confine: fn(&[&str]) -> Value) -> Result<()> {
    let stage = &empty_stage().await?;
    try_join_all((0..3).map(|last| async move {
        let story = widen(stage, &format!("stuck{last}"), confine, last).await;
        story.with_context(|| format!("with ordinal {last} Pending"))
    }))
    .await?;
    ensure_no_write_failed(stage)
}

#[tokio::test]
async fn a_widened_affinity_frees_the_third_host_and_restarts_no_other() -> Result<()> {
    whichever_is_pending(by_affinity).await
}

#[tokio::test]
async fn an_added_zone_frees_the_third_host_and_restarts_no_other() -> Result<()> {
    whichever_is_pending(by_zone_list).await
}
