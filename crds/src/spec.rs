//! The resource, and the settings that apply to the whole cluster.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::{Affinity, LocalObjectReference, Toleration};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::*;

const FIVE_MINUTES: Duration = Duration::from_secs(300);

/// What the cluster should be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "apps.nebula-graph.io",
    version = "v1alpha1",
    kind = "NebulaCluster",
    shortname = "nc",
    namespaced,
    status = "NebulaClusterStatus",
    doc = "A NebulaGraph cluster: metad, storaged and graphd."
)]
#[serde(rename_all = "camelCase")]
pub struct NebulaClusterSpec {
    /// The query servers.
    pub graphd: Graphd,
    /// The catalogue servers.
    pub metad: Metad,
    /// The storage servers.
    pub storaged: Storaged,
    /// Turns authentication on, and says who may sign in. `{}` generates a password for root.
    pub auth: Option<Auth>,
    /// Spaces to create. None is ever changed or dropped.
    pub spaces: Option<Vec<DeclaredSpace>>,
    /// Stops all action on this cluster. Status stays current.
    pub paused: Option<bool>,
    /// Removes the pods and keeps the data.
    pub suspend: Option<bool>,
    /// Deletes the volume claims when the cluster is deleted.
    #[serde(rename = "enablePVReclaim")]
    pub enable_pv_reclaim: Option<bool>,
    /// Rebuilds a metad or storaged whose node is lost, and restarts a metad whose job planner hangs.
    pub enable_auto_failover: Option<bool>,
    /// How long a member must be lost before it is rebuilt. Default, also for 0: 5m.
    pub failover_period: Option<GoDuration>,
    /// Carries out an edit that existing volumes cannot follow, by giving one pod after another new ones.
    pub allow_volume_replacement: Option<bool>,
    /// Has node drains take one pod of a component at a time, with PodDisruptionBudgets. Default: true.
    pub enable_disruption_budgets: Option<bool>,
    /// The scheduler of every pod. `nebula-scheduler` means the default scheduler.
    pub scheduler_name: Option<String>,
    /// The pull policy of every container. Default: Always.
    pub image_pull_policy: Option<String>,
    /// Secrets for pulling images.
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
    /// Node labels that every pod requires. A component's own entries win.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// The affinity of components that set none.
    pub affinity: Option<Embedded<Affinity>>,
    /// The tolerations of components that set none.
    pub tolerations: Option<Vec<Toleration>>,
    /// The spread of components that set none.
    pub topology_spread_constraints: Option<Vec<Spread>>,
    /// Has new pods prefer the nodes that really use the least CPU and memory.
    pub load_aware_placement: Option<LoadAwarePlacement>,
    /// The kind of workload. Only `statefulsets.apps` is supported.
    pub reference: Option<WorkloadReference>,
    /// A Prometheus exporter for the daemons' statistics.
    pub exporter: Option<Exporter>,
    /// A pod that runs nebula-console, for `kubectl attach`.
    pub console: Option<Console>,
    /// Adds the backup agent to every database pod.
    #[serde(rename = "enableBR")]
    pub enable_br: Option<bool>,
    /// Settings of the backup agent.
    pub agent: Option<Agent>,
    /// Rotates the log files of components that have a log volume.
    pub log_rotate: Option<LogRotate>,
    /// Keeps core dumps on a volume. This needs a privileged container.
    pub coredump_preservation: Option<CoredumpPreservation>,
    /// The image of the log rotation and core dump containers. Default: vesoft/nebula-alpine:latest.
    pub alpine_image: Option<String>,
    /// The resources of each log rotation and core dump container. Default: requests of 10m CPU and 16Mi.
    pub helper_resources: Option<Resources>,
    /// The Secrets that hold TLS certificates.
    pub ssl_certs: Option<SslCerts>,
    /// Closes the ports that have no authentication to all but the cluster and the operator.
    pub network_policy: Option<NetworkPolicy>,
}

/// Spreads a component's pods with a skew of at most one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spread {
    /// The node label to spread over.
    pub topology_key: String,
    /// `DoNotSchedule` or `ScheduleAnyway`.
    pub when_unsatisfiable: String,
}

/// Placement by the nodes' real load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LoadAwarePlacement {
    /// Turns it on, which needs metrics-server. It moves and restarts no pod. Default: false.
    pub enabled: Option<bool>,
}

/// A kind of workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkloadReference {
    /// Its resource and group.
    pub name: Option<String>,
    /// Its API version.
    pub version: Option<String>,
}

impl NebulaClusterSpec {
    /// The settings that all components have.
    pub fn pods(&self, component: Component) -> &PodSettings {
        match component {
            Component::Metad => &self.metad.pods,
            Component::Storaged => &self.storaged.pods,
            Component::Graphd => &self.graphd.pods,
        }
    }

    /// The settings that all daemons have.
    pub fn daemon(&self, component: Component) -> &DaemonSettings {
        match component {
            Component::Metad => &self.metad.daemon,
            Component::Storaged => &self.storaged.daemon,
            Component::Graphd => &self.graphd.daemon,
        }
    }

    /// The flags that the user set.
    pub fn config(&self, component: Component) -> &Config {
        static EMPTY: Config = Config(BTreeMap::new());
        self.daemon(component).config.as_ref().unwrap_or(&EMPTY)
    }

    /// The wanted number of pods.
    pub fn replicas(&self, component: Component) -> u32 {
        self.pods(component).replicas.map_or(1, |count| u32::try_from(count).unwrap_or(0))
    }

    /// The data volumes of each pod.
    pub fn data_claims(&self, component: Component) -> &[StorageClaim] {
        match component {
            Component::Metad => self.metad.data_volume_claim.as_slice(),
            Component::Storaged => self.storaged.data_volume_claims.as_deref().unwrap_or_default(),
            Component::Graphd => &[],
        }
    }

    /// The Thrift port.
    pub fn thrift_port(&self, component: Component) -> u16 {
        self.number(component, "port").unwrap_or(component.default_port())
    }

    /// The HTTP port.
    pub fn http_port(&self, component: Component) -> u16 {
        self.number(component, "ws_http_port").unwrap_or(component.default_port() + 10_000)
    }

    /// How often a storaged hears from metad.
    pub fn storage_heartbeat(&self) -> Duration {
        let seconds = self.number(Component::Storaged, "heartbeat_interval_secs").unwrap_or(10);
        Duration::from_secs(seconds.into())
    }

    /// How often a graphd hears from metad.
    pub fn graph_heartbeat(&self) -> Duration {
        let seconds = self.number(Component::Graphd, "heartbeat_interval_secs").unwrap_or(10);
        Duration::from_secs(seconds.into())
    }

    /// The zones of `metad.config.zone_list`, in order. Empty outside zone mode.
    pub fn zones(&self) -> Vec<String> {
        let listed = self.config(Component::Metad).get("zone_list").unwrap_or_default();
        let mut zones = Vec::new();
        for zone in listed.split(',').map(|zone| zone.trim().to_owned()) {
            if !zone.is_empty() && !zones.contains(&zone) {
                zones.push(zone);
            }
        }
        zones
    }

    /// Whether new pods prefer idle nodes.
    pub fn is_load_aware(&self) -> bool {
        self.load_aware_placement.as_ref().is_some_and(|it| it.enabled == Some(true))
    }

    /// How long a new storaged may stay Pending before work goes on without it.
    pub fn pending_grace_period(&self) -> Duration {
        self.storaged
            .pending_grace_period
            .as_ref()
            .and_then(GoDuration::get)
            .unwrap_or(FIVE_MINUTES)
    }

    /// How long a storaged must be lost before it is rebuilt. Go clients store `0s` for "not set".
    pub fn failover_period(&self) -> Duration {
        let period = self.failover_period.as_ref().and_then(GoDuration::get);
        period.filter(|period| !period.is_zero()).unwrap_or(FIVE_MINUTES)
    }

    fn number(&self, component: Component, flag: &str) -> Option<u16> {
        self.config(component).get(flag)?.parse().ok()
    }
}
