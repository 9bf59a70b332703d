//! Makes the backups of a NebulaCronBackup, and deletes old ones.

mod decide;
mod pass;
mod times;

pub use decide::{Decision, Earlier, Facts, decide};
pub use pass::{KIND, pass};
