//! The pods' network: a bridge, a namespace for each pod, and a hosts file in place of DNS.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::net::Ipv4Addr;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};

use crate::control_plane::PATIENCE;
use crate::{Supervised, lock, wait_for};

/// The `isolate` script sets it to the identity of the network that it made.
const MARK_VARIABLE: &str = "NEBULA_PRIVATE_NETWORK";
const OWN_NAMESPACE: &str = "/proc/self/ns/net";

const CONNECT: &str = r#"link=$1 bridge=$2 pid=$3 ip=$4 mac=$5
ip link add name "$link" master "$bridge" up type veth peer name eth0 address "$mac" netns "$pid"
nsenter --target "$pid" --net ip -batch - <<END
link set lo up
address add $ip/16 dev eth0
link set eth0 up
END"#;

/// Proof that this process is in a network made for it.
pub(crate) struct PrivateNetwork(());

impl PrivateNetwork {
    pub(crate) fn check() -> Result<Self> {
        let mark = std::env::var_os(MARK_VARIABLE).map(PathBuf::from);
        ensure!(
            mark == Some(fs::read_link(OWN_NAMESPACE)?),
            "real daemons run only in a private network; pass Cargo \
             --config 'target.\"cfg(unix)\".runner=\"{}/isolate\"'",
            env!("CARGO_MANIFEST_DIR")
        );
        Ok(Self(()))
    }
}

/// Joins one cluster's pods to each other and to this process.
pub(super) struct Bridge {
    link: Link,
    hosts: Mutex<File>,
    hosts_path: PathBuf,
}

impl Bridge {
    /// Takes the `/16` around `gateway`.
    pub(super) fn create(_: &PrivateNetwork, gateway: Ipv4Addr, folder: &Path) -> Result<Self> {
        let hosts_path = folder.join("hosts");
        let mut hosts = File::create(&hosts_path)?;
        writeln!(hosts, "127.0.0.1 localhost")?;

        let name = link_name(gateway);
        ip(&format!("link add name {name} address {} up type bridge", mac(gateway)))?;
        let link = Link(name);
        ip(&format!("address add {gateway}/16 dev {}", link.0))?;
        Ok(Self { link, hosts: Mutex::new(hosts), hosts_path })
    }

    pub(super) fn hosts_path(&self) -> &Path {
        &self.hosts_path
    }

    /// Makes a pod's network, in which `fqdn` is at `address` for every pod.
    pub(super) async fn attach(
        self: &Arc<Self>,
        address: Ipv4Addr,
        fqdn: &str,
        log: &Path,
    ) -> Result<Sandbox> {
        let holder =
            Supervised::spawn(Command::new("unshare").args(["--net", "sleep", "infinity"]), log)?;
        let (pid, own) = (holder.pid().to_string(), fs::read_link(OWN_NAMESPACE)?);
        wait_for("the pod's network namespace", PATIENCE, || async {
            ensure!(fs::read_link(format!("/proc/{pid}/ns/net"))? != own, "it is not made yet");
            Ok(())
        })
        .await?;

        let link = Link(link_name(address));
        let arguments = [&link.0, &self.link.0, &pid, &address.to_string(), &mac(address)];
        let mut connect = Supervised::spawn(
            Command::new("sh").args(["-ec", CONNECT, "sh"]).args(arguments),
            log,
        )?;
        let status = connect.wait().await?;
        ensure!(status.success(), connect.describe_exit(status));

        let mut hosts = lock(&self.hosts);
        let hosts_offset = hosts.stream_position()?;
        hosts.write_all(format!("{address} {fqdn}\n").as_bytes())?;
        Ok(Sandbox { _link: link, holder, bridge: Arc::clone(self), hosts_offset })
    }
}

/// One pod's network, which outlives its containers.
pub(super) struct Sandbox {
    _link: Link,
    holder: Supervised,
    bridge: Arc<Bridge>,
    hosts_offset: u64,
}

impl Sandbox {
    /// A process whose network namespace is the pod's.
    pub(super) fn pid(&self) -> u32 {
        self.holder.pid()
    }
}

impl Drop for Sandbox {
    /// Comments the name out, so that no other line moves under a reader.
    fn drop(&mut self) {
        let _ = lock(&self.bridge.hosts).write_all_at(b"#", self.hosts_offset);
    }
}

/// A network device, deleted when dropped: the kernel would keep a pod's while sockets linger.
struct Link(String);

impl Drop for Link {
    fn drop(&mut self) {
        let _ = ip(&format!("link delete dev {}", self.0));
    }
}

fn ip(arguments: &str) -> Result<()> {
    let output = Supervised::run(Command::new("ip").args(arguments.split(' ')));
    output.map(drop).with_context(|| format!("`ip {arguments}` failed"))
}

fn link_name(address: Ipv4Addr) -> String {
    format!("net{:08x}", address.to_bits())
}

/// It follows from the address, so neighbours' caches hold when an address is reused.
fn mac(address: Ipv4Addr) -> String {
    format!("02:00:{}", address.octets().map(|octet| format!("{octet:02x}")).join(":"))
}
