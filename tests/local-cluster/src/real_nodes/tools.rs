//! The programs that real nodes need.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::cgroup;
use crate::binaries::find_program;
use crate::{Binaries, KUBERNETES_VERSION, tool};

/// Where Debian puts the CNI plugins.
pub(super) const CNI_PLUGINS: &str = "/usr/lib/cni";
/// The `PATH` of the nodes, whose root cannot read the user's own folders.
pub(super) const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

/// Each program, and the Debian package that has it.
const SYSTEM_PROGRAMS: [(&str, &str); 12] = [
    ("buildah", "buildah"),
    ("busybox", "busybox-static"),
    ("cc", "gcc"),
    ("conntrack", "conntrack"),
    ("containerd", "containerd"),
    ("git", "git"),
    ("ip", "iproute2"),
    ("iptables", "iptables"),
    ("logrotate", "logrotate"),
    ("nsenter", "util-linux"),
    ("runc", "runc"),
    ("script", "bsdutils"),
];

/// The programs that come from `PATH`, or else from conda-forge.
pub struct Tools {
    /// Where kubectl is.
    pub kubectl: PathBuf,
    /// Where Helm is.
    pub helm: PathBuf,
    pub(super) control_plane: Binaries,
    pub(super) node_programs: [PathBuf; 3],
}

impl Tools {
    /// Fails with the remedy if this machine cannot run real nodes.
    pub async fn find_or_install() -> Result<Self> {
        ensure!(
            rustix::process::geteuid().is_root(),
            "real nodes need root to map user ids and to make cgroups, though they do not run as \
             root; run this as root on a machine for tests"
        );
        cgroup::own_folders()?;
        let absent = SYSTEM_PROGRAMS.iter().filter(|(name, _)| system_program(name).is_err());
        let mut packages: Vec<_> = absent.map(|(_, package)| *package).collect();
        if !Path::new(CNI_PLUGINS).join("bridge").exists() {
            packages.push("containernetworking-plugins");
        }
        ensure!(
            packages.is_empty(),
            "real nodes need more programs; on Debian, run: apt-get install {}",
            packages.join(" ")
        );

        let control_plane = Binaries::find_or_install().await?;
        let node = format!("kubernetes-node={KUBERNETES_VERSION}");
        Ok(Self {
            kubectl: control_plane.kubectl().context("put kubectl on PATH")?.into(),
            helm: tool("helm", "kubernetes-helm=4.2.0")?,
            control_plane,
            node_programs: [
                tool("kubelet", &node)?,
                tool("kube-proxy", &node)?,
                tool("coredns", "coredns=1.8.4")?,
            ],
        })
    }
}

pub(super) fn system_program(name: &str) -> Result<PathBuf> {
    let folders: Vec<_> = std::env::split_paths(SYSTEM_PATH).collect();
    find_program(name, &folders).with_context(|| format!("{name} is not in {SYSTEM_PATH}"))
}
