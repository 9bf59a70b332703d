//! Real etcd, kube-apiserver, kube-controller-manager and kube-scheduler.

mod audit;
mod commands;
mod credentials;

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::select_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{GetParams, PostParams};
use kube::runtime::conditions::is_crd_established;
use kube::runtime::wait::Condition;
use kube::{Api, Client, ResourceExt};
use tokio::net::TcpSocket;

pub use audit::ApiRequest;
pub use credentials::{ADMIN_USER, OPERATOR_USER, service_account_user};
pub(crate) use credentials::{Credentials, MACHINERY_USER};

use crate::folder::Folder;
use crate::{Binaries, Supervised, wait_for};

/// Generous, because several clusters may start at once beside a compiler.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

/// Below the range from which the kernel hands ports to other programs.
const PORTS: Range<u16> = 26443..26543;

/// What runs the pods. Real kubelets need more of the control plane.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kubelets {
    /// They also play the scheduler and the controllers.
    Light,
    Simulated,
    Real,
}

pub(crate) struct ControlPlane {
    pub(crate) address: SocketAddr,
    pub(crate) credentials: Credentials,
    // Fields drop in order: the servers end before their folder goes.
    servers: Vec<Supervised>,
    folder: Folder,
}

impl ControlPlane {
    /// Starts the servers on `ip`, which is this cluster's alone, so nobody races for its ports.
    pub(crate) async fn start(
        binaries: &Binaries,
        ip: Ipv4Addr,
        crds: &[CustomResourceDefinition],
        kubelets: Kubelets,
    ) -> Result<Self> {
        let folder = Folder::create()?;
        let [address, etcd, etcd_peers] = free_ports(ip)?;
        let credentials = Credentials::create(folder.path(), address)?;
        let mut plane = Self { address, credentials, servers: Vec::new(), folder };

        let audit_policy = plane.folder().join("audit-policy.json");
        fs::write(&audit_policy, audit::policy().to_string())?;
        plane.spawn(commands::etcd(&binaries.etcd, &plane.folder.etcd_data(), etcd, etcd_peers))?;
        plane.spawn(commands::api_server(
            &binaries.api_server,
            address,
            etcd,
            &plane.credentials,
            &audit_policy,
            &plane.audit_log(),
            kubelets,
        ))?;
        let client =
            unless_one_ends(&mut plane.servers, wait_until_ready(&plane.credentials)).await?;

        for crd in crds {
            install_crd(&client, crd).await?;
        }
        let kubeconfig = plane.credentials.kubeconfig(MACHINERY_USER);
        plane.spawn(commands::controller_manager(
            &binaries.controller_manager,
            &plane.credentials,
            kubelets,
        ))?;
        if kubelets != Kubelets::Light {
            plane.spawn(commands::scheduler(&binaries.scheduler, &kubeconfig))?;
        }
        unless_one_ends(&mut plane.servers, wait_for_service_account(&client, "default")).await?;
        Ok(plane)
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn requests_of(&self, user: &str) -> Result<Vec<(Timestamp, ApiRequest)>> {
        audit::requests_of(user, &self.audit_log())
    }

    fn audit_log(&self) -> PathBuf {
        self.folder().join("audit.log")
    }

    fn spawn(&mut self, mut command: Command) -> Result<()> {
        let name = Path::new(command.get_program()).file_name().unwrap_or_default();
        let log = self.folder().join(name).with_extension("log");
        self.servers.push(Supervised::spawn(command.current_dir(self.folder()), log)?);
        Ok(())
    }
}

/// Pods are refused in a namespace until it has this account.
pub(crate) async fn wait_for_service_account(client: &Client, namespace: &str) -> Result<()> {
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), namespace);
    let description = format!("the default ServiceAccount of namespace {namespace}");
    wait_for(&description, PATIENCE, || async { Ok(accounts.get("default").await.map(drop)?) })
        .await
}

async fn wait_until_ready(credentials: &Credentials) -> Result<Client> {
    wait_for("the API server to be ready", PATIENCE, || async {
        // No client can be built until the server has written its certificate.
        let client = credentials.client(MACHINERY_USER).await?;
        let request = kube::core::Request::new("").get("readyz", &GetParams::default())?;
        client.request_text(request).await?;
        Ok(client)
    })
    .await
}

async fn install_crd(client: &Client, crd: &CustomResourceDefinition) -> Result<()> {
    let (crds, name) = (Api::all(client.clone()), crd.name_any());
    crds.create(&PostParams::default(), crd)
        .await
        .with_context(|| format!("cannot install the CRD {name}"))?;
    wait_for(&format!("the CRD {name} to be established"), PATIENCE, || async {
        let crd = crds.get(&name).await?;
        ensure!(is_crd_established().matches_object(Some(&crd)), "{:?}", crd.status);
        Ok(())
    })
    .await
}

/// Awaits `work`, but fails at once, in the server's own words, if a server ends first.
async fn unless_one_ends<T>(
    servers: &mut [Supervised],
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let (status, index) = {
        let exits = select_all(servers.iter_mut().map(|server| Box::pin(server.wait())));
        tokio::select! {
            result = work => return result,
            (status, index, _) = exits => (status?, index),
        }
    };
    bail!(
        "{}\nThe local cluster needs Kubernetes 1.29 or later and etcd 3.4 or later.",
        servers[index].describe_exit(status)
    )
}

/// Skips ports that some program serves on every address.
fn free_ports<const COUNT: usize>(ip: Ipv4Addr) -> Result<[SocketAddr; COUNT]> {
    let candidates = PORTS.map(|port| SocketAddr::from((ip, port)));
    let free: Vec<_> = candidates.filter(|address| can_bind(*address)).take(COUNT).collect();
    free.try_into().ok().with_context(|| format!("ports {PORTS:?} of {ip} are taken; free some"))
}

/// It never listens: a copy inherited by another thread's fork would then block the real server.
fn can_bind(address: SocketAddr) -> bool {
    TcpSocket::new_v4()
        .is_ok_and(|socket| socket.set_reuseaddr(true).and_then(|()| socket.bind(address)).is_ok())
}
