//! A deterministic simulation of the operator's real passes.
//!
//! ```text
//! Story --steps--> World: Kubernetes model + NebulaGraph model <--passes-- the planner
//!                    |
//!                 checker: every safety rule at every write, progress at the end
//! ```

mod accounts;
mod backup;
mod check;
mod cluster;
mod generate;
mod kubernetes;
mod manifest;
pub mod mutation_check;
mod operator;
mod run;
pub mod shared;
mod story;
mod world;

pub use check::{Excuse, Excused, Rule, Violation};
pub use cluster::Cluster;
pub use nebula_crds::Component;
pub use run::{Failure, Stats, search};
pub use story::{Foreign, Moment, Race, Reach, Setup, Space, Step, Story, Watch};

/// With the system's allocator, two fifths of a run go into allocation.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
