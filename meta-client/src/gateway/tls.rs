//! TLS to the daemons.

use std::{fmt, io, sync::Arc, time::Duration};

use rustls::{
    ClientConfig, DigitallySignedStruct, InconsistentKeys, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::Failure;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(2);

/// What [`Tls`] is made from. It holds a key, so it has no `Debug`.
#[derive(Clone, Default, PartialEq)]
pub struct TlsSettings {
    /// The authorities to trust, one or more. Not read with `insecure_skip_verify`.
    pub ca_pem: Vec<u8>,
    /// The certificate chain and the key to present, if a daemon asks.
    pub client_pem: Option<(Vec<u8>, Vec<u8>)>,
    /// The name that every daemon's certificate bears, in place of each host's own.
    pub server_name: Option<String>,
    /// Accepts any certificate.
    pub insecure_skip_verify: bool,
    /// Every Thrift port has TLS (`enable_ssl`), not only metad's main one (`enable_meta_ssl`).
    pub all_ports: bool,
}

/// How to speak TLS to one cluster's daemons. Two are equal if their settings are.
#[derive(Clone)]
pub struct Tls {
    settings: Arc<TlsSettings>,
    connector: TlsConnector,
}

impl Tls {
    /// Checks `settings`. An error never quotes a certificate or a key.
    pub fn new(settings: TlsSettings) -> Result<Self, Failure> {
        settings.server_name.as_deref().map(server_name).transpose()?;
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(Failure::bad_request)?;
        let builder = if settings.insecure_skip_verify {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate))
        } else {
            builder.with_root_certificates(authorities(&settings.ca_pem)?)
        };
        let config = match &settings.client_pem {
            Some((chain, key)) => builder.with_client_cert_resolver(identity(chain, key)?),
            None => builder.with_no_client_auth(),
        };
        Ok(Self { settings: Arc::new(settings), connector: Arc::new(config).into() })
    }

    pub(super) fn covers_all_ports(&self) -> bool {
        self.settings.all_ports
    }

    pub(super) async fn secure(
        &self,
        host: &str,
        stream: TcpStream,
    ) -> Result<TlsStream<TcpStream>, Failure> {
        let name = server_name(self.settings.server_name.as_deref().unwrap_or(host))?;
        tokio::time::timeout(HANDSHAKE_DEADLINE, self.connector.connect(name, stream))
            .await
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            .map_err(handshake_failure)
    }
}

impl PartialEq for Tls {
    fn eq(&self, other: &Self) -> bool {
        self.settings == other.settings
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("server_name", &self.settings.server_name)
            .field("insecure_skip_verify", &self.settings.insecure_skip_verify)
            .field("all_ports", &self.settings.all_ports)
            .finish_non_exhaustive()
    }
}

/// A plaintext daemon takes our greeting for a huge frame: it hangs up, waits or answers in Thrift.
fn handshake_failure(error: io::Error) -> Failure {
    let hint = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        None | Some(rustls::Error::InvalidMessage(_)) => {
            "; TLS is configured, but the daemon may speak plaintext on this port"
        }
        Some(_) => "",
    };
    Failure::unreachable(format_args!("TLS handshake failed: {error}{hint}"))
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but kube links it already")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn server_name(name: &str) -> Result<ServerName<'static>, Failure> {
    ServerName::try_from(name.to_owned())
        .map_err(|_| Failure::bad_request(format_args!("`{name:.253}` is not a TLS server name")))
}

// The PEM parser's own errors quote their input, so none is passed on.
fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>, Failure> {
    CertificateDer::pem_slice_iter(pem)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|certificates| !certificates.is_empty())
        .ok_or_else(|| Failure::bad_request(format_args!("the {what} is not a PEM certificate")))
}

pub(crate) fn authorities(pem: &[u8]) -> Result<RootCertStore, Failure> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(pem, "CA bundle")? {
        roots
            .add(certificate)
            .map_err(|_| Failure::bad_request("a certificate in the CA bundle is malformed"))?;
    }
    Ok(roots)
}

pub(crate) fn identity(chain: &[u8], key: &[u8]) -> Result<Arc<SingleCertAndKey>, Failure> {
    let key = PrivateKeyDer::from_pem_slice(key)
        .ok()
        .and_then(|key| ring::sign::any_supported_type(&key).ok())
        .ok_or_else(|| {
            Failure::bad_request("the key is not an unencrypted RSA, ECDSA or Ed25519 key in PEM")
        })?;
    let identity = CertifiedKey::new(certificates(chain, "certificate")?, key);
    // Only a mismatch counts: rustls cannot parse X.509 version 1, which the daemons accept.
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(Failure::bad_request("the key does not belong to the certificate"));
    }
    Ok(Arc::new(identity.into()))
}

/// Skips signatures too: by an unchecked key they prove nothing, and checking one would refuse
/// the version 1 certificates that `openssl x509 -req` long made by default.
#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
