//! Which ports speak TLS, and with what certificates.

use std::{error::Error, sync::Arc};

use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

use super::process::Service;
use crate::{Daemon, FlagValue, Role};

/// A daemon's certificates, as they were when it started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    /// Its certificate chain.
    pub cert_pem: String,
    /// Its private key.
    pub key_pem: String,
    /// Who may sign a client's certificate. Read only if one is required.
    pub ca_pem: String,
    /// The community edition never asks for one.
    pub require_client_cert: bool,
    /// The ports that are encrypted.
    pub scope: TlsScope,
}

/// The ports that speak TLS from the first byte. HTTP is never among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsScope {
    /// `enable_ssl`: every Thrift port.
    All,
    /// `enable_meta_ssl`: only metad's main port.
    Meta,
}

impl TlsScope {
    /// The scope that the daemon's flags ask for, if any.
    pub fn of(daemon: &Daemon) -> Option<Self> {
        let switches = [("enable_ssl", Self::All), ("enable_meta_ssl", Self::Meta)];
        let is_on = |flag| daemon.flag(flag) == Some(FlagValue::Bool(true));
        switches.into_iter().find_map(|(flag, scope)| is_on(flag).then_some(scope))
    }

    pub(super) fn covers(self, role: Role, service: Service) -> bool {
        match self {
            Self::All => service != Service::Http,
            Self::Meta => (role, service) == (Role::Meta, Service::Main),
        }
    }
}

impl Tls {
    pub(super) fn server_config(&self) -> Result<ServerConfig, Box<dyn Error + Send + Sync>> {
        #[expect(deprecated, reason = "the workspace has only this provider")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = if self.require_client_cert {
            let mut roots = RootCertStore::empty();
            for certificate in CertificateDer::pem_slice_iter(self.ca_pem.as_bytes()) {
                roots.add(certificate?)?;
            }
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let chain = CertificateDer::pem_slice_iter(self.cert_pem.as_bytes());
        let key = PrivateKeyDer::from_pem_slice(self.key_pem.as_bytes())?;
        Ok(ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.collect::<Result<_, _>>()?, key)?)
    }
}
