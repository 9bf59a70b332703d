//! Restores that must not make a cluster that serves.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use nebula_crds::{Component, NebulaCluster};
use nebula_scenarios::{Cluster, Manifest};
use object_store::ObjectStoreExt;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::site::{Site, until};

#[tokio::test]
async fn a_restore_spares_what_exists_and_serves_nothing_damaged() -> Result<()> {
    let site = &Site::start().await?;
    let source = &site.cluster("db", Manifest::with_hosts(1)).await?;
    for prefix in ["good", "damaged", "hostile"] {
        source
            .back_up(prefix, &site.bucket.store(prefix), json!({}))
            .await?
            .wait_complete()
            .await?;
    }
    tokio::try_join!(
        what_exists_is_left_alone(site, source),
        wrong_settings_are_named(site, source),
        damage_is_named(site, source),
        a_manifest_grants_no_right(site, source),
    )
    .map(drop)
}

async fn claims_of(cluster: &Cluster) -> Result<usize> {
    Ok(cluster.claims(Component::Storaged).await?.len()
        + cluster.claims(Component::Metad).await?.len())
}

async fn what_exists_is_left_alone(site: &Site, source: &Cluster) -> Result<()> {
    let (store, remove) = (site.bucket.store("good"), json!({ "autoRemoveFailed": true }));
    let processes = source.processes().await?;
    let onto_itself = source.restore_from(source, &store, remove.clone()).await?;
    onto_itself.wait_reason("AlreadyExists", &["cluster nebula exists", "newClusterName"]).await?;
    onto_itself.delete().await?;
    ensure!(source.processes().await? == processes && claims_of(source).await? == 2);

    let name = "storaged-data-kept-storaged-7";
    site.stage
        .apply(&json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": name, "namespace": "db" },
            "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } },
        }))
        .await?;
    let onto_a_claim = site.handle("db", "kept").restore_from(source, &store, remove).await?;
    onto_a_claim.wait_reason("AlreadyExists", &[name]).await?;
    onto_a_claim.delete().await?;
    ensure!(
        source
            .api::<PersistentVolumeClaim>()
            .get(name)
            .await?
            .metadata
            .deletion_timestamp
            .is_none()
    );
    Ok(())
}

async fn wrong_settings_are_named(site: &Site, source: &Cluster) -> Result<()> {
    let cases = [
        (
            json!({ "config": { "backupName": "BACKUP_2024_02_19_06_17_01" } }),
            "UnknownFormat",
            "enterprise edition",
        ),
        (
            json!({ "config": { "backupName": "2020-01-01-000000-00000000" } }),
            "BackupNotFound",
            "that cluster has 20",
        ),
        (
            json!({ "config": { "clusterNamespace": "elsewhere" } }),
            "BackupNotFound",
            "backups of db/nebula",
        ),
        (
            json!({ "overrides": { "storaged": { "replicas": "three" } } }),
            "InvalidSpec",
            "overrides.storaged",
        ),
    ];
    for (index, (change, reason, words)) in cases.into_iter().enumerate() {
        let target = site.handle("db", &format!("wrong-{index}"));
        target
            .restore_from(source, &site.bucket.store("good"), change)
            .await?
            .wait_reason(reason, &[words])
            .await?;
        ensure!(
            target.api::<NebulaCluster>().get_opt(&target.name).await?.is_none(),
            "a cluster was made"
        );
    }
    Ok(())
}

async fn damage_is_named(site: &Site, source: &Cluster) -> Result<()> {
    let pieces = site.bucket.list("damaged/db/nebula/v1/pieces").await?;
    let piece = pieces.iter().find(|piece| piece.size == 50_000).context("no such piece")?;
    site.bucket.objects.put(&piece.location, vec![7; 50_000].into()).await?;

    for (name, removes) in [("kept-to-look-at", false), ("removed", true)] {
        let target = site.handle("db", name);
        let restore = target
            .restore_from(
                source,
                &site.bucket.store("damaged"),
                json!({ "autoRemoveFailed": removes }),
            )
            .await?;
        restore
            .wait_reason("Damaged", &["nebula/1/data/000001.sst", "storaged-0", "altered"])
            .await?;
        if !removes {
            target.wait_reason("Restoring", &["volumes"]).await?;
            let pods = target
                .api::<Pod>()
                .list(
                    &kube::api::ListParams::default().labels("statefulset.kubernetes.io/pod-name"),
                )
                .await?;
            ensure!(
                !pods.iter().any(|pod| pod.metadata.name.iter().any(|it| it.starts_with(name))),
                "a daemon was started"
            );
            ensure!(claims_of(&target).await? == 2, "the claims are gone");
            restore.delete().await?;
        }
        until("the cluster and its claims to go", || async {
            Ok(target.api::<NebulaCluster>().get_opt(name).await?.is_none()
                && claims_of(&target).await? == 0)
        })
        .await?;
    }
    Ok(())
}

async fn a_manifest_grants_no_right(site: &Site, source: &Cluster) -> Result<()> {
    let objects = site.bucket.list("hostile/db/nebula/v1/backups").await?;
    let path = &objects
        .iter()
        .find(|it| it.location.filename() == Some("manifest.json"))
        .context("no manifest")?
        .location;
    let manifest: Value =
        serde_json::from_slice(&site.bucket.objects.get(path).await?.bytes().await?)?;
    let mut backup = manifest["backup"].clone();
    nebula_scenarios::merge(
        &mut backup["spec"],
        &json!({
            "coredumpPreservation": {},
            "exporter": { "image": "anything" },
            "storaged": {
                "serviceAccountName": "admin",
                "securityContext": { "privileged": true },
                "volumes": [{ "name": "host", "hostPath": { "path": "/" } }],
            },
            "graphd": { "service": { "type": "LoadBalancer" } },
        }),
    );
    let digest = format!("{:x}", Sha256::digest(backup.to_string()));
    let forged = json!({ "format": 1, "sha256": digest, "backup": backup });
    site.bucket.objects.put(path, forged.to_string().into()).await?;

    let target = site.handle("db", "tame");
    let restore = target.restore_from(source, &site.bucket.store("hostile"), json!({})).await?;
    let warnings = restore.wait_complete().await?.transfer.warnings.join(" ");
    ensure!(warnings.contains("storaged.serviceAccountName"), "{warnings}");
    let spec = |cluster: NebulaCluster| cluster.spec;
    let clusters = source.api::<NebulaCluster>();
    ensure!(
        spec(clusters.get("tame").await?) == spec(clusters.get("nebula").await?),
        "the spec has more than the source's"
    );

    // A cluster that has served is no longer its restore's to delete.
    restore.delete().await?;
    ensure!(
        clusters.get("tame").await?.metadata.deletion_timestamp.is_none()
            && claims_of(&target).await? == 2
    );
    Ok(())
}
