//! The nodes' addresses, files and settings.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};

use super::Tools;
use super::image_contents::PAUSE_IMAGE;
use super::sandbox::{create_folder_of_node_root, give_to_node_root};
use super::tools::{CNI_PLUGINS, system_program};
use crate::{Supervised, ZONE_LABEL};

/// The nodes. The letter is also the node's zone.
pub const NODES: [&str; 3] = ["node-a", "node-b", "node-c"];
/// The soft limit on open files with which a container starts, as under containerd 2.
pub const SOFT_OPEN_FILES: u64 = 1024;

pub(super) const BRIDGE: &str = "nodes";
/// Where the API server, CoreDNS and the registry listen.
pub const BRIDGE_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 200, 0, 1);
pub(super) const REGISTRY_PORT: u16 = 5000;
pub(super) const SERVICE_RANGE: &str = "10.96.0.0/16";

pub(super) fn node_address(index: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 200, 0, 11 + index)
}

fn pod_range(index: u8) -> String {
    format!("10.244.{index}.0/24")
}

/// Shell commands that add routes to the pods of every node but `own`.
pub(super) fn pod_routes(own: Option<u8>) -> String {
    let others = (0..).zip(NODES).map(|(index, _)| index).filter(|index| Some(*index) != own);
    others.map(|it| format!("ip route add {} via {}\n", pod_range(it), node_address(it))).collect()
}

/// The nodes' files, in the control plane's folder.
pub(super) struct Layout {
    folder: PathBuf,
    kubeconfig: String,
}

impl Layout {
    pub(super) fn create(folder: &Path, kubeconfig: &Path, tools: &Tools) -> Result<Self> {
        let layout = Self { folder: folder.into(), kubeconfig: kubeconfig.display().to_string() };
        give_to_node_root(folder)?;
        create_folder_of_node_root(&layout.volumes())?;
        // The nodes' root cannot read the user's cache.
        create_folder_of_node_root(&layout.program(""))?;
        for program in &tools.node_programs {
            fs::copy(program, layout.program("").join(program.file_name().context("no name")?))?;
        }
        fs::write(folder.join("Corefile"), layout.corefile())?;
        let container_defaults = container_defaults()?.to_string();
        for (index, name) in (0..).zip(NODES) {
            let node = layout.node(name);
            for folder in [&node, &node.join("log"), &node.join("cni"), &layout.disk(name)] {
                create_folder_of_node_root(folder)?;
            }
            fs::write(node.join("container.json"), &container_defaults)?;
            fs::write(node.join("containerd.toml"), containerd(&node))?;
            fs::write(node.join("cni/pods.conflist"), pod_network(index).to_string())?;
            fs::write(node.join("kubelet.json"), kubelet()?.to_string())?;
        }
        Ok(layout)
    }

    /// A node's settings and logs. Its pods' logs are under `log/pods`.
    pub(super) fn node(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Everything large.
    pub(super) fn disks(&self) -> PathBuf {
        self.folder.join("disks")
    }

    /// A node's `/var/lib`.
    pub(super) fn disk(&self, name: &str) -> PathBuf {
        self.disks().join(name)
    }

    pub(super) fn volumes(&self) -> PathBuf {
        self.disks().join("volumes")
    }

    pub(super) fn program(&self, name: &str) -> PathBuf {
        self.disks().join("programs").join(name)
    }

    pub(super) fn kubelet_flags(&self, index: u8) -> Vec<String> {
        let zone = NODES[usize::from(index)].trim_start_matches("node-");
        vec![
            "--config=kubelet.json".into(),
            format!("--kubeconfig={}", self.kubeconfig),
            format!("--node-ip={}", node_address(index)),
            format!("--node-labels={ZONE_LABEL}={zone}"),
        ]
    }

    pub(super) fn kube_proxy_flags(&self, node: &str) -> Vec<String> {
        vec![
            format!("--kubeconfig={}", self.kubeconfig),
            format!("--hostname-override={node}"),
            // A zero leaves alone a kernel setting that only the machine's root may change.
            "--conntrack-max-per-core=0".into(),
            "--conntrack-tcp-timeout-established=0".into(),
            "--conntrack-tcp-timeout-close-wait=0".into(),
        ]
    }

    /// With kubeadm's 30 s cache, since most users have it.
    fn corefile(&self) -> String {
        format!(
            ".:53 {{
                bind {BRIDGE_ADDRESS}
                kubernetes cluster.local in-addr.arpa {{
                    kubeconfig \"{}\" local
                    ttl 30
                }}
                cache 30
            }}\n",
            self.kubeconfig
        )
    }
}

/// containerd's defaults for a container, with the open-files limit of containerd 2.
fn container_defaults() -> Result<Value> {
    let spec = Supervised::run(Command::new(system_program("ctr")?).args(["oci", "spec"]))?;
    let mut spec: Value = serde_json::from_str(&spec)?;
    let hard = getrlimit(Resource::Nofile).maximum;
    spec["process"]["rlimits"] =
        json!([{ "type": "RLIMIT_NOFILE", "soft": SOFT_OPEN_FILES, "hard": hard }]);
    Ok(spec)
}

fn containerd(node: &Path) -> String {
    let (defaults, networks) = (json!(node.join("container.json")), json!(node.join("cni")));
    format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {{ bin_dir = "{CNI_PLUGINS}", conf_dir = {networks} }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = {defaults}
[plugins."io.containerd.grpc.v1.cri".registry.mirrors."*"]
endpoint = ["http://{BRIDGE_ADDRESS}:{REGISTRY_PORT}"]
"#
    )
}

fn pod_network(index: u8) -> Value {
    json!({
        "cniVersion": "1.0.0",
        "name": "pods",
        "plugins": [{
            "type": "bridge",
            "bridge": "pods",
            "isDefaultGateway": true,
            "hairpinMode": true,
            "ipam": { "type": "host-local", "ranges": [[{ "subnet": pod_range(index) }]] },
        }],
    })
}

fn kubelet() -> Result<Value> {
    // Each node reports all of the machine's processors, so all but one are reserved.
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let reserved = cpuinfo.lines().filter(|line| line.starts_with("processor")).skip(1).count();
    Ok(json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "featureGates": { "KubeletInUserNamespace": true },
        // Only the sandbox can reach the kubelet's port.
        "authentication": { "anonymous": { "enabled": true }, "webhook": { "enabled": false } },
        "authorization": { "mode": "AlwaysAllow" },
        "cgroupDriver": "cgroupfs",
        "clusterDNS": [BRIDGE_ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "systemReserved": { "cpu": reserved.to_string() },
        "enforceNodeAllocatable": [],
        "localStorageCapacityIsolation": false,
        "evictionHard": { "memory.available": "100Mi" },
        "imageGCHighThresholdPercent": 100,
        "allowedUnsafeSysctls": ["net.ipv4.tcp_retries2"],
        "failSwapOn": false,
        "volumePluginDir": "/var/lib/volume-plugins",
        // A lease is renewed four times in its duration, which must suit the 20 s of grace.
        "nodeLeaseDurationSeconds": 16,
    }))
}
