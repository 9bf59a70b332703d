//! Namespaces and API servers that have rules of their own.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use nebula_crds::Component::{Metad, Storaged};
use nebula_scenarios::{Cluster, Stage, openshift_crd};
use serde_json::{Value, json};

use crate::{
    play,
    setup::{claim, everywhere, small},
    user::{User, until},
};

#[tokio::test]
async fn clusters_meet_the_rules_of_their_platform() -> Result<()> {
    let mut stage = Stage::with_room(3).await?;
    let older = stage.create(&small("older", 1)).await?;
    play!(
        every_container_can_meet_a_quota(&stage),
        the_block_cache_follows_a_limit_from_a_limit_range(&stage),
    )?;
    openshift_picks_the_ids_of_new_clusters(&mut stage, &older).await
}

async fn add_rule(stage: &Stage, namespace: &str, kind: &str, spec: Value) -> Result<()> {
    stage.local.create_namespace(namespace).await?;
    let metadata = json!({ "name": "rule", "namespace": namespace });
    stage
        .apply(&json!({ "apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec }))
        .await
}

async fn every_container_can_meet_a_quota(stage: &Stage) -> Result<()> {
    let hard = json!({ "hard": { "limits.cpu": "10", "limits.memory": "10Gi" } });
    add_rule(stage, "quota", "ResourceQuota", hard).await?;
    let limits = json!({ "limits": { "cpu": "10m", "memory": "64Mi" } });
    let manifest =
        small("nebula", 1).in_namespace("quota").spec(everywhere(json!({ "resources": limits })));
    let manifest = manifest.spec(json!({
        "logRotate": {},
        "coredumpPreservation": { "volumeSpecs": claim("1Gi", None) },
        "helperResources": limits,
        "enableBR": true,
        "agent": { "resources": limits },
        "exporter": { "image": "exporter", "resources": limits },
        "console": { "resources": limits },
    }));
    let cluster = stage.ready(&manifest).await?;
    until("the three daemons, the exporter and the console", || async {
        let pods = cluster.api::<Pod>().list(&Default::default()).await?.items;
        ensure!(pods.len() == 5, "{} pods", pods.len());
        Ok(())
    })
    .await
}

async fn the_block_cache_follows_a_limit_from_a_limit_range(stage: &Stage) -> Result<()> {
    let limits = json!({ "limits": [{ "type": "Container", "default": { "memory": "512Mi" } }] });
    add_rule(stage, "limited", "LimitRange", limits).await?;
    let own = json!({ "metad": { "config": { "rocksdb_block_cache": 300 } } });
    let cluster = stage.ready(&small("nebula", 1).in_namespace("limited").spec(own)).await?;
    let caches = [
        cluster.flag(Storaged, 0, "rocksdb_block_cache")?,
        cluster.flag(Metad, 0, "rocksdb_block_cache")?,
    ];
    ensure!(caches == ["128", "300"], "{caches:?}");
    Ok(())
}

async fn names_a_user(cluster: &Cluster) -> Result<bool> {
    Ok(json!(cluster.pod(Storaged, 0).await?.spec).to_string().contains("runAsUser"))
}

async fn openshift_picks_the_ids_of_new_clusters(stage: &mut Stage, older: &Cluster) -> Result<()> {
    older.wait_ready().await?;
    let pods = older.pod_uids().await?;
    stage.apply(&openshift_crd()).await?;
    until("the group to be listed", || async {
        let groups = stage.local.client().list_api_groups().await?.groups;
        ensure!(groups.iter().any(|group| group.name == "security.openshift.io"));
        Ok(())
    })
    .await?;

    stage.start_operator(&[])?;
    let newer = stage.ready(&small("newer", 1)).await?;
    older.let_operator_look().await?;
    older.ensure_replaced(&pods, &[]).await?;
    let keeps_its_ids = async |cluster: &Cluster, fixed: bool| {
        cluster.edit(json!({ "suspend": true })).await?;
        cluster.wait_reason("Suspended", &[]).await?;
        cluster.edit(json!({ "suspend": null })).await?;
        cluster.wait_ready().await?;
        ensure!(names_a_user(cluster).await? == fixed, "{} has the wrong ids", cluster.name);
        Ok(())
    };
    play!(keeps_its_ids(older, true), keeps_its_ids(&newer, false))
}
