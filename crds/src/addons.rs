//! What can run beside the database.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    core::v1::{EnvVar, PodSecurityContext, SecurityContext, VolumeMount},
    networking::v1::NetworkPolicyPeer,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Embedded, GoDuration, PodSettings, Resources, StorageClaim};

/// A Prometheus exporter for the daemons' statistics.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Exporter {
    /// Its pods.
    #[serde(flatten)]
    pub pods: PodSettings,
    /// The most scrapes served at once. Default: 40.
    pub max_requests: Option<i32>,
    /// Exports only the metrics that match.
    pub collect_regex: Option<String>,
    /// Leaves out the metrics that match.
    pub ignore_regex: Option<String>,
    /// The port of `/metrics`. Default: 9100.
    pub http_port: Option<i32>,
}

/// A pod that runs nebula-console.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Console {
    /// The database user. Default: root.
    pub username: Option<String>,
    /// The password, in plain text. Default: nebula. For a user of `auth`, that Secret is taken instead.
    pub password: Option<String>,
    /// The password, from a Secret. It takes the place of `password`.
    pub password_secret_ref: Option<SecretKey>,
    /// The image. Default: vesoft/nebula-console.
    pub image: Option<String>,
    /// The image's tag. Default: latest.
    pub version: Option<String>,
    /// Node labels that the pod requires, besides the cluster's.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// Its resources.
    pub resources: Option<Resources>,
    /// More pod labels.
    pub labels: Option<BTreeMap<String, String>>,
    /// More pod annotations.
    pub annotations: Option<BTreeMap<String, String>>,
    /// Replaces its container's security context.
    pub security_context: Option<Embedded<SecurityContext>>,
    /// Fields of the pod's security context.
    pub pod_security_context: Option<Embedded<PodSecurityContext>>,
}

/// One value in a Secret of the cluster's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The Secret.
    pub name: String,
    /// The key in it.
    pub key: String,
}

/// The backup agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    /// The image. Default: vesoft/nebula-agent.
    pub image: Option<String>,
    /// The image's tag. Default: latest.
    pub version: Option<String>,
    /// Its resources.
    pub resources: Option<Resources>,
    /// Its environment variables.
    pub env: Option<Vec<Embedded<EnvVar>>>,
    /// More mounts.
    pub volume_mounts: Option<Vec<Embedded<VolumeMount>>>,
    /// The transfer limit in Mbps. Default: 0, no limit.
    pub rate_limit: Option<i32>,
    /// Seconds between heartbeats. Default: 60.
    pub heartbeat_interval: Option<i32>,
}

/// Log rotation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogRotate {
    /// How many old files to keep. Default: 5.
    pub rotate: Option<i32>,
    /// The size at which a file is rotated, in bytes or with k, M or G. Default: 200M, or less if the log volume would not hold the files.
    pub size: Option<String>,
}

/// Core dumps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CoredumpPreservation {
    /// The volume that holds them.
    pub volume_specs: Option<StorageClaim>,
    /// How long each is kept, at least 1m. Default: 72h.
    pub max_time_kept: Option<GoDuration>,
}

/// The Secrets that hold TLS certificates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SslCerts {
    /// The Secret with the daemons' certificate and key.
    pub server_secret: Option<String>,
    /// The certificate's key in `serverSecret`. Default: tls.crt.
    pub server_cert: Option<String>,
    /// The private key's key in `serverSecret`. Default: tls.key.
    pub server_key: Option<String>,
    /// The Secret with the certificate and key of the operator, the agent and the console.
    pub client_secret: Option<String>,
    /// The certificate's key in `clientSecret`. Default: tls.crt.
    pub client_cert: Option<String>,
    /// The private key's key in `clientSecret`. Default: tls.key.
    pub client_key: Option<String>,
    /// The Secret with the authorities that sign the daemons' certificate.
    pub ca_secret: Option<String>,
    /// The bundle's key in `caSecret`. Default: ca.crt.
    pub ca_cert: Option<String>,
    /// The Secret with the authorities that sign client certificates, for the enterprise edition.
    #[serde(rename = "clientCASecret")]
    pub client_ca_secret: Option<String>,
    /// The bundle's key in `clientCASecret`. Default: ca.crt.
    #[serde(rename = "clientCACert")]
    pub client_ca_cert: Option<String>,
    /// Accepts any certificate from the daemons.
    pub insecure_skip_verify: Option<bool>,
    /// The name that the daemons' certificate must have. Default: each pod's DNS name.
    pub server_name: Option<String>,
    /// Mounts the server certificate and the authorities in the daemons that use TLS.
    pub auto_mount_server_certs: Option<bool>,
}

/// Who may reach the cluster's pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkPolicy {
    /// Who may query graphd. Default: anyone.
    pub clients: Option<Vec<Embedded<NetworkPolicyPeer>>>,
    /// Who else may reach every port, such as bulk loaders and backup jobs.
    pub trusted: Option<Vec<Embedded<NetworkPolicyPeer>>>,
}
