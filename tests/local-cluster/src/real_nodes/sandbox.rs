//! The user namespace and the private network that hold everything.
//!
//! A kubelet that is the machine's root rewrites kernel settings such as `kernel.panic`. Here its
//! root is an unprivileged id. The network has no way out, and the test joins it but stays root.

use std::os::unix::fs::chown;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::config::{BRIDGE, BRIDGE_ADDRESS, SERVICE_RANGE, pod_routes};
use super::tools::SYSTEM_PATH;
use crate::control_plane::PATIENCE;
use crate::{Supervised, wait_for};

/// The id on this machine of the nodes' root. Their other 65,535 ids follow it.
const NODE_ROOT: u32 = 200_000;
/// Tells the test's second run which process holds the namespaces.
const HOLDER_VARIABLE: &str = "NEBULA_SANDBOX";

/// Proof that this process is in the sandbox's network.
pub struct Sandbox {
    holder: String,
}

impl Sandbox {
    /// The sandbox, if this process was started by [`Self::run_this_program`].
    pub fn current() -> Result<Option<Self>> {
        let Ok(holder) = env::var(HOLDER_VARIABLE) else { return Ok(None) };
        let network = |process| fs::read_link(format!("/proc/{process}/ns/net"));
        let ids = fs::read_to_string(format!("/proc/{holder}/uid_map")).unwrap_or_default();
        ensure!(
            ids.split_whitespace().eq(id_map().split(' '))
                && network(&*holder)? == network("self")?,
            "{HOLDER_VARIABLE} does not name a sandbox; unset it"
        );
        Ok(Some(Self { holder }))
    }

    /// Makes a sandbox, and runs this program again in it, with the same arguments.
    pub async fn run_this_program() -> Result<ExitStatus> {
        let log = tempfile::NamedTempFile::new()?;
        let mut command = Command::new("setpriv");
        command.args([format!("--reuid={NODE_ROOT}"), format!("--regid={NODE_ROOT}")]);
        command.args(["--clear-groups", "unshare", "--user", "--net", "sleep", "infinity"]);
        let mut holder = Supervised::spawn(command.env("PATH", SYSTEM_PATH), log.path())?;
        let pid = holder.pid();
        let unshared = wait_for("the sandbox's namespaces", PATIENCE, || async {
            ensure!(fs::read_to_string(format!("/proc/{pid}/comm"))? == "sleep\n");
            Ok(())
        });
        tokio::select! {
            unshared = unshared => unshared?,
            status = holder.wait() => anyhow::bail!(
                "{}\nReal nodes need a kernel that allows user namespaces.",
                holder.describe_exit(status?)
            ),
        }
        for map in ["uid_map", "gid_map"] {
            fs::write(format!("/proc/{pid}/{map}"), id_map()).context("cannot map ids")?;
        }

        let mut again = tokio::process::Command::new("nsenter");
        again.arg(format!("--net=/proc/{pid}/ns/net")).arg(env::current_exe()?);
        again.args(env::args_os().skip(1)).env(HOLDER_VARIABLE, pid.to_string());
        // A proxy is out of reach in there.
        for variable in ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"] {
            again.env_remove(variable);
        }
        Ok(again.status().await?)
    }

    /// A command that runs `program` as the nodes' root.
    pub(super) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", SYSTEM_PATH);
        command.args(["--user", "--target", &self.holder]).arg(program);
        command
    }

    pub(super) fn create_bridge(&self) -> Result<()> {
        let script = format!(
            "ip link set lo up
            ip link add {BRIDGE} address 02:00:00:00:00:01 type bridge
            ip address add {BRIDGE_ADDRESS}/24 dev {BRIDGE}
            ip link set {BRIDGE} up
            ip route add {SERVICE_RANGE} dev {BRIDGE}
            {}
            # The bridge is a plain switch: the test's kube-proxy must not filter between nodes.
            echo 0 > /proc/sys/net/bridge/bridge-nf-call-iptables",
            pod_routes(None)
        );
        Supervised::run(self.command(Path::new("sh")).args(["-ec", &script]))
            .context("cannot make the nodes' network, which needs the kernel's br_netfilter")?;
        Ok(())
    }
}

fn id_map() -> String {
    format!("0 {NODE_ROOT} 65536")
}

pub(super) fn give_to_node_root(path: &Path) -> Result<()> {
    chown(path, Some(NODE_ROOT), Some(NODE_ROOT))
        .with_context(|| format!("cannot change the owner of {}", path.display()))
}

pub(crate) fn create_folder_of_node_root(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))?;
    give_to_node_root(path)
}
