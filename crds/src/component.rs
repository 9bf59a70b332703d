//! The settings of metad, storaged and graphd.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::api::core::v1::{
    Affinity, Container, EnvVar, Lifecycle, PodDNSConfig, PodSecurityContext, Probe,
    SecurityContext, Toleration, Volume, VolumeMount,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Config, Embedded, GoDuration, Resources, Spread};

/// One of the three daemons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Component {
    /// The catalogue.
    Metad,
    /// The data.
    Storaged,
    /// The query engine.
    Graphd,
}

impl Component {
    /// All three, in the order in which they are started and updated.
    pub const ALL: [Self; 3] = [Self::Metad, Self::Storaged, Self::Graphd];

    /// The name used in the spec, in labels and in object names.
    pub fn name(self) -> &'static str {
        match self {
            Self::Metad => "metad",
            Self::Storaged => "storaged",
            Self::Graphd => "graphd",
        }
    }

    /// The component of that name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|component| component.name() == name)
    }

    pub(crate) fn default_port(self) -> u16 {
        match self {
            Self::Metad => 9559,
            Self::Storaged => 9779,
            Self::Graphd => 9669,
        }
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The query servers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Graphd {
    /// Its pods.
    #[serde(flatten)]
    pub pods: PodSettings,
    /// Its daemon.
    #[serde(flatten)]
    pub daemon: DaemonSettings,
}

/// The catalogue servers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Metad {
    /// Its pods.
    #[serde(flatten)]
    pub pods: PodSettings,
    /// Its daemon.
    #[serde(flatten)]
    pub daemon: DaemonSettings,
    /// The volume for the catalogue. Without one, it is lost with the pods.
    pub data_volume_claim: Option<StorageClaim>,
    /// The enterprise edition's licence file.
    pub license: Option<License>,
    /// The address of the enterprise edition's licence manager.
    #[serde(rename = "licenseManagerURL")]
    pub license_manager_url: Option<String>,
}

/// The storage servers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Storaged {
    /// Its pods.
    #[serde(flatten)]
    pub pods: PodSettings,
    /// Its daemon.
    #[serde(flatten)]
    pub daemon: DaemonSettings,
    /// The data volumes of each pod. Their number cannot change. Without any, data is lost with the pod.
    #[schemars(length(max = 64))]
    pub data_volume_claims: Option<Vec<StorageClaim>>,
    /// Spreads data and then leaders over new hosts. A scale-in moves data regardless.
    pub enable_auto_balance: Option<bool>,
    /// How long a new pod may stay Pending before data is balanced without it. Default: 5m.
    pub pending_grace_period: Option<GoDuration>,
    /// What becomes of the claims of a pod that is scaled away. Default: Delete.
    pub scale_in_volume_policy: Option<VolumePolicy>,
    /// In zone mode, whether a new pod waits for its zone (Even) or takes any with room (Available). Default: Even.
    pub zone_placement: Option<ZonePlacement>,
    /// How many spaces may move data at once. Default: 10.
    #[schemars(range(min = 1))]
    pub max_concurrent_spaces: Option<i32>,
    /// Restarts a pod without first handing over the partitions that it leads.
    pub enable_force_update: Option<bool>,
    /// Accepted for compatibility: leaders are always handed over in parallel.
    pub concurrent_transfer: Option<bool>,
}

/// What becomes of a volume claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "described variants would turn the schema's enum into a oneOf")]
pub enum VolumePolicy {
    Delete,
    Retain,
}

/// How a new pod gets its zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "described variants would turn the schema's enum into a oneOf")]
pub enum ZonePlacement {
    Even,
    Available,
}

/// The settings that all daemons have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DaemonSettings {
    /// The daemon's flags, without the leading dashes.
    pub config: Option<Config>,
    /// A volume for log files. Logs also go to the container's output.
    pub log_volume_claim: Option<StorageClaim>,
    /// Settings of the component's Services.
    pub service: Option<ServiceSettings>,
}

/// The settings that all pods have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSettings {
    /// The number of pods. Default: 1.
    #[schemars(range(min = 1, max = 1000))]
    pub replicas: Option<i32>,
    /// The image, without its tag.
    pub image: String,
    /// The image's tag. Default: latest.
    pub version: Option<String>,
    /// Resources of the main container.
    pub resources: Option<Resources>,
    /// Environment variables of the main container.
    pub env: Option<Vec<Embedded<EnvVar>>>,
    /// More pod labels. The four `app.kubernetes.io` labels that the operator sets cannot be replaced.
    pub labels: Option<BTreeMap<String, String>>,
    /// More pod annotations.
    pub annotations: Option<BTreeMap<String, String>>,
    /// Node labels that the pods require, besides the cluster's.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// Replaces the cluster's affinity.
    pub affinity: Option<Embedded<Affinity>>,
    /// Replaces the cluster's tolerations.
    pub tolerations: Option<Vec<Toleration>>,
    /// Replaces the cluster's spread.
    pub topology_spread_constraints: Option<Vec<Spread>>,
    /// Replaces the security context of the main container and the generated sidecars, which by default drops all capabilities. They run as 999:998 unless a user is named, or the platform picks one.
    pub security_context: Option<Embedded<SecurityContext>>,
    /// Fields of the pod's security context. Those left out keep their defaults, which give the volumes to group 998 and use the runtime's seccomp profile.
    pub pod_security_context: Option<Embedded<PodSecurityContext>>,
    /// The pods' priority class.
    pub priority_class_name: Option<String>,
    /// The pods' ServiceAccount. Database pods get an API token only when this is set.
    pub service_account_name: Option<String>,
    /// Seconds from a pod's deletion to SIGKILL. Default: 30 more than the pause before it stops.
    pub termination_grace_period_seconds: Option<i64>,
    /// Containers that run before the daemon. One that is named like a generated one replaces it.
    pub init_containers: Option<Vec<Embedded<Container>>>,
    /// More containers. One that is named like a generated container replaces it.
    pub sidecar_containers: Option<Vec<Embedded<Container>>>,
    /// More volumes.
    pub volumes: Option<Vec<Embedded<Volume>>>,
    /// More mounts of the main container.
    pub volume_mounts: Option<Vec<Embedded<VolumeMount>>>,
    /// Replaces the main container's readiness probe.
    pub readiness_probe: Option<Embedded<Probe>>,
    /// A liveness probe for the main container. storaged opens no port until it is registered.
    pub liveness_probe: Option<Embedded<Probe>>,
    /// A startup probe for the main container. Allow storaged the time to be registered and to open its data.
    pub startup_probe: Option<Embedded<Probe>>,
    /// Hooks of the main container. A `preStop` replaces the pause in which the daemon goes on serving before it stops.
    pub lifecycle: Option<Embedded<Lifecycle>>,
    /// The pods' DNS settings.
    pub dns_config: Option<Embedded<PodDNSConfig>>,
    /// The pods' DNS policy.
    pub dns_policy: Option<String>,
}

impl PodSettings {
    /// The image's tag.
    pub fn version(&self) -> &str {
        self.version.as_deref().filter(|tag| !tag.is_empty()).unwrap_or("latest")
    }
}

/// One volume for each pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageClaim {
    /// Its size, in `requests.storage`. It can grow but not shrink.
    pub resources: Option<Resources>,
    /// Its StorageClass. Default: the cluster's default class.
    pub storage_class_name: Option<String>,
}

impl StorageClaim {
    /// The requested size in bytes.
    pub fn bytes(&self) -> Option<u64> {
        self.resources.as_ref()?.storage_request()
    }
}

/// Settings of a component's Services. All but `annotations` apply to graphd's client Service only.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceSettings {
    /// Annotations of each of the component's Services.
    pub annotations: Option<BTreeMap<String, String>>,
    /// ClusterIP, NodePort or LoadBalancer. Default: ClusterIP.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// A fixed cluster address. It cannot change.
    #[serde(rename = "clusterIP")]
    pub cluster_ip: Option<String>,
    /// A fixed address for a LoadBalancer.
    #[serde(rename = "loadBalancerIP")]
    pub load_balancer_ip: Option<String>,
    /// Cluster or Local, for a NodePort or LoadBalancer.
    pub external_traffic_policy: Option<String>,
    /// More labels that a pod needs to get traffic.
    pub selector: Option<BTreeMap<String, String>>,
    /// Sends traffic to pods that are not ready.
    pub publish_not_ready_addresses: Option<bool>,
}

/// Where the licence file is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct License {
    /// The Secret that holds it.
    pub secret_name: Option<String>,
    /// Its key in the Secret.
    pub license_key: Option<String>,
}
