//! Finds out which cluster and store are meant.

use anyhow::{Context, Result};
use kube::api::DynamicObject;
use nebula_crds::{GoogleStore, NebulaBackupSpec, S3Store, Store, VolumeStore};
use nebula_operator::{schedule, store::check_settings, transfer::path_of};
use serde::Deserialize;

use super::backups_in;
use crate::kubernetes::{Kubernetes, object_name};

#[derive(clap::Args)]
#[command(
    next_help_heading = "Store (default: that of the cluster's schedule, or of its last good backup)"
)]
#[group(id = "settings")]
pub(super) struct Arguments {
    /// The cluster. Default: the only one in the namespace.
    #[arg(long, global = true, value_parser = object_name, value_name = "NAME")]
    cluster: Option<String>,
    /// A bucket in S3 or a compatible service, and after a slash any prefix.
    #[arg(long, global = true, value_name = "BUCKET", conflicts_with_all = ["gs", "claim"])]
    s3: Option<String>,
    /// The S3 service's URL.
    #[arg(long, global = true, value_name = "URL", requires = "s3")]
    endpoint: Option<String>,
    /// The S3 bucket's region.
    #[arg(long, global = true, requires = "s3")]
    region: Option<String>,
    /// A Secret whose `ca.crt` has signed the endpoint's certificate.
    #[arg(long, global = true, value_name = "NAME", requires = "s3")]
    ca_secret: Option<String>,
    /// A bucket in Google Cloud Storage, and after a slash any prefix.
    #[arg(long, global = true, value_name = "BUCKET", conflicts_with = "claim")]
    gs: Option<String>,
    /// A PersistentVolumeClaim, and after a slash any folder.
    #[arg(long, global = true, value_name = "NAME")]
    claim: Option<String>,
    /// The Secret with the bucket's keys.
    #[arg(long, global = true, value_name = "NAME")]
    secret: Option<String>,
    /// The ServiceAccount whose workload identity may use the bucket.
    #[arg(long, global = true, value_name = "NAME")]
    service_account: Option<String>,
}

impl Arguments {
    pub(super) async fn resolve(self, kubernetes: &Kubernetes) -> Result<NebulaBackupSpec> {
        let cluster = match self.cluster.clone() {
            Some(name) => name,
            None => kubernetes.cluster(None).await.context("give --cluster")?.names.cluster,
        };
        let mut spec = NebulaBackupSpec::default();
        spec.config.store = self.store();
        if spec.config.store == Store::default() {
            spec = in_use(kubernetes, &cluster).await.with_context(|| {
                format!("cluster {cluster} has no schedule and no good backup; name a store with --s3, --gs or --claim")
            })?;
        }
        check_settings(&spec.config.store)?;
        spec.config.cluster_name = cluster;
        spec.jobs.service_account_name = self.service_account.or(spec.jobs.service_account_name);
        Ok(spec)
    }

    fn store(&self) -> Store {
        let secret_name = self.secret.clone();
        Store {
            s3: self.s3.clone().map(|bucket| S3Store {
                bucket,
                region: self.region.clone(),
                endpoint: self.endpoint.clone(),
                secret_name: secret_name.clone(),
                ca_secret_name: self.ca_secret.clone(),
            }),
            gs: self.gs.clone().map(|bucket| GoogleStore { bucket, location: None, secret_name }),
            volume: self.claim.as_ref().map(|claim| {
                let (name, path) = claim.split_once('/').unwrap_or((claim, ""));
                VolumeStore { claim_name: name.into(), path: Some(path.into()) }
            }),
        }
    }
}

/// The settings with which a cluster of this namespace is backed up already.
async fn in_use(kubernetes: &Kubernetes, cluster: &str) -> Option<NebulaBackupSpec> {
    let namespace = &kubernetes.namespace;
    let schedules =
        kubernetes.api.list::<DynamicObject>(&path_of(schedule::KIND, namespace), &[]).await;
    let templates =
        schedules.iter().flatten().map(|schedule| &schedule.data["spec"]["backupTemplate"]);
    let backups = backups_in(kubernetes, namespace).await.into_iter().rev();
    let good =
        backups.filter(|backup| backup.status.transfer.is_complete()).map(|backup| backup.spec);
    let mut specs =
        templates.filter_map(|template| NebulaBackupSpec::deserialize(template).ok()).chain(good);
    specs.find(|spec| {
        super::cluster_of(&spec.config, namespace) == (namespace.clone(), cluster.into())
    })
}
