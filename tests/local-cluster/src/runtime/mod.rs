//! The seam between the kubelet and whatever plays the part of a container.

mod command_line;
mod idle;
mod job;
mod known_flags;
mod real;
mod stand_in;
mod start_script;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use futures::future::BoxFuture;

pub(crate) use idle::Idle;
pub(crate) use job::{Jobs, log_path};
pub(crate) use real::{Image, PrivateNetwork, RealRuntime};
pub(crate) use stand_in::StandInRuntime;

/// The working directory of NebulaGraph's images.
pub(crate) const HOME: &str = "/usr/local/nebula";

/// Contents by path.
pub(crate) type Files = BTreeMap<PathBuf, Vec<u8>>;

/// Runs containers, and keeps what they write to their volumes.
pub(crate) trait Runtime: Send + Sync {
    /// An error means that the container could not start, or ended at once.
    fn start<'a>(&'a self, container: &'a Container) -> BoxFuture<'a, Result<Box<dyn Process>>>;

    /// Erases a volume, whether or not it was ever used.
    fn destroy_volume(&self, volume: &VolumeId);

    /// The folder with a volume's files, if volumes have real ones.
    fn volume_folder(&self, volume: &VolumeId) -> Option<PathBuf>;

    /// Frees whatever was kept for the pod at this address between its containers.
    fn release_address(&self, _ip: Ipv4Addr) {}

    /// Ends whatever would outlive this process or write to the cluster's folder, before returning.
    fn shut_down(&self) {}
}

/// A running container. Dropping it kills it.
pub(crate) trait Process: Send {
    /// Resolves to the exit code when it ends by itself. May be cancelled and called again.
    fn exited(&mut self) -> BoxFuture<'_, i32>;

    /// Asks it to end, and resolves to the exit code.
    fn terminate(self: Box<Self>) -> BoxFuture<'static, i32>;

    /// What it has written to its termination message.
    fn termination_message(&self) -> Option<String> {
        None
    }
}

/// A container with every reference to the Kubernetes API resolved.
#[derive(Clone, Debug)]
pub(crate) struct Container {
    pub(crate) namespace: String,
    pub(crate) pod_name: String,
    pub(crate) pod_labels: BTreeMap<String, String>,
    pub(crate) pod_annotations: BTreeMap<String, String>,
    pub(crate) ip: Ipv4Addr,
    /// The pod's name in cluster DNS; just its host name if it has no subdomain.
    pub(crate) fqdn: String,
    pub(crate) uid: i64,
    pub(crate) gid: i64,
    pub(crate) argv: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) working_dir: Option<PathBuf>,
    /// What is mounted from ConfigMaps and Secrets, by absolute path.
    pub(crate) files: Files,
    pub(crate) mounts: Vec<Mount>,
}

/// A volume, or a folder of one, at a path in the container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mount {
    pub(crate) path: PathBuf,
    pub(crate) volume: VolumeId,
    pub(crate) sub_path: PathBuf,
    pub(crate) read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum VolumeId {
    /// By the name of the PersistentVolume.
    Persistent(String),
    /// Outlives containers, but not the pod.
    EmptyDir { pod_uid: String, name: String },
}

impl Container {
    pub(crate) fn hostname(&self) -> &str {
        self.fqdn.split_once('.').map_or(&self.fqdn, |(hostname, _)| hostname)
    }

    /// The innermost mount that covers the absolute `path`.
    pub(crate) fn mount_over(&self, path: &Path) -> Option<&Mount> {
        let covering = self.mounts.iter().filter(|mount| path.starts_with(&mount.path));
        covering.max_by_key(|mount| mount.path.components().count())
    }
}

/// `path` as a process in the folder `base` would reach it.
fn resolve(base: &Path, path: &str) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in base.join(path).components() {
        match component {
            Component::ParentDir => drop(resolved.pop()),
            other => resolved.push(other),
        }
    }
    resolved
}
