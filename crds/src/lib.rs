//! The `NebulaCluster` resource: its types, defaults, validation and CRD. No I/O.

mod addons;
mod component;
mod config;
mod definition;
mod duration;
mod embedded;
mod ledger;
mod quantity;
mod spec;
mod status;
mod validate;

pub use addons::*;
pub use component::*;
pub use config::Config;
pub use definition::definition;
pub use duration::GoDuration;
pub use embedded::{Embedded, LooseQuantity, Resources};
pub use ledger::*;
pub use quantity::{format_bytes, parse_quantity};
pub use spec::*;
pub use status::*;
pub use validate::Invalid;
