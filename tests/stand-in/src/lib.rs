//! A model of NebulaGraph, and servers that speak for it.
//!
//! [`Model`] is one cluster as a deterministic value with no clock and no I/O. [`StandIn`] runs
//! it on the real clock behind real sockets. Both follow the community edition at 3.8.0, traps
//! included: each trap that is sprung leaves an [`Incident`].

mod daemon;
mod flags;
mod known_flags;
mod model;
mod server;
pub mod wire;

pub use daemon::{Addr, Daemon, Role, StartError, VolumeId};
pub use known_flags::FlagValue;
pub use model::*;
pub use server::{Process, StandIn, Tls, TlsScope};
