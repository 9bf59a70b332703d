//! Serves the logs of Jobs to the API server, as a kubelet does.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{ServerConfig, pki_types::PrivateKeyDer};

use crate::runtime::log_path;

/// The API server does not check a kubelet's certificate unless it is told to.
pub(crate) fn serve(listener: TcpListener, folder: PathBuf) -> Result<impl Future<Output = ()>> {
    let own = rcgen::generate_simple_self_signed(["kubelet".into()])?;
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
            connections.spawn(answer(acceptor.clone(), stream, folder.clone()));
            while connections.try_join_next().is_some() {}
        }
    })
}

async fn answer(acceptor: TlsAcceptor, stream: TcpStream, folder: PathBuf) -> Result<()> {
    let mut lines = BufReader::new(acceptor.accept(stream).await?).lines();
    let request = lines.next_line().await?.context("no request")?;
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let (status, body) =
        read(&folder, &request).map_or(("404 Not Found", String::new()), |log| ("200 OK", log));
    let mut stream = lines.into_inner().into_inner();
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await?;
    Ok(stream.shutdown().await?)
}

/// Lines have no times here, so `sinceSeconds` gives all of a log that has grown since, or nothing.
fn read(folder: &Path, request: &str) -> Option<String> {
    let words: Vec<_> = request.split([' ', '/', '?', '&']).collect();
    let [_, _, "containerLogs", namespace, pod, ..] = words[..] else { return None };
    let path = log_path(folder, namespace, pod);
    let since =
        words.iter().find_map(|word| word.strip_prefix("sinceSeconds=")?.parse::<u64>().ok());
    let age = fs::metadata(&path).ok()?.modified().ok()?.elapsed().unwrap_or_default();
    if since.is_some_and(|since| age.as_secs() >= since) {
        Some(String::new())
    } else {
        fs::read_to_string(path).ok()
    }
}
