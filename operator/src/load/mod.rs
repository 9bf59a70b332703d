//! Load-aware placement: new pods prefer the nodes that really use the least CPU and memory.
//!
//! With `spec.loadAwarePlacement.enabled`, every daemon's pod is created behind a scheduling gate.
//! One task for all clusters adds a preferred node affinity to each such pod and lifts the gate.
//! It needs no plan, no metad and no valid spec, and lifts the gate even with the switch off, so
//! nothing that holds up a cluster keeps its pods from starting.
//!
//! ```text
//! candidates   the nodes that no other rule speaks against
//! usage        what the nodes use, from metrics.k8s.io
//! rank         the idlest candidates, counting the pods that the metrics do not show yet
//! queue        the gated pods and the recent ones, from the watch of pods
//! placer       reads and writes
//! ```

mod candidates;
mod placer;
mod queue;
mod rank;
mod usage;

pub use candidates::{NoCandidate, candidates};
pub use placer::run;
pub use queue::{Queue, Recent};
pub use rank::{Preference, rank};
pub use usage::{Load, Usage, read_usage};
