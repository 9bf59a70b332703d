//! Lets an operator that dials pods by name find them, though the local cluster has no DNS.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    pin::pin,
    process::Command,
};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use nebula_local_cluster::LocalCluster;
use tokio::task::JoinSet;

/// In a mount namespace of its own, names come from our file and nowhere else.
const WITH_OUR_NAMES: &str = r#"mount --bind "$1" /etc/hosts
mount --bind "$2" /etc/nsswitch.conf
shift 2
exec "$@""#;

/// Keeps the names of all database pods in a hosts file, until it is dropped.
pub struct Resolver {
    files: [PathBuf; 2],
    _publisher: JoinSet<()>,
}

impl Resolver {
    /// Starts to follow the pods.
    pub fn start(local: &LocalCluster) -> Result<Self> {
        let files = ["hosts", "nsswitch.conf"].map(|name| local.folder().join(name));
        fs::write(&files[0], "")?;
        fs::write(&files[1], "hosts: files\n")?;
        let mut publisher = JoinSet::new();
        publisher.spawn(publish(local.client(), files[0].clone()));
        Ok(Self { files, _publisher: publisher })
    }

    /// A command that becomes `program`, with these names and no other environment than `PATH`.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new("unshare");
        command.args(["--user", "--map-root-user", "--mount", "sh", "-ec", WITH_OUR_NAMES, "sh"]);
        command.args(&self.files).arg(program);
        command.env_clear().env("PATH", env::var_os("PATH").unwrap_or_default());
        command
    }
}

async fn publish(client: Client, file: PathBuf) {
    let selection = watcher::Config::default().labels("app.kubernetes.io/cluster");
    let pods = watcher(Api::<Pod>::all(client), selection).default_backoff().applied_objects();
    let (mut batches, mut addresses) = (pin!(pods.ready_chunks(1000)), BTreeMap::new());
    while let Some(batch) = batches.next().await {
        let mut changed = false;
        for (names, ip) in batch.iter().flatten().filter_map(names_and_address) {
            changed |= addresses.insert(names, ip.clone()) != Some(ip);
        }
        if changed && let Err(error) = overwrite(&file, &addresses) {
            eprintln!("cannot update the hosts file: {error}");
        }
    }
}

fn names_and_address(pod: &Pod) -> Option<(String, String)> {
    let subdomain = pod.spec.as_ref()?.subdomain.as_ref()?;
    let service = format!("{subdomain}.{}.svc.cluster.local", pod.namespace()?);
    Some((format!("{}.{service} {service}", pod.name_any()), pod.status.as_ref()?.pod_ip.clone()?))
}

/// In place, since the file is mounted, and without a moment in which it is empty.
fn overwrite(file: &Path, addresses: &BTreeMap<String, String>) -> std::io::Result<()> {
    let lines: String = addresses.iter().map(|(names, ip)| format!("{ip} {names}\n")).collect();
    let mut file = File::options().write(true).open(file)?;
    file.write_all(lines.as_bytes())?;
    file.set_len(lines.len() as u64)
}
