//! Growing, labelling, adding and keeping volumes.

use anyhow::{Result, ensure};
use k8s_openapi::api::{core::v1::PersistentVolumeClaim, storage::v1::StorageClass};
use kube::{Api, ResourceExt, api::Patch};
use nebula_crds::{
    Component::{Graphd, Metad, Storaged},
    NebulaCluster,
};
use nebula_local_cluster::VolumeTopology;
use nebula_scenarios::{Cluster, Stage};
use serde_json::{Value, json};

use crate::{
    play,
    setup::{claim, small, with_data},
    user::{User, until},
};

#[tokio::test]
async fn volumes_follow_the_spec_where_they_can() -> Result<()> {
    let mut stage = Stage::with_room(3).await?;
    every_claim_grows_though_the_operator_restarts(&mut stage).await?;
    play!(
        growth_is_done_only_when_the_capacity_is_there(&stage),
        a_refused_change_blocks_nothing_else(&stage),
        labels_are_patched_and_a_log_volume_takes_a_suspend(&stage),
        claims_are_kept_or_deleted_as_asked(&stage),
    )
}

fn data(size: &str, class: &str) -> Value {
    json!({ "storaged": { "dataVolumeClaims": [claim(size, Some(class))] } })
}

async fn ensure_size(cluster: &Cluster, name: &str, size: &str) -> Result<()> {
    let claim = json!(cluster.api::<PersistentVolumeClaim>().get(name).await?);
    let sizes = [
        &claim["spec"]["resources"]["requests"]["storage"],
        &claim["status"]["capacity"]["storage"],
    ];
    ensure!(sizes == [size; 2], "{name} asks for and has {sizes:?}, not {size}");
    Ok(())
}

async fn every_claim_grows_though_the_operator_restarts(stage: &mut Stage) -> Result<()> {
    stage.local.add_storage_class("elastic", VolumeTopology::Node).await?;
    let cluster = with_data(stage, &small("grown", 3).spec(data("10Gi", "elastic"))).await?;
    let (pods, claims) = (cluster.pod_uids().await?, cluster.claim_uids().await?);

    cluster.edit(data("15Gi", "elastic")).await?;
    until("the first claim to grow", || {
        ensure_size(&cluster, "storaged-data-grown-storaged-0", "15Gi")
    })
    .await?;
    stage.start_operator(&[])?;
    cluster.wait_ready().await?;

    // Now a claim that starts at the old size could never reach the new one.
    let fixed = Patch::Merge(json!({ "allowVolumeExpansion": false }));
    Api::<StorageClass>::all(stage.local.client())
        .patch("elastic", &Default::default(), &fixed)
        .await?;
    cluster.scale(4).await?;
    cluster.settle_on(4).await?;
    for ordinal in 0..4 {
        ensure_size(&cluster, &format!("storaged-data-grown-storaged-{ordinal}"), "15Gi").await?;
    }
    cluster.ensure_claims_kept(&claims).await?;
    cluster.ensure_replaced(&pods, &[]).await
}

async fn growth_is_done_only_when_the_capacity_is_there(stage: &Stage) -> Result<()> {
    // The provisioner grows only the volumes that it made.
    let name = "metad-data-slow-metad-0";
    let by_hand = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": { "name": "by-hand" },
        "spec": {
            "claimRef": { "namespace": "default", "name": name },
            "capacity": { "storage": "2Gi" },
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": "standard",
            "csi": { "driver": "by-hand", "volumeHandle": "by-hand" },
        },
    });
    stage.apply(&by_hand).await?;
    let cluster = stage.ready(&small("slow", 1)).await?;
    let claims = cluster.api::<PersistentVolumeClaim>();

    cluster.edit(json!({ "metad": { "dataVolumeClaim": claim("3Gi", None) } })).await?;
    cluster.wait_reason("GrowingVolumes", &[name]).await?;
    cluster.let_operator_look().await?;
    ensure!(json!(claims.get(name).await?)["spec"]["resources"]["requests"]["storage"] == "3Gi");
    let status = cluster.status().await?;
    ensure!(!status.is("Ready") && status.metad.volume.is_some_and(|v| !v.provisioned_done));

    let grown = Patch::Merge(json!({ "status": { "capacity": { "storage": "3Gi" } } }));
    claims.patch_status(name, &Default::default(), &grown).await?;
    ensure!(cluster.wait_ready().await?.metad.volume.is_some_and(|v| v.provisioned_done));
    Ok(())
}

async fn a_refused_change_blocks_nothing_else(stage: &Stage) -> Result<()> {
    stage.local.add_fixed_size_storage_class("fixed", VolumeTopology::Node).await?;
    let cluster = stage.ready(&small("refused", 1).spec(data("10Gi", "fixed"))).await?;
    let (claims, name) = (cluster.claim_uids().await?, "storaged-data-refused-storaged-0");

    for (round, change, refusal) in [
        (2, data("5Gi", "fixed"), "cannot shrink from 10Gi"),
        (3, data("10Gi", "standard"), "cannot leave StorageClass `fixed`"),
        (4, data("20Gi", "fixed"), "cannot grow in StorageClass `fixed`"),
    ] {
        cluster.edit(change).await?;
        cluster.wait_reason("VolumeChangeRefused", &[name, refusal]).await?;
        ensure!(cluster.status().await?.is("Degraded"));

        let (old, size) = (cluster.pod(Storaged, 0).await?, format!("{round}Gi"));
        let other_work = json!({
            "graphd": { "replicas": round },
            "storaged": { "logVolumeClaim": claim(&size, None), "config": { "num_io_threads": round } },
        });
        cluster.edit(other_work).await?;
        cluster.wait_successor(&old).await?;
        until(&format!("other work beside `{refusal}`"), || async {
            cluster.pod(Graphd, round - 1).await?;
            ensure_size(&cluster, "storaged-log-refused-storaged-0", &size).await
        })
        .await?;
        ensure_size(&cluster, name, "10Gi").await?;
    }
    cluster.edit(data("10Gi", "fixed")).await?;
    cluster.wait_ready().await?;
    cluster.ensure_claims_kept(&claims).await
}

async fn labels_are_patched_and_a_log_volume_takes_a_suspend(stage: &Stage) -> Result<()> {
    let labels = |labels| json!({ "metad": { "labels": labels } });
    let manifest = small("logs", 1).spec(labels(json!({ "team": "red", "tier": "gold" })));
    let cluster = stage.ready(&manifest).await?;
    let (pods, claims) = (cluster.pod_uids().await?, cluster.claim_uids().await?);

    cluster.edit(labels(json!({ "team": "blue", "tier": null }))).await?;
    cluster.wait_ready().await?;
    let (pod, held) = (cluster.pod(Metad, 0).await?, cluster.claims(Metad).await?);
    for labels in [pod.labels(), held[&0][0].labels()] {
        ensure!(labels.get("team").is_some_and(|team| team == "blue"), "{labels:?}");
        ensure!(!labels.contains_key("tier"), "{labels:?}");
    }

    cluster.edit(json!({ "metad": { "logVolumeClaim": claim("1Gi", None) } })).await?;
    cluster.wait_reason("VolumeNeedsSuspend", &["metad", "spec.suspend"]).await?;
    cluster.let_operator_look().await?;
    cluster.ensure_replaced(&pods, &[]).await?;
    cluster.edit(json!({ "suspend": true })).await?;
    cluster.wait_reason("Suspended", &[]).await?;
    cluster.edit(json!({ "suspend": null })).await?;
    cluster.settle_on(1).await?;

    ensure_size(&cluster, "metad-log-logs-metad-0", "1Gi").await?;
    let mounts =
        json!(cluster.pod(Metad, 0).await?)["spec"]["containers"][0]["volumeMounts"].clone();
    ensure!(mounts.to_string().contains("metad-log"), "{mounts}");
    cluster.ensure_claims_kept(&claims).await
}

async fn claims_are_kept_or_deleted_as_asked(stage: &Stage) -> Result<()> {
    let keeps = small("keeps", 2).spec(json!({ "storaged": { "scaleInVolumePolicy": "Retain" } }));
    let deletes = small("deletes", 2).spec(json!({ "enablePVReclaim": true }));
    let (keeps, deletes) = tokio::try_join!(stage.ready(&keeps), stage.ready(&deletes))?;
    let kept = keeps.claim_uids().await?;

    for cluster in [&keeps, &deletes] {
        cluster.create_space("people", 4, 1).await?;
        cluster.scale(1).await?;
    }
    keeps.wait_ready().await?;
    deletes.settle_on(1).await?;

    for cluster in [&keeps, &deletes] {
        let clusters = cluster.api::<NebulaCluster>();
        clusters.delete(&cluster.name, &Default::default()).await?;
        until("the cluster and its pods to go", || async {
            ensure!(clusters.get_opt(&cluster.name).await?.is_none());
            ensure!(cluster.pod_uids().await?.is_empty());
            Ok(())
        })
        .await?;
    }
    let left = deletes.claim_uids().await?;
    ensure!(left.is_empty(), "{left:?}");
    keeps.ensure_claims_kept(&kept).await
}
