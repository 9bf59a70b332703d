//! All input and output of a pass: the Kubernetes API, its caches, and the meta client.

pub mod api;
pub mod cache;
mod certificates;
mod connect;
mod edits;
pub mod events;
mod execute;
mod execute_meta;
pub mod fold;
mod halt;
mod kept_readings;
pub mod lean;
mod observe;
mod passwords;
mod plain_edits;
mod readings;
mod room;
mod seed;
mod session;
mod settled;
mod shard_leases;
mod shards;
mod writes;

pub use connect::connect;
pub use halt::Halt;
pub use session::{Link, Session, Shared};
pub use settled::Settled;
pub use shard_leases::{Selection, Shard};

/// An error with all its causes, on one line.
pub fn chain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
