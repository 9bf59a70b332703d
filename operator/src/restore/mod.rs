//! Makes a new cluster from a backup.
//!
//! ```text
//! Reading -> Creating -> Downloading -> Renaming -> Starting -> Done
//! the        the         no daemon      only metad
//! manifest   cluster     runs           runs
//! ```
//!
//! The cluster is created first, which claims its name. Its `nebula-graph.io/restoring` annotation
//! tells the cluster's own controller how much of it may run.

mod decide;
mod new_cluster;
mod pass;
mod writes;

pub use decide::{Decision, Facts, Ledger, Stage, Target, Write, decide};
pub use new_cluster::spec_of;
pub use pass::{KIND, is_at_rest, pass};
