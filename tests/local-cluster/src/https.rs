//! The least HTTPS server that the API server can forward a GET to.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{ServerConfig, pki_types::PrivateKeyDer};

/// Serves with a self-signed certificate. `body` is given a request's path and query, and `None` is a 404.
pub(crate) fn serve<Body: Future<Output = Option<String>> + Send + 'static>(
    listener: TcpListener,
    content_type: &'static str,
    body: impl Fn(String) -> Body + Clone + Send + 'static,
) -> Result<impl Future<Output = ()>> {
    let own = rcgen::generate_simple_self_signed(["local-cluster".into()])?;
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "ring is the provider that kube links already")]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.into()], key)?;
    let acceptor = TlsAcceptor::from(Arc::new(config));
    Ok(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            connections.spawn(answer(acceptor.clone(), stream, content_type, body.clone()));
            while connections.try_join_next().is_some() {}
        }
    })
}

async fn answer<Body: Future<Output = Option<String>>>(
    acceptor: TlsAcceptor,
    stream: TcpStream,
    content_type: &str,
    body: impl FnOnce(String) -> Body,
) -> Result<()> {
    let mut lines = BufReader::new(acceptor.accept(stream).await?).lines();
    let request = lines.next_line().await?.context("no request")?;
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let body = body(request.split(' ').nth(1).context("no path")?.to_owned()).await;
    let (status, body) = body.map_or(("404 Not Found", String::new()), |body| ("200 OK", body));
    let mut stream = lines.into_inner().into_inner();
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nConnection: close",
        body.len()
    );
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await?;
    Ok(stream.shutdown().await?)
}
