//! `NebulaCluster`, its autoscaler and its backups: types, defaults, validation and CRDs. No I/O.
//!
//! The public items stay compatible between releases. Structs and enums gain fields and variants as
//! the API does, so build them from `Default` or by deserializing, and match with a wildcard.

mod accounts;
mod addons;
mod autoscaler;
mod backup;
mod component;
mod config;
mod cron_backup;
mod definition;
mod duration;
mod embedded;
mod ledger;
mod quantity;
mod restore;
mod spec;
mod status;
mod store;
mod validate;

pub use accounts::{Auth, DeclaredSpace, ROOT, SpaceRole, User};
pub use addons::*;
pub use autoscaler::*;
pub use backup::*;
pub use component::*;
pub use config::Config;
pub use cron_backup::*;
pub use definition::{BACKUP_CATEGORY, autoscaler_definition, backup_definitions, definition};
pub use duration::GoDuration;
pub use embedded::{Embedded, LooseQuantity, Resources};
pub use ledger::*;
pub use quantity::{format_bytes, parse_quantity};
pub use restore::*;
pub use spec::*;
pub use status::*;
pub use store::*;
pub use validate::Invalid;
