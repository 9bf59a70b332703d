//! One running node.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, anyhow};

use super::Sandbox;
use super::cgroup::Cgroup;
use super::config::{BRIDGE, BRIDGE_ADDRESS, Layout, NODES, node_address, pod_routes};
use crate::Supervised;

/// Joins the node's cgroups, keeps the sandbox's network open as file 3, and leaves for namespaces
/// of its own. When the first process in those ends, the kernel kills all others.
const ENTER: &str = r#"
for folder in $CGROUP_FOLDERS; do echo $$ > "$folder/cgroup.procs"; done
exec 3< /proc/self/ns/net
exec unshare --net --mount --pid --cgroup --uts --ipc --kill-child bash -c "$1""#;

/// Dropping it is a power cut.
pub(super) struct Machine {
    name: &'static str,
    unplug: Command,
    process: Supervised,
    // After the process, as removing it waits until everything in it has ended.
    _cgroup: Cgroup,
}

impl Machine {
    pub(super) fn start(sandbox: &Sandbox, layout: &Layout, index: u8) -> Result<Self> {
        let name = NODES[usize::from(index)];
        let cgroup = Cgroup::create(name)?;
        let (controllers, folders): (Vec<_>, Vec<_>) =
            cgroup.folders.iter().map(|(it, folder)| (&**it, folder.to_string_lossy())).unzip();
        let mut command = sandbox.command(Path::new("sh"));
        command.args(["-ec", ENTER, "enter", include_str!("node.sh")]);
        command.current_dir(layout.node(name)).env("DISK", layout.disk(name)).envs([
            ("NODE", name),
            ("ADDRESS", &node_address(index).to_string()),
            ("MAC", &format!("02:00:00:00:01:{index:02x}")),
            ("BRIDGE", BRIDGE),
            ("GATEWAY", &BRIDGE_ADDRESS.to_string()),
            ("ROUTES", &pod_routes(Some(index))),
            ("CGROUP_CONTROLLERS", &controllers.join(" ")),
            ("CGROUP_FOLDERS", &folders.join(" ")),
            ("KUBELET_FLAGS", &layout.kubelet_flags(index).join("\n")),
            ("KUBE_PROXY_FLAGS", &layout.kube_proxy_flags(name).join("\n")),
        ]);
        command.env("PROGRAMS", layout.program(""));
        let process = Supervised::spawn(&mut command, layout.node(name).join("boot.log"))?;
        let mut unplug = sandbox.command(Path::new("ip"));
        unplug.args(["link", "delete", name]);
        Ok(Self { name, unplug, process, _cgroup: cgroup })
    }

    /// Returns only if the node stops by itself.
    pub(super) async fn failure(&mut self) -> anyhow::Error {
        match self.process.wait().await {
            Ok(status) => anyhow!("{}: {}", self.name, self.process.describe_exit(status)),
            Err(error) => error,
        }
    }
}

impl Drop for Machine {
    /// The link goes first, or the kernel would politely close the connections of killed processes.
    fn drop(&mut self) {
        // There is no link if the node never got that far.
        let _ = Supervised::run(&mut self.unplug);
    }
}
