//! The safety rules, under their names in `docs/architecture.md`.
//!
//! This is the only code that can build a destructive action. A rule answers with the action, or
//! with the cause for which it may not be taken.

pub(super) mod action;
mod disruptions;
pub(super) mod drain_first;
pub(super) mod enough_hosts;
pub(super) mod hold_still;
pub(super) mod keep_data;
pub(super) mod keep_majority;
mod needed_job;
pub(super) mod new_space;
pub(super) mod new_volume_first;
pub(super) mod one_metad;
pub(super) mod only_ours;
pub(super) mod permit;
pub(super) mod rebuild;
pub(super) mod register_running;
pub(super) mod safe_jobs;
pub(super) mod same_catalogue;
pub(super) mod seed;
mod spin;

pub(super) use disruptions::Disruptions;
pub(super) use needed_job::NeededJob;
