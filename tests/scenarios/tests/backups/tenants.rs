//! What an object in one namespace may do in another, and what its author may ask for.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, Config, config::Kubeconfig};
use nebula_crds::NebulaCluster;
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Bucket, Manifest, Transfer, patience};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::site::{Site, jobs_in, until};

const POLICIES: &str = include_str!("../../../../config/admission-policy.yaml");

#[tokio::test]
async fn no_one_gains_a_right_through_a_backup() -> Result<()> {
    let site = Site::start().await?;
    tokio::try_join!(
        another_namespace_needs_consent(&site),
        the_policy_asks_for_the_authors_rights(&site)
    )
    .map(drop)
}

async fn another_namespace_needs_consent(site: &Site) -> Result<()> {
    let cluster = site.cluster("owner", Manifest::with_hosts(1)).await?;
    site.namespace("backup-team").await?;
    let outsider = site.handle("backup-team", "nebula");
    outsider.api::<Secret>().delete(Bucket::SECRET, &Default::default()).await?;
    let elsewhere = json!({ "cleanBackupData": true, "config": { "clusterNamespace": "owner" } });
    let backup = outsider.back_up("theirs", &site.bucket.store(""), elsewhere).await?;
    let allow = |list: &str| json!({ "metadata": { "annotations": { "nebula-graph.io/allow-backups-from": list } } });
    cluster.patch::<NebulaCluster>("nebula", allow("backup, team")).await?;
    backup.wait_reason("WaitingForCluster", &["allow-backups-from=backup-team"]).await?;
    ensure!(jobs_in(&cluster).await?.is_empty(), "a Job ran without consent");

    cluster.patch::<NebulaCluster>("nebula", allow("other, backup-team")).await?;
    backup.wait_complete().await?;
    ensure!(!jobs_in(&cluster).await?.is_empty(), "the Jobs did not run beside the cluster");

    // With the consent gone, the cluster's Secret is not used again, even to delete.
    cluster.patch::<NebulaCluster>("nebula", allow("")).await?;
    backup.delete().await?;
    until("its Jobs to go", || async { Ok(jobs_in(&cluster).await?.is_empty()) }).await?;
    ensure!(
        !site.bucket.list("owner/nebula/v1/backups").await?.is_empty(),
        "the backup was deleted"
    );
    Ok(())
}

async fn the_policy_asks_for_the_authors_rights(site: &Site) -> Result<()> {
    for document in serde_yaml::Deserializer::from_str(POLICIES) {
        site.stage.apply(&Value::deserialize(document)?).await?;
    }
    let (rbac, metadata) =
        ("rbac.authorization.k8s.io", json!({ "name": "clerk", "namespace": "default" }));
    let kinds = ["nebulabackups", "nebulacronbackups", "nebularestores"];
    for object in [
        json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata }),
        json!({
            "apiVersion": format!("{rbac}/v1"), "kind": "Role", "metadata": metadata,
            "rules": [{ "apiGroups": ["apps.nebula-graph.io"], "resources": kinds, "verbs": ["*"] }],
        }),
        json!({
            "apiVersion": format!("{rbac}/v1"), "kind": "RoleBinding", "metadata": metadata,
            "roleRef": { "apiGroup": rbac, "kind": "Role", "name": "clerk" },
            "subjects": [{ "kind": "ServiceAccount", "name": "clerk", "namespace": "default" }],
        }),
    ] {
        site.stage.apply(&object).await?;
    }
    let file = Kubeconfig::read_from(
        site.stage.local.service_account_kubeconfig("default", "clerk").await?,
    )?;
    let mut config = Config::from_custom_kubeconfig(file, &Default::default()).await?;
    config.proxy_url = None;
    let clerk = Client::try_from(config)?;

    // The cluster and the Secret do not exist, so nothing comes of an object that is admitted.
    let mut config = site.bucket.store("");
    config["clusterName"] = json!("absent");
    let with_account = json!({ "config": config, "serviceAccountName": "admin" });
    let mut restore = json!({ "config": config });
    restore["config"]["backupName"] = json!("latest");
    let cases = [
        ("NebulaRestore", restore, "the right to create one"),
        ("NebulaBackup", with_account.clone(), "setting serviceAccountName"),
        (
            "NebulaCronBackup",
            json!({ "schedule": "@yearly", "backupTemplate": with_account }),
            "setting serviceAccountName",
        ),
    ];
    for (kind, spec, words) in cases {
        // The policy takes a moment to come into force.
        wait_for(&format!("the {kind} to be refused"), patience(), || async {
            match Transfer::create(clerk.clone(), kind, ("default", "asked"), spec.clone()).await {
                Ok(admitted) => {
                    admitted.delete().await.and(Err(anyhow::anyhow!("it was admitted")))
                }
                Err(error) if format!("{error:#}").contains(words) => Ok(()),
                Err(error) => Err(error),
            }
        })
        .await?;
        Transfer::create(site.stage.local.client(), kind, ("default", "by-admin"), spec).await?;
    }
    Transfer::create(clerk, "NebulaBackup", ("default", "plain"), json!({ "config": config }))
        .await
        .map(drop)
}
