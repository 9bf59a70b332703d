//! The local cluster, used as a scenario would use it.

mod access;
mod cleanup;
mod pods;
mod scheduling;
mod volumes;
mod workloads;
