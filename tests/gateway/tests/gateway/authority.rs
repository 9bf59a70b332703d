//! Certificates made for one test.

use std::sync::Arc;

use nebula_meta_client::MutualTls;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    RootCertStore, ServerConfig, SupportedProtocolVersion,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tempfile::TempDir;
use tokio_rustls::TlsAcceptor;

pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub(crate) fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Self { issuer, folder: TempDir::new().unwrap() }
    }

    pub(crate) fn pem(&self) -> Vec<u8> {
        self.issuer.pem().into()
    }

    /// A certificate and its key.
    pub(crate) fn issue(&self, name: &str) -> (Vec<u8>, Vec<u8>) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        (params.signed_by(&key, &self.issuer).unwrap().pem().into(), key.serialize_pem().into())
    }

    pub(crate) fn files(&self, name: &str, trusted: &Self) -> MutualTls {
        let write = |extension, pem| {
            let path = self.folder.path().join(format!("{name}.{extension}"));
            std::fs::write(&path, pem).unwrap();
            path
        };
        let (cert, key) = self.issue(name);
        MutualTls {
            cert: write("crt", cert),
            key: write("key", key),
            ca: write("ca", trusted.pem()),
        }
    }

    /// A server called `name`. With `clients`, it demands a certificate from that authority.
    pub(crate) fn acceptor(
        &self,
        name: &str,
        version: &'static SupportedProtocolVersion,
        clients: Option<&Self>,
    ) -> TlsAcceptor {
        #[allow(deprecated, reason = "the provider that the gateway uses")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |clients| {
            let mut roots = RootCertStore::empty();
            roots.add(clients.issuer.der().clone()).unwrap();
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .unwrap()
        });
        let (cert, key) = self.issue(name);
        let config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[version])
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(
                vec![CertificateDer::from_pem_slice(&cert).unwrap()],
                PrivateKeyDer::from_pem_slice(&key).unwrap(),
            );
        Arc::new(config.unwrap()).into()
    }
}
