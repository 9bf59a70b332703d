//! The whole local cluster, as a test sees it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use nebula_stand_in::StandIn;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::addresses::AddressBlock;
use crate::control_plane::{ControlPlane, Kubelets, MACHINERY_USER, wait_for_service_account};
use crate::journal::Journal;
use crate::kubelet::{Faults, Kubelet, PodName, light::LightNodes, logs};
use crate::nodes::Nodes;
use crate::runtime::{Image, Jobs, PrivateNetwork, RealRuntime, Runtime, StandInRuntime, VolumeId};
use crate::storage::Disks;
use crate::{
    ADMIN_USER, ApiRequest, Binaries, DEFAULT_STORAGE_CLASS, GraphClient, NodeSpec, OPERATOR_USER,
    VolumeTopology, ZONAL_STORAGE_CLASS, storage,
};

/// A Kubernetes cluster of one test's own. Dropping it ends its processes and removes its files.
///
/// The simulated nodes run on the Tokio runtime that started it, so do not block that runtime.
/// Set `NEBULA_KEEP_LOGS` to keep the logs.
pub struct LocalCluster {
    _simulation: JoinSet<()>,
    admin: Client,
    machinery: Client,
    nodes: Nodes,
    faults: watch::Sender<Faults>,
    runtime: Arc<dyn Runtime>,
    /// The same runtime, unless the daemons are real.
    stand_ins: Option<Arc<StandInRuntime>>,
    binaries: Binaries,
    control_plane: ControlPlane,
    // Last, so that the addresses stay reserved until the servers are gone.
    _addresses: Arc<AddressBlock>,
}

impl LocalCluster {
    /// Starts a cluster with no nodes, installing Kubernetes first if need be.
    pub async fn start() -> Result<Self> {
        Self::start_with_crds(&[]).await
    }

    /// Starts a cluster whose controllers know `crds` from the outset.
    ///
    /// The garbage collector takes up to 30 seconds to notice a CRD that is installed later.
    pub async fn start_with_crds(crds: &[CustomResourceDefinition]) -> Result<Self> {
        Self::start_on(None, Kubelets::Simulated, crds).await
    }

    /// Like [`Self::start_with_crds`], for thousands of clusters that are created and left running.
    ///
    /// No scheduler or controller runs. Each new StatefulSet gets its bound claims and Ready pods at
    /// once, a hundred pods on each of `node-0`, `node-1` and so on. They never change after that.
    pub async fn start_light(crds: &[CustomResourceDefinition]) -> Result<Self> {
        Self::start_on(None, Kubelets::Light, crds).await
    }

    /// Like [`Self::start_with_crds`], but pods run NebulaGraph's real daemons.
    ///
    /// `NEBULA_BIN_DIR` names the folder that holds them, with `../share/resources` beside it.
    /// jemalloc must be installed, or named by `NEBULA_JEMALLOC`. The test must run under this
    /// crate's `isolate` script, which needs util-linux, iproute2 and user namespaces. It has no
    /// way out to download Kubernetes, so run any other test first. From the workspace's root:
    ///
    /// ```sh
    /// NEBULA_BIN_DIR=/usr/local/nebula/bin cargo test -p nebula-local-cluster --test real \
    ///     --config 'target."cfg(unix)".runner="tests/local-cluster/isolate"'
    /// ```
    ///
    /// A pod's output goes to `pods/<namespace>.<name>.log` in [`Self::folder`]. Pods' names resolve
    /// in pods only, under `cluster.local`. See also [`quick_flags`](crate::quick_flags).
    pub async fn start_real(crds: &[CustomResourceDefinition]) -> Result<Self> {
        let real = (Image::from_environment()?, PrivateNetwork::check()?);
        Self::start_on(Some(real), Kubelets::Simulated, crds).await
    }

    async fn start_on(
        real: Option<(Image, PrivateNetwork)>,
        kubelets: Kubelets,
        crds: &[CustomResourceDefinition],
    ) -> Result<Self> {
        let binaries = Binaries::find_or_install().await?;
        let addresses =
            if real.is_some() { AddressBlock::reserve_bridged() } else { AddressBlock::reserve() }?;
        let control_plane =
            ControlPlane::start(&binaries, addresses.control_plane(), crds, kubelets)
                .await
                .context("cannot start the local cluster")?;
        let client = control_plane.credentials.client(MACHINERY_USER).await?;
        storage::add_class(&client, DEFAULT_STORAGE_CLASS, VolumeTopology::Node, true).await?;
        storage::add_class(&client, ZONAL_STORAGE_CLASS, VolumeTopology::Zone, true).await?;

        let journal = Journal::create(&control_plane.folder().join("nodes.log"))?;
        let (runtime, stand_ins): (Arc<dyn Runtime>, _) = if let Some((image, network)) = real {
            let (gateway, folder) = (addresses.gateway(), control_plane.folder());
            (Arc::new(RealRuntime::create(image, &network, gateway, folder)?), None)
        } else {
            let stand_ins = Arc::new(StandInRuntime::default());
            (stand_ins.clone(), Some(stand_ins))
        };
        let faults = watch::Sender::default();
        let mut simulation = JoinSet::new();
        if let Some(runtime) = stand_ins.clone().filter(|_| kubelets == Kubelets::Light) {
            let (client, addresses) = (client.clone(), Arc::clone(&addresses));
            let nodes = LightNodes { client, runtime, addresses, running: Default::default() };
            simulation.spawn(nodes.run(journal));
        } else {
            let kubelet = Kubelet {
                client: client.clone(),
                runtime: runtime.clone(),
                addresses: Arc::clone(&addresses),
                faults: faults.subscribe(),
                journal: journal.clone(),
            };
            simulation.spawn(kubelet.run());
            let disks = Disks::Simulated(runtime.clone());
            simulation.spawn(storage::provision(client.clone(), disks, journal));
        }
        let listener = TcpListener::bind((addresses.control_plane(), 0)).await?;
        let nodes = Nodes::new(client.clone(), listener.local_addr()?);
        simulation.spawn(logs::serve(listener, control_plane.folder().into())?);
        Ok(Self {
            _simulation: simulation,
            admin: control_plane.credentials.client(ADMIN_USER).await?,
            nodes,
            machinery: client,
            faults,
            runtime,
            stand_ins,
            binaries,
            control_plane,
            _addresses: addresses,
        })
    }

    /// A client for [`ADMIN_USER`].
    pub fn client(&self) -> Client {
        self.admin.clone()
    }

    /// Where the API server listens.
    pub fn api_address(&self) -> SocketAddr {
        self.control_plane.address
    }

    /// The kubeconfig file of [`ADMIN_USER`].
    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.control_plane.credentials.kubeconfig(ADMIN_USER)
    }

    /// The kubeconfig file of [`OPERATOR_USER`].
    pub fn operator_kubeconfig(&self) -> PathBuf {
        self.control_plane.credentials.kubeconfig(OPERATOR_USER)
    }

    /// Writes a kubeconfig file for [`OPERATOR_USER`] that goes through a TCP proxy.
    pub fn operator_kubeconfig_via(&self, proxy: SocketAddr) -> Result<PathBuf> {
        let path = self.folder().join(format!("via-{}-{}.kubeconfig", proxy.ip(), proxy.port()));
        self.control_plane.credentials.write_kubeconfig(OPERATOR_USER, proxy, &path)?;
        Ok(path)
    }

    /// Writes a kubeconfig file with a real token of an existing ServiceAccount.
    ///
    /// Its requests are audited under [`service_account_user`](crate::service_account_user).
    pub async fn service_account_kubeconfig(&self, namespace: &str, name: &str) -> Result<PathBuf> {
        self.service_account_kubeconfig_via(namespace, name, self.api_address()).await
    }

    /// Like [`Self::service_account_kubeconfig`], but through a TCP proxy.
    pub async fn service_account_kubeconfig_via(
        &self,
        namespace: &str,
        name: &str,
        proxy: SocketAddr,
    ) -> Result<PathBuf> {
        self.control_plane.credentials.issue_kubeconfig(namespace, name, proxy).await
    }

    /// The programs that this cluster runs.
    pub fn binaries(&self) -> &Binaries {
        &self.binaries
    }

    /// The folder with the servers' logs and `nodes.log`. Callers may add their own files.
    pub fn folder(&self) -> &Path {
        self.control_plane.folder()
    }

    /// Every request of `user` that has been answered, oldest first.
    pub fn requests_of(&self, user: &str) -> Result<Vec<ApiRequest>> {
        Ok(self.timed_requests_of(user)?.into_iter().map(|(_, request)| request).collect())
    }

    /// Like [`Self::requests_of`], each with the time at which the API server received it.
    pub fn timed_requests_of(&self, user: &str) -> Result<Vec<(Timestamp, ApiRequest)>> {
        self.control_plane.requests_of(user)
    }

    /// Creates a namespace and waits until it accepts pods.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
        let namespace = Namespace { metadata, ..Namespace::default() };
        Api::all(self.client()).create(&PostParams::default(), &namespace).await?;
        wait_for_service_account(&self.admin, name).await
    }

    /// Adds a `WaitForFirstConsumer` class whose volumes can grow, and are deleted with their claims.
    pub async fn add_storage_class(&self, name: &str, topology: VolumeTopology) -> Result<()> {
        storage::add_class(&self.admin, name, topology, true).await
    }

    /// Like [`Self::add_storage_class`], but the API server refuses to grow its claims.
    pub async fn add_fixed_size_storage_class(
        &self,
        name: &str,
        topology: VolumeTopology,
    ) -> Result<()> {
        storage::add_class(&self.admin, name, topology, false).await
    }

    /// The stand-in behind the pods of one NebulaGraph cluster. It outlives them.
    ///
    /// Panics if the daemons are real.
    pub fn nebula(&self, namespace: &str, name: &str) -> StandIn {
        let stand_ins = self.stand_ins.as_ref();
        stand_ins
            .expect("real daemons have no stand-in; use graph_client")
            .stand_in(namespace, name)
    }

    /// Has the Jobs of backups and restores run that program of the operator. The daemons that
    /// start from now on keep real files on their volumes.
    pub fn run_jobs_with(&self, program: &Path) -> Result<()> {
        let stand_ins =
            self.stand_ins.as_ref().context("with real daemons, Jobs need real nodes")?;
        stand_ins
            .jobs
            .get_or_init(|| Jobs { program: program.into(), folder: self.folder().into() });
        Ok(())
    }

    /// The folder behind a PersistentVolume, with real daemons or after [`Self::run_jobs_with`].
    pub fn volume_folder(&self, volume: &str) -> Result<PathBuf> {
        self.runtime
            .volume_folder(&VolumeId::Persistent(volume.into()))
            .context("volumes have no folders")
    }

    /// Whether its pods run real daemons rather than the stand-in.
    pub fn is_real(&self) -> bool {
        self.stand_ins.is_none()
    }

    /// A client for the daemons of one NebulaGraph cluster. Its lookups of pods are not audited.
    pub fn graph_client(&self, namespace: &str, name: &str) -> GraphClient {
        GraphClient::new(self.machinery.clone(), namespace, name)
    }

    /// Adds a Ready node.
    pub async fn add_node(&self, spec: NodeSpec) -> Result<()> {
        let name = spec.name.clone();
        self.set_faults(|faults| faults.removed_nodes.remove(&name));
        self.nodes.add(spec).await.with_context(|| format!("cannot add node {name}"))?;
        self.set_faults(|faults| faults.down_nodes.remove(&name));
        Ok(())
    }

    /// Deletes a node, its pods and any that are bound to it later. Volumes stay tied to its name.
    pub async fn remove_node(&self, name: &str) -> Result<()> {
        self.set_faults(|faults| faults.down_nodes.insert(name.into()));
        self.nodes.remove(name).await?;
        self.set_faults(|faults| faults.removed_nodes.insert(name.into()));
        Ok(())
    }

    /// Cuts a node's power, and returns when none of its pods is Ready.
    ///
    /// As in a real cluster, their containers are still reported as running, and a pod that is
    /// deleted stays Terminating until the node returns. Unlike there, none is ever evicted.
    pub async fn fail_node(&self, name: &str) -> Result<()> {
        self.nodes.set_reachable(name, false).await?;
        self.set_faults(|faults| faults.down_nodes.insert(name.into()));
        self.nodes.wait_until_no_pod_is_ready(name).await
    }

    /// Brings a failed node back; its containers restart.
    pub async fn restore_node(&self, name: &str) -> Result<()> {
        self.nodes.set_reachable(name, true).await?;
        self.set_faults(|faults| faults.down_nodes.remove(name));
        Ok(())
    }

    /// Keeps new pods off a node.
    pub async fn cordon(&self, node: &str) -> Result<()> {
        self.nodes.set_unschedulable(node, true).await
    }

    /// Lets new pods onto a node again.
    pub async fn uncordon(&self, node: &str) -> Result<()> {
        self.nodes.set_unschedulable(node, false).await
    }

    /// Taints a node, in place of any taint of that key. Even `NoExecute` evicts nothing.
    pub async fn add_taint(&self, node: &str, key: &str, value: &str, effect: &str) -> Result<()> {
        self.nodes.set_taints(node, key, value, &[effect]).await
    }

    /// Removes a node's taints of this key.
    pub async fn remove_taint(&self, node: &str, key: &str) -> Result<()> {
        self.nodes.set_taints(node, key, "", &[]).await
    }

    /// Makes main containers with this image wait in `ImagePullBackOff` when they next start.
    pub fn make_unpullable(&self, image: &str) {
        self.set_faults(|faults| faults.unpullable_images.insert(image.into()));
    }

    /// Undoes [`Self::make_unpullable`].
    pub fn make_pullable(&self, image: &str) {
        self.set_faults(|faults| faults.unpullable_images.remove(image));
    }

    /// Makes every pod of this name, present or future, crash before it is seen running.
    pub fn start_crash_loop(&self, namespace: &str, pod: &str) {
        self.set_faults(|faults| faults.crash_looping.insert(PodName::new(namespace, pod)));
    }

    /// Undoes [`Self::start_crash_loop`].
    pub fn end_crash_loop(&self, namespace: &str, pod: &str) {
        self.set_faults(|faults| faults.crash_looping.remove(&PodName::new(namespace, pod)));
    }

    /// Has a pod's container killed once, if it is running. It then restarts.
    pub fn kill_container(&self, namespace: &str, pod: &str) {
        self.set_faults(|faults| {
            *faults.kills.entry(PodName::new(namespace, pod)).or_default() += 1;
            true
        });
    }

    /// `change` says whether it changed anything.
    fn set_faults(&self, change: impl FnOnce(&mut Faults) -> bool) {
        self.faults.send_if_modified(change);
    }
}

impl Drop for LocalCluster {
    /// The simulation's tasks end only when Tokio next gets to them, which is too late.
    fn drop(&mut self) {
        self.runtime.shut_down();
    }
}
