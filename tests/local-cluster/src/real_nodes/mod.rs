//! Three real nodes on one machine: containerd, kubelet and kube-proxy, with CoreDNS and a registry.
//!
//! ```text
//! the sandbox: a private network, and a user namespace whose root is an unprivileged id
//! ├── on its bridge: the test, the control plane, CoreDNS, the registry, a kube-proxy for the test
//! └── node-a, node-b, node-c: each with its own network, mounts, processes and cgroups
//! ```
//!
//! A test first prepares [`Tools`] and [`Images`], which may need the internet. It then runs itself
//! again inside the [`Sandbox`], where it starts [`RealNodes`]. See docs/real-nodes.md.

mod cgroup;
mod config;
mod image_contents;
mod images;
mod machine;
mod registry;
mod sandbox;
mod tools;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client};
use tokio::task::JoinSet;

pub use config::{BRIDGE_ADDRESS, NODES, SOFT_OPEN_FILES};
pub use images::Images;
pub use sandbox::Sandbox;
pub(crate) use sandbox::create_folder_of_node_root;
pub use tools::Tools;

use crate::control_plane::{ControlPlane, Kubelets, MACHINERY_USER, PATIENCE};
use crate::journal::Journal;
use crate::storage::{self, Disks};
use crate::{
    ADMIN_USER, DEFAULT_STORAGE_CLASS, GraphClient, NETWORK_STORAGE_CLASS, Supervised,
    VolumeTopology, nodes, wait_for,
};
use config::Layout;
use machine::Machine;

/// The cluster. Dropping it ends its processes and removes its files, like a `LocalCluster`.
pub struct RealNodes {
    machines: BTreeMap<String, Machine>,
    _servers: [Supervised; 2],
    _tasks: JoinSet<()>,
    admin: Client,
    sandbox: Sandbox,
    layout: Layout,
    // Last, because it owns the folder.
    control_plane: ControlPlane,
}

impl RealNodes {
    /// Returns when all [`NODES`] are Ready. Each is in a zone of its own, and has one CPU for pods.
    pub async fn start(sandbox: Sandbox, tools: &Tools, images: &Images) -> Result<Self> {
        sandbox.create_bridge()?;
        let control_plane =
            ControlPlane::start(&tools.control_plane, BRIDGE_ADDRESS, &[], Kubelets::Real).await?;
        let client = control_plane.credentials.client(MACHINERY_USER).await?;
        let kubeconfig = control_plane.credentials.kubeconfig(MACHINERY_USER);
        let layout = Layout::create(control_plane.folder(), &kubeconfig, tools)?;
        storage::add_class(&client, DEFAULT_STORAGE_CLASS, VolumeTopology::Node, true).await?;
        storage::add_class(&client, NETWORK_STORAGE_CLASS, VolumeTopology::Anywhere, true).await?;

        let journal = Journal::create(&control_plane.folder().join("volumes.log"))?;
        let mut tasks = JoinSet::new();
        tasks.spawn(storage::provision(client, Disks::Folders(layout.volumes()), journal));
        tasks.spawn(registry::listen(images.registry_folder()).await?);
        let server = |name: &str, arguments: Vec<String>| {
            let mut command = sandbox.command(&layout.program(name));
            let log = control_plane.folder().join(format!("{name}.log"));
            Supervised::spawn(command.args(arguments).current_dir(control_plane.folder()), log)
        };
        let mut cluster = Self {
            machines: BTreeMap::new(),
            _servers: [
                server("coredns", vec!["-conf=Corefile".into()])?,
                // It lets the test reach Services, whichever nodes are down.
                server("kube-proxy", layout.kube_proxy_flags(NODES[0]))?,
            ],
            _tasks: tasks,
            admin: control_plane.credentials.client(ADMIN_USER).await?,
            sandbox,
            layout,
            control_plane,
        };
        cluster.power_on_all().await?;
        Ok(cluster)
    }

    /// A client for [`ADMIN_USER`].
    pub fn client(&self) -> Client {
        self.admin.clone()
    }

    /// The kubeconfig file of [`ADMIN_USER`].
    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.control_plane.credentials.kubeconfig(ADMIN_USER)
    }

    /// The folder with all logs. Callers may add their own files.
    pub fn folder(&self) -> &Path {
        self.control_plane.folder()
    }

    /// A client for the daemons of one NebulaGraph cluster.
    pub fn graph_client(&self, namespace: &str, name: &str) -> GraphClient {
        GraphClient::new(self.client(), namespace, name)
    }

    /// Cuts a node's power: its peers get no last packet, and its disks stay as they are.
    pub fn power_off(&mut self, node: &str) -> Result<()> {
        self.machines.remove(node).map(drop).with_context(|| format!("{node} is not running"))
    }

    /// Starts every node that is off, and waits until all are Ready.
    pub async fn power_on_all(&mut self) -> Result<()> {
        for (index, name) in (0..).zip(NODES) {
            if !self.machines.contains_key(name) {
                let machine = Machine::start(&self.sandbox, &self.layout, index)?;
                self.machines.insert(name.into(), machine);
            }
        }
        let api = Api::<Node>::all(self.client());
        for (name, machine) in &mut self.machines {
            let description = format!("{name} to be Ready");
            let ready = wait_for(&description, PATIENCE, || async {
                let node = api.get(name).await?;
                ensure!(nodes::is_node_ready(&node), "{:?}", node.status.map(|it| it.conditions));
                Ok(())
            });
            tokio::select! {
                ready = ready => ready?,
                error = machine.failure() => return Err(error),
            }
        }
        Ok(())
    }
}

impl Drop for RealNodes {
    /// Images and volumes take gigabytes, so they go even when the logs are kept.
    fn drop(&mut self) {
        self.machines.clear();
        let _ = fs::remove_dir_all(self.layout.disks());
    }
}
