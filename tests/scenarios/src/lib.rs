//! What the scenarios, the demo and the benchmark share: a local cluster with the operator program running on it.

mod bucket;
mod cluster;
mod manifest;
mod outcome;
mod programs;
mod real;
mod resolver;
mod stage;
mod transfer;

pub use bucket::{Bucket, ServerTls};
pub use cluster::{Cluster, is_up};
pub use manifest::{Manifest, merge, openshift_crd, schemaless_crd};
pub use outcome::MetaWrite;
pub use programs::cargo_build;
pub use real::{Data, RealCluster};
pub use resolver::Resolver;
pub use stage::{
    OPERATOR_ACCOUNT, OPERATOR_NAMESPACE, Stage, ZONES, apply, http_get, patience, served_address,
};
pub use transfer::Transfer;
