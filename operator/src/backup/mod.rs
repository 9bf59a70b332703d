//! Takes a NebulaBackup from its creation to its deletion.
//!
//! ```text
//! Preparing -> Checking -> Waiting -> Checkpointing -> Uploading -> Committing -> Cleaning -> Done
//!              the store   for the         |                                       ^   |
//!                          hold  ^         +--------------> Stopping --------------+   |
//!                                +------------------- another attempt -----------------+
//! ```
//!
//! A failure or a deletion leads to Cleaning from any stage.

mod clean_up;
mod decide;
mod jobs;
mod ledger;
mod pass;
mod read;

pub use decide::{Decision, Facts, Layout, Source, decide, hosts_to_unblock};
pub use ledger::{Access, Ledger, Member, Stage, Step};
pub use pass::{KIND, is_at_rest, pass};
pub use read::cluster_of;
