//! The `MetaAdmin` gRPC service, its client, and the gateway that serves it from stock daemons.
//!
//! ```text
//! Client --gRPC--> Gateway --framed binary Thrift, HTTP--> metad, storaged, graphd
//! ```
//!
//! The public items stay compatible between releases. Structs and enums gain fields and variants as
//! the API does, so build them from `Default`, and match with a wildcard.

mod client;
mod failure;
mod gateway;
mod socket;
mod thrift;
mod transport;

pub use client::Client;
#[cfg(fuzzing)]
pub use gateway::decode_every_way;
pub use gateway::{Gateway, Routes, Tls, TlsSettings};
pub use proto::{Failure, FailureKind, Host};
pub use socket::{MutualTls, Socket, serve};

/// The messages and service of `proto/meta_admin.proto`.
#[allow(missing_docs, reason = "generated")]
pub mod proto {
    tonic::include_proto!("nebula.operator.v1");
}

impl Host {
    /// The daemon with that DNS name and main Thrift port.
    pub fn new(name: impl Into<String>, port: u16) -> Self {
        Self { name: name.into(), port: port.into() }
    }
}

/// It leaves the password out.
impl std::fmt::Debug for proto::Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}
