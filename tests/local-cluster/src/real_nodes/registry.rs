//! A read-only image registry, which the nodes ask in place of every other.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use axum::Router;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use serde_json::Value;
use tokio::net::TcpListener;

use super::config::{BRIDGE_ADDRESS, REGISTRY_PORT};

const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// Returns the server. `folder` has a folder `NAME:TAG` for each image, with its `manifest.json`,
/// and with its blobs under their digests.
pub(super) async fn listen(folder: PathBuf) -> Result<impl Future<Output = ()>> {
    let listener = TcpListener::bind((BRIDGE_ADDRESS, REGISTRY_PORT)).await?;
    let router = Router::new().fallback(|uri: Uri| async move {
        let found = tokio::task::spawn_blocking(move || find(&folder, uri.path())).await;
        match found.ok().flatten() {
            Some((kind, content)) => ([(header::CONTENT_TYPE, kind)], content).into_response(),
            None => StatusCode::NOT_FOUND.into_response(),
        }
    });
    // It never returns, as axum tries again after a failure to accept a connection.
    Ok(async { drop(axum::serve(listener, router).await) })
}

/// The media type and the content at a path of the registry's API.
fn find(folder: &Path, path: &str) -> Option<(String, Vec<u8>)> {
    let path = path.strip_prefix("/v2/").filter(|path| !path.contains(".."))?;
    let (rest, reference) = path.rsplit_once('/')?;
    let (name, kind) = rest.trim_start_matches('/').rsplit_once('/')?;
    let file = match reference.strip_prefix("sha256:") {
        None => folder.join(format!("{name}:{reference}/manifest.json")),
        Some(digest) => {
            let images = fs::read_dir(folder.join(name).parent()?).ok()?.flatten();
            images.map(|image| image.path().join(digest)).find(|file| file.exists())?
        }
    };
    let content = fs::read(file).ok()?;
    if kind != "manifests" {
        return Some(("application/octet-stream".into(), content));
    }
    let manifest: Value = serde_json::from_slice(&content).ok()?;
    Some((manifest["mediaType"].as_str().unwrap_or(OCI_MANIFEST).into(), content))
}
