//! Framed Thrift calls on one connection, with or without TLS.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nebula_stand_in::wire::{Message, Value};
use thrift::protocol::TMessageType;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto::ring};

const TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_REPLY: u32 = 64 << 20;

#[derive(Clone)]
pub(super) struct Tls(TlsConnector);

impl Tls {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but kube links it already")]
    pub(super) fn trusting(authorities: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(authorities.as_bytes()) {
            roots.add(certificate?)?;
        }
        let config = ClientConfig::builder_with_provider(ring::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self(Arc::new(config).into()))
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// After a failed call it must be dropped, because the reply could still arrive.
pub(super) struct Connection(Box<dyn Stream>);

impl Connection {
    /// With `tls`, the server's certificate must be for `name`.
    pub(super) async fn open(address: SocketAddr, name: &str, tls: Option<&Tls>) -> Result<Self> {
        in_time(async {
            let stream = TcpStream::connect(address).await?;
            Ok(Self(match tls {
                Some(tls) => Box::new(tls.0.connect(name.to_owned().try_into()?, stream).await?),
                None => Box::new(stream),
            }))
        })
        .await
    }

    /// `arguments` is a struct with a field for each of the method's parameters.
    pub(super) async fn call(&mut self, method: &str, arguments: Value) -> Result<Value> {
        self.send(method, arguments).await?;
        let reply = Message::decode(&in_time(self.receive()).await?)?;
        ensure!(reply.kind == TMessageType::Reply, "exception: {}", reply.body.field(1).text());
        Ok(reply.body.field(0).clone())
    }

    /// Like [`Self::call`], for a method that has no reply.
    pub(super) async fn send(&mut self, method: &str, arguments: Value) -> Result<()> {
        let kind = TMessageType::Call;
        let call =
            Message { method: method.into(), kind, sequence: 1, body: arguments }.encode()?;
        in_time(async {
            self.0
                .write_all(&[&u32::try_from(call.len())?.to_be_bytes(), &call[..]].concat())
                .await?;
            Ok(self.0.flush().await?)
        })
        .await
    }

    async fn receive(&mut self) -> Result<Vec<u8>> {
        let length = self.0.read_u32().await?;
        ensure!(length <= LARGEST_REPLY, "the reply claims {length} bytes");
        let mut frame = vec![0; length.try_into()?];
        self.0.read_exact(&mut frame).await?;
        Ok(frame)
    }
}

/// Whether a call failed because the other side said nothing, rather than hung up or refused.
pub(super) fn is_timeout(error: &anyhow::Error) -> bool {
    error.is::<tokio::time::error::Elapsed>()
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(TIMEOUT, work).await.with_context(|| format!("no answer in {TIMEOUT:?}"))?
}
