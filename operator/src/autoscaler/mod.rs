//! NebulaAutoscaler: each one owns a HorizontalPodAutoscaler (HPA), and reports what that does.
//!
//! The HPA targets the cluster's `/scale`, so Kubernetes does the arithmetic and edits
//! `spec.graphd.replicas`. The cluster's controller then follows the spec as after any other edit.
//!
//! An HPA cannot be switched off: even with both directions disabled it enforces its limits. So it
//! is deleted for as long as the count must be left alone.

mod decide;
mod facts;
mod pass;
mod status;

pub use decide::Obstacle;
pub use facts::{Autoscaler, Facts, Hpa, Target, cluster_of, target_of};
pub use pass::Passes;

pub const GROUP: &str = "autoscaling.nebula-graph.io";
pub const KIND: &str = "NebulaAutoscaler";
