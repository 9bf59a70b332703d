//! A cluster is backed up, lost, and restored from the store alone.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim};
use kube::{Api, ResourceExt};
use nebula_crds::{Component::Storaged, NebulaCluster};
use nebula_local_cluster::{NETWORK_STORAGE_CLASS, NodeSpec, VolumeTopology, ZONAL_STORAGE_CLASS};
use nebula_scenarios::{Bucket, Manifest, ZONES};
use object_store::ObjectStoreExt;
use serde_json::json;

use crate::{
    authority::{Authority, bundle},
    site::{SPACE, Site, jobs_in, until},
};

const PASSWORD: &str = "hunter2-in-a-variable";

#[tokio::test]
async fn zones_tls_and_two_volumes_come_back_under_other_names() -> Result<()> {
    let site = Site::start().await?;
    let (local, authority) = (&site.stage.local, Authority::new("private")?);
    let (ip, trust) = (local.api_address().ip(), bundle(&[&authority]));
    let own = authority.issue(&[&ip.to_string()])?;
    let tls = [&own["tls.crt"], &own["tls.key"], &trust["ca.crt"]]
        .map(|pem| pem.as_str().unwrap_or_default());
    let bucket = Bucket::start(local.folder(), (ip, 9443).into(), Some(tls)).await?;
    let mut store = bucket.store("graph/prod");
    store["s3"]["caSecretName"] = json!("ca");
    for namespace in ["old", "new"] {
        site.namespace(namespace).await?;
        site.secret(namespace, "ca", &trust).await?;
        site.secret(namespace, "server", &authority.issue(&["nebula.test"])?).await?;
    }
    let certificates = json!({ "serverSecret": "server", "caSecret": "ca", "serverName": "nebula.test", "autoMountServerCerts": true });
    let (secure, claim) = (
        json!({ "config": { "enable_ssl": true } }),
        json!({ "resources": { "requests": { "storage": "1Gi" } } }),
    );
    let manifest = Manifest::with_hosts(4).three_metads().zones(&ZONES).in_namespace("old");
    let manifest = manifest
        .spec(json!({ "metad": secure, "storaged": secure, "graphd": secure }))
        .spec(json!({
            "sslCerts": certificates,
            "storaged": { "dataVolumeClaims": [claim, claim] },
            "graphd": { "env": [{ "name": "PASSWORD", "value": PASSWORD }] },
        }));
    let old = site.fill(manifest).await?;
    old.model(|model| model.attach_text_search(SPACE));
    let size = 8 * 50_000 + site.write_everywhere(&old, "000002.sst", 1 << 20).await?;
    let processes = old.processes().await?;

    let as_the_official_sample = json!({ "cleanBackupData": true, "autoRemoveFinished": true, "image": "br-ent", "version": "v3.7.0" });
    let first = old.back_up("first", &store, as_the_official_sample.clone()).await?;
    let status = first.wait_complete().await?;
    ensure!(
        status.kind.as_deref() == Some("full") && status.writes_blocked.is_some(),
        "{status:?}"
    );
    ensure!((size..size + 10_000).contains(&status.transfer.bytes_total), "{status:?}");
    let warnings = status.transfer.warnings.join("\n");
    ensure!(
        ["graphd.env", "sslCerts", "full-text"].iter().all(|it| warnings.contains(it)),
        "{warnings}"
    );
    old.model(|model| {
        let blocked = model.checkpoints().iter().filter(|it| it.was_blocked).count();
        ensure!(blocked == 4, "{:?}", model.checkpoints());
        Ok(())
    })?;
    site.ensure_nothing_is_left(&old).await?;
    ensure!(jobs_in(&old).await?.is_empty(), "autoRemoveFinished left Jobs");

    // One file is new, and one has an old name and new content, as after a rebuild.
    let changed = site.write_everywhere(&old, "000003.sst", 30_000).await?
        + site.write_everywhere(&old, "000001.sst", 40_000).await?;
    let second =
        old.back_up("second", &store, as_the_official_sample).await?.wait_complete().await?;
    ensure!(second.kind.as_deref() == Some("incr"), "{second:?}");
    ensure!((changed..changed + 10_000).contains(&second.bytes_sent.unwrap_or(0)), "{second:?}");
    ensure!(old.processes().await? == processes, "a daemon was restarted");
    let metrics = site.stage.metrics().await?;
    let began = second.transfer.time_started.context("no start")?.0.as_second();
    let series = format!(
        r#"nebula_backup_last_success_timestamp_seconds{{namespace="old",nebula_cluster="nebula",schedule=""}} {began}"#
    );
    ensure!(metrics.contains(&series), "{metrics}");

    let pieces = bucket.list("graph/prod/old/nebula/v1/pieces").await?.len();
    first.delete().await?;
    let left = bucket.list("graph/prod/old/nebula/v1/pieces").await?.len();
    ensure!(left == pieces - 8, "of {pieces} pieces, {left} are left");
    let files = site.files(&old).await?;
    site.stage.ensure_clean_log()?;
    let namespaces = Api::<Namespace>::all(local.client());
    namespaces.delete("old", &Default::default()).await?;
    until("the namespace to go", || async { Ok(namespaces.get_opt("old").await?.is_none()) })
        .await?;

    local.add_node(NodeSpec::new("node-d").zone("d")).await?;
    let new = site.handle("new", "phoenix");
    let changes = json!({
        "zones": { "c": "d" },
        "storageClassName": ZONAL_STORAGE_CLASS,
        "overrides": { "sslCerts": certificates, "storaged": { "resources": { "requests": { "cpu": "500m" } } } },
    });
    let restored = new.restore_from(&old, &store, changes).await?.wait_complete().await?;
    ensure!(restored.transfer.backup_name == second.transfer.backup_name, "{restored:?}");
    new.settle_on(4).await?;
    ensure!(site.files(&new).await? == files, "the files differ");
    let zones = new.zone_map(Storaged).await?.context("no zone map")?;
    ensure!(zones.values().eq(["a", "b", "d", "a"]), "{zones:?}");
    for claim in new.api::<PersistentVolumeClaim>().list(&Default::default()).await? {
        let class = claim.spec.as_ref().and_then(|spec| spec.storage_class_name.as_deref());
        ensure!(class == Some(ZONAL_STORAGE_CLASS), "{} has class {class:?}", claim.name_any());
    }
    new.model(|model| {
        let leader = model.meta_leader().context("no leader")?;
        ensure!(!model.has_listeners(leader, SPACE)? && !model.has_text_service(leader)?);
        Ok(())
    })?;
    site.ensure_nothing_is_left(&new).await?;
    new.scale(3).await?;
    new.settle_on(3).await?;

    let mut texts = site.stage.operator_log()? + &json!([status, restored]).to_string();
    for object in bucket.list("graph/prod/old/nebula/v1/backups").await? {
        texts += str::from_utf8(&bucket.objects.get(&object.location).await?.bytes().await?)?;
    }
    for secret in [Bucket::ACCESS_KEY, Bucket::SECRET_KEY, PASSWORD] {
        ensure!(!texts.contains(secret), "{secret} is in a log, a status or a manifest");
    }
    Ok(())
}

#[tokio::test]
async fn other_stores_bring_a_cluster_back() -> Result<()> {
    let site = Site::start().await?;
    tokio::try_join!(a_claim_as_the_store(&site), googles_protocol(&site)).map(drop)
}

/// Under the same name, as after the loss of a Kubernetes cluster, no host is renamed.
async fn a_claim_as_the_store(site: &Site) -> Result<()> {
    site.stage.local.add_storage_class(NETWORK_STORAGE_CLASS, VolumeTopology::Anywhere).await?;
    let cluster = site
        .cluster("claim", Manifest::with_hosts(1).spec(json!({ "enablePVReclaim": true })))
        .await?;
    site.stage
        .apply(&json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": "backups", "namespace": "claim" },
            "spec": { "storageClassName": NETWORK_STORAGE_CLASS, "accessModes": ["ReadWriteMany"], "resources": { "requests": { "storage": "1Gi" } } },
        }))
        .await?;
    let store = json!({ "volume": { "claimName": "backups", "path": "/graph/" } });
    cluster.back_up("only", &store, json!({})).await?.wait_complete().await?;
    let files = site.files(&cluster).await?;

    cluster.api::<NebulaCluster>().delete(&cluster.name, &Default::default()).await?;
    until("its claims to go", || async {
        Ok(cluster.api::<PersistentVolumeClaim>().list(&Default::default()).await?.items.len() == 1)
    })
    .await?;
    until("it to go", || async {
        Ok(cluster.api::<NebulaCluster>().get_opt(&cluster.name).await?.is_none())
    })
    .await?;
    cluster.restore_from(&cluster, &store, json!({})).await?.wait_complete().await?;
    ensure!(site.files(&cluster).await? == files, "the files differ");
    ensure!(cluster.copies_on(0) == 8, "the partitions are elsewhere");
    Ok(())
}

/// Google's XML API is S3's with other credentials, so an open bucket of MinIO answers it.
async fn googles_protocol(site: &Site) -> Result<()> {
    let cluster = site.cluster("google", Manifest::with_hosts(2)).await?;
    let resources =
        [format!("arn:aws:s3:::{}", Bucket::NAME), format!("arn:aws:s3:::{}/*", Bucket::NAME)];
    let open = json!({ "Version": "2012-10-17", "Statement": [{ "Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources }] });
    let mut curl = Command::new("curl");
    curl.args([
        "-fsS",
        "--noproxy",
        "*",
        "-X",
        "PUT",
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
        "--data-binary",
        &open.to_string(),
    ]);
    curl.args([
        "-H",
        "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        "--user",
        &format!("{}:{}", Bucket::ACCESS_KEY, Bucket::SECRET_KEY),
    ]);
    let answer = curl.arg(format!("{}/{}?policy=", site.bucket.endpoint, Bucket::NAME)).output()?;
    ensure!(answer.status.success(), "{answer:?}");
    let key = json!({ "gcs_base_url": site.bucket.endpoint, "disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": "" });
    site.secret("google", "gcs", &json!({ "credentials": key.to_string() })).await?;

    let store = json!({ "gs": { "bucket": format!("gs://{}/gcs", Bucket::NAME), "location": "us", "secretName": "gcs" } });
    let backup = cluster.back_up("only", &store, json!({ "cleanBackupData": true })).await?;
    backup.wait_complete().await?;
    let copy = site.handle("google", "copy");
    copy.restore_from(&cluster, &store, json!({})).await?.wait_complete().await?;
    copy.settle_on(2).await?;
    ensure!(site.files(&copy).await? == site.files(&cluster).await?, "the files differ");
    backup.delete().await?;
    let left = site.bucket.list("gcs").await?;
    ensure!(left.is_empty(), "{left:?}");
    Ok(())
}
