//! Serves the logs of Jobs to the API server, as a kubelet does.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::net::TcpListener;

use crate::{https, runtime::log_path};

/// The API server does not check a kubelet's certificate unless it is told to.
pub(crate) fn serve(listener: TcpListener, folder: PathBuf) -> Result<impl Future<Output = ()>> {
    https::serve(listener, "text/plain", move |target| std::future::ready(read(&folder, &target)))
}

/// Lines have no times here, so `sinceSeconds` gives all of a log that has grown since, or nothing.
fn read(folder: &Path, target: &str) -> Option<String> {
    let words: Vec<_> = target.split(['/', '?', '&']).collect();
    let [_, "containerLogs", namespace, pod, ..] = words[..] else { return None };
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
