//! The backup format on real files, and the decisions of schedules and restores. No cluster runs.

mod cleanup;
mod damage;
mod format;
mod new_cluster;
mod reasons;
mod schedules;
mod volumes;
