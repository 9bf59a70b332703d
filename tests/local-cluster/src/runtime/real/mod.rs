//! Runs NebulaGraph's real daemons, each in namespaces of its own.

mod daemon;
mod image;
mod network;

use std::collections::HashMap;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::BoxFuture;

pub(crate) use image::Image;
pub(crate) use network::PrivateNetwork;

use super::start_script::daemon_argv;
use super::{Container, Process, Runtime, VolumeId};
use crate::lock;
use daemon::{Bind, Daemon, Running};
use network::{Bridge, Sandbox};

pub(crate) struct RealRuntime {
    image: Image,
    logs: PathBuf,
    /// Volumes and containers' files, which go even when the logs are kept.
    data: PathBuf,
    /// `None` once shut down.
    network: Mutex<Option<Network>>,
}

struct Network {
    pods: HashMap<Ipv4Addr, Pod>,
    bridge: Arc<Bridge>,
}

struct Pod {
    sandbox: Sandbox,
    daemon: Weak<Daemon>,
}

impl Drop for Pod {
    fn drop(&mut self) {
        if let Some(daemon) = self.daemon.upgrade() {
            daemon.kill();
        }
    }
}

impl RealRuntime {
    pub(crate) fn create(
        image: Image,
        private: &PrivateNetwork,
        gateway: Ipv4Addr,
        folder: &Path,
    ) -> Result<Self> {
        let (logs, data) = (folder.join("pods"), folder.join("node-data"));
        fs::create_dir(&logs)?;
        fs::create_dir(&data)?;
        let bridge = Arc::new(Bridge::create(private, gateway, &data)?);
        let network = Mutex::new(Some(Network { pods: HashMap::new(), bridge }));
        Ok(Self { image, logs, data, network })
    }

    async fn launch(&self, container: &Container) -> Result<Box<dyn Process>> {
        self.image.check_program(daemon_argv(container)?.first().context("no command")?)?;
        let log = self.logs.join(format!("{}.{}.log", container.namespace, container.pod_name));
        let (bridge, existing) = self.with_network(|network| {
            let existing = network.pods.get(&container.ip).map(|pod| pod.sandbox.pid());
            (Arc::clone(&network.bridge), existing)
        })?;
        let sandbox_pid = match existing {
            Some(pid) => pid,
            None => {
                let sandbox = bridge.attach(container.ip, &container.fqdn, &log).await?;
                let (pid, pod) = (sandbox.pid(), Pod { sandbox, daemon: Weak::new() });
                self.with_network(|network| network.pods.insert(container.ip, pod))?;
                pid
            }
        };

        let scratch = tempfile::Builder::new().prefix("container-").tempdir_in(&self.data)?;
        let mut binds = self.image.binds();
        binds.push(Bind::read_only(bridge.hosts_path(), "/etc/hosts"));
        binds.extend(self.prepare_mounts(container, scratch.path())?);
        let daemon = Daemon::start(container, sandbox_pid, binds, scratch, &log).await?;
        let running = Running(Arc::new(daemon));
        self.with_network(|network| {
            network.pods.entry(container.ip).and_modify(|pod| {
                pod.daemon = Arc::downgrade(&running.0);
            });
        })?;
        Ok(Box::new(running))
    }

    fn prepare_mounts(&self, container: &Container, scratch: &Path) -> Result<Vec<Bind>> {
        let tmp = scratch.join("tmp");
        fs::create_dir(&tmp)?;
        let mut binds = vec![Bind::writable(tmp, "/tmp")];
        for mount in &container.mounts {
            let source = self.folder_of(&mount.volume).join(&mount.sub_path);
            fs::create_dir_all(&source)?;
            binds.push(Bind { source, target: mount.path.clone(), read_only: mount.read_only });
        }
        // Without it, glibc would ask DNS first.
        let resolver = (&PathBuf::from("/etc/nsswitch.conf"), &b"hosts: files\n".to_vec());
        for (index, (path, contents)) in [resolver].into_iter().chain(&container.files).enumerate()
        {
            let source = scratch.join(format!("file-{index}"));
            fs::write(&source, contents)?;
            binds.push(Bind::read_only(source, path));
        }
        Ok(binds)
    }

    fn folder_of(&self, volume: &VolumeId) -> PathBuf {
        self.data.join(match volume {
            VolumeId::Persistent(name) => format!("volume-{name}"),
            VolumeId::EmptyDir { pod_uid, name } => format!("empty-dir-{pod_uid}-{name}"),
        })
    }

    fn with_network<T>(&self, visit: impl FnOnce(&mut Network) -> T) -> Result<T> {
        lock(&self.network).as_mut().map(visit).context("the cluster has been shut down")
    }
}

impl Runtime for RealRuntime {
    fn start<'a>(&'a self, container: &'a Container) -> BoxFuture<'a, Result<Box<dyn Process>>> {
        self.launch(container).boxed()
    }

    fn volume_folder(&self, volume: &VolumeId) -> Option<PathBuf> {
        Some(self.folder_of(volume))
    }

    fn destroy_volume(&self, volume: &VolumeId) {
        // It has no folder if it was never used.
        let _ = fs::remove_dir_all(self.folder_of(volume));
    }

    fn release_address(&self, ip: Ipv4Addr) {
        drop(self.with_network(|network| network.pods.remove(&ip)));
    }

    fn shut_down(&self) {
        drop(lock(&self.network).take());
        let _ = fs::remove_dir_all(&self.data);
    }
}
