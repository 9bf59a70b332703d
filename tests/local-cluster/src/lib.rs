//! A real Kubernetes control plane on loopback, with simulated nodes.
//!
//! etcd, the API server, the controllers and the scheduler are the real programs. Nodes, their
//! kubelets and the volume provisioner are simulated in this process, and a pod that runs a
//! NebulaGraph daemon is served by the stand-in on the pod's own loopback address.
//!
//! Start at [`LocalCluster`]. It needs Linux, but neither root nor containers.
//! [`LocalCluster::start_real`] runs the real daemons instead of the stand-in.
//! [`real_nodes`] has real kubelets and containers too.

mod addresses;
mod binaries;
mod cluster;
mod control_plane;
mod folder;
mod graph_client;
mod https;
mod journal;
mod kubelet;
mod metrics_api;
mod nodes;
mod quick_flags;
pub mod real_nodes;
mod runtime;
mod storage;
mod supervised;
mod wait;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use binaries::{Binaries, KUBERNETES_VERSION, tool};
pub use cluster::LocalCluster;
pub use control_plane::{ADMIN_USER, ApiRequest, OPERATOR_USER, service_account_user};
pub use graph_client::{
    GraphClient, HostRow, JobRow, Keys, QueryService, Retries, Session, Traffic, TrafficReport,
};
pub use kubelet::light::PODS_ON_A_NODE;
pub use metrics_api::{MetricsApi, MetricsFault};
pub use nodes::{NodeSpec, ZONE_LABEL};
pub use quick_flags::quick_flags;
pub use storage::{
    DEFAULT_STORAGE_CLASS, NETWORK_STORAGE_CLASS, VolumeTopology, ZONAL_STORAGE_CLASS,
};
pub use supervised::{Signal, Supervised};
pub use wait::wait_for;

/// Ignores poisoning, so that cleaning up after a failed test does not panic again.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
