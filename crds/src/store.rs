//! Where backups are kept, and the Jobs that reach it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, Container, EnvVar, LocalObjectReference, Toleration, Volume, VolumeMount,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Embedded, Resources};

/// Where backups are kept. Exactly one of the three is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Store {
    /// A bucket in S3, or in a service that is compatible with it.
    pub s3: Option<S3Store>,
    /// A bucket in Google Cloud Storage.
    pub gs: Option<GoogleStore>,
    /// A PersistentVolumeClaim.
    pub volume: Option<VolumeStore>,
}

/// A bucket in S3.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct S3Store {
    /// The bucket, and after a slash any prefix, such as `backups/graph`.
    pub bucket: String,
    /// Its region. Default: us-east-1.
    pub region: Option<String>,
    /// The service's URL, such as `https://minio.example.com:9000`. Default: Amazon's.
    pub endpoint: Option<String>,
    /// A Secret with the keys `access_key` and `secret_key`. Default: the pod's workload identity.
    pub secret_name: Option<String>,
    /// A Secret whose key `ca.crt` has the authority that signed the endpoint's certificate.
    pub ca_secret_name: Option<String>,
}

/// A bucket in Google Cloud Storage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GoogleStore {
    /// The bucket, and after a slash any prefix, such as `backups/graph`.
    pub bucket: String,
    /// Accepted for compatibility: a bucket is found by its name alone.
    pub location: Option<String>,
    /// A Secret whose key `credentials` has a service account's JSON key. Default: the pod's workload identity.
    pub secret_name: Option<String>,
}

/// A PersistentVolumeClaim that holds backups.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeStore {
    /// The claim. Every node with a metad or storaged must be able to mount it.
    pub claim_name: String,
    /// A folder in it. Default: its root.
    pub path: Option<String>,
}

/// Settings of the Jobs that move the files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobSettings {
    /// The Jobs' ServiceAccount, for a workload identity. They get an API token only when this is set.
    pub service_account_name: Option<String>,
    /// Secrets for pulling the operator's image, besides the cluster's.
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
    /// Resources of each Job. Default: requests of 50m CPU and 128Mi.
    pub resources: Option<Resources>,
    /// Environment variables of each Job, such as `HTTPS_PROXY`.
    pub env: Option<Vec<Embedded<EnvVar>>>,
    /// Annotations of the Jobs' pods.
    pub pod_annotations: Option<BTreeMap<String, String>>,
    /// Node labels for the Jobs that mount no data volume. In a restore, it replaces the cluster's too.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// The affinity of the Jobs that mount no data volume. In a restore, it replaces the cluster's too.
    pub affinity: Option<Embedded<Affinity>>,
    /// Tolerations of the Jobs, besides the database pods'. In a restore, they replace the cluster's.
    pub tolerations: Option<Vec<Toleration>>,
    /// Containers that run before each Job's own.
    pub init_containers: Option<Vec<Embedded<Container>>>,
    /// Containers that run beside each Job's own, and are stopped when it ends.
    pub sidecar_containers: Option<Vec<Embedded<Container>>>,
    /// More volumes.
    pub volumes: Option<Vec<Embedded<Volume>>>,
    /// More mounts of each Job's own container.
    pub volume_mounts: Option<Vec<Embedded<VolumeMount>>>,
}
