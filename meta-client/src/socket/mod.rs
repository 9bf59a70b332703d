//! `MetaAdmin` on a socket. Its answers authorise deleting volumes, so both ends insist on mutual
//! TLS anywhere but on loopback.

mod channel;
mod server;

use std::{
    error::Error,
    net::IpAddr,
    path::{Path, PathBuf},
};

pub(crate) use channel::channel;
pub use server::{Socket, serve};
use tonic::transport::{Certificate, Identity};

use crate::{Failure, gateway::tls};

/// The PEM files of one end of a mutual TLS connection. They are read once.
#[derive(Clone, Debug)]
pub struct MutualTls {
    /// This end's certificate chain.
    pub cert: PathBuf,
    /// Its key.
    pub key: PathBuf,
    /// The authorities that sign the other end's certificate.
    pub ca: PathBuf,
}

impl MutualTls {
    fn load(&self) -> Result<(Identity, Certificate), Failure> {
        let (cert, key, ca) = (read(&self.cert)?, read(&self.key)?, read(&self.ca)?);
        // tonic would take an empty bundle, and its errors may quote the files.
        tls::identity(&cert, &key)?;
        tls::authorities(&ca)?;
        Ok((Identity::from_pem(cert, key), Certificate::from_pem(ca)))
    }
}

fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    std::fs::read(path).map_err(|error| {
        Failure::bad_request(format_args!("cannot read {}: {error}", path.display()))
    })
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// tonic's own text is only "transport error".
pub(crate) fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}
