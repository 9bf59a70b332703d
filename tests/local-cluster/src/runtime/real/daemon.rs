//! One real process in namespaces and a file tree of its own.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use futures::FutureExt;
use futures::future::BoxFuture;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tempfile::TempDir;
use tokio::time::sleep;

use super::image::JEMALLOC;
use crate::runtime::{Container, HOME, Process};
use crate::{Supervised, lock};

const POLL: Duration = Duration::from_millis(25);

/// A file or folder of this machine, at a path in a container.
pub(super) struct Bind {
    pub(super) source: PathBuf,
    pub(super) target: PathBuf,
    pub(super) read_only: bool,
}

impl Bind {
    pub(super) fn read_only(source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self { source: source.into(), target: target.into(), read_only: true }
    }

    pub(super) fn writable(source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self { read_only: false, ..Self::read_only(source, target) }
    }
}

pub(super) struct Daemon {
    /// The daemon's parent, which ends just after it and in the same way.
    launcher: Mutex<Supervised>,
    process: OwnedFd,
    _scratch: TempDir,
}

impl Daemon {
    /// Runs `container` in the network of the process `network`, with its tree under `scratch`.
    pub(super) async fn start(
        container: &Container,
        network: u32,
        binds: Vec<Bind>,
        scratch: TempDir,
        log: &Path,
    ) -> Result<Self> {
        let mut launcher =
            Supervised::spawn(&mut command(container, network, binds, scratch.path()), log)?;
        loop {
            let text = fs::read_to_string(scratch.path().join("pid")).unwrap_or_default();
            let pid = text.strip_suffix('\n').and_then(|pid| Pid::from_raw(pid.parse().ok()?));
            let process = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
            // Checked second: once the launcher has ended, the id may belong to a stranger.
            if let Some(status) = launcher.exit_status()? {
                bail!(launcher.describe_exit(status));
            }
            if let Some(process) = process {
                return Ok(Self { launcher: Mutex::new(launcher), process, _scratch: scratch });
            }
            sleep(POLL).await;
        }
    }

    /// Blocks until it is dead, so that its volumes are free for a successor or for deletion.
    pub(super) fn kill(&self) {
        self.signal(Signal::KILL);
        let _ = lock(&self.launcher).wait_blocking();
    }

    fn signal(&self, signal: Signal) {
        // This fails only if it has ended.
        let _ = pidfd_send_signal(&self.process, signal);
    }

    async fn exit_code(&self) -> i32 {
        loop {
            let status = lock(&self.launcher).exit_status();
            if let Ok(Some(status)) = status {
                return status.code().unwrap_or(128 + status.signal().unwrap_or_default());
            }
            sleep(POLL).await;
        }
    }
}

/// The kubelet's hold on a daemon.
pub(super) struct Running(pub(super) Arc<Daemon>);

impl Process for Running {
    fn exited(&mut self) -> BoxFuture<'_, i32> {
        self.0.exit_code().boxed()
    }

    fn terminate(self: Box<Self>) -> BoxFuture<'static, i32> {
        self.0.signal(Signal::TERM);
        async move { self.0.exit_code().await }.boxed()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill();
    }
}

fn command(container: &Container, network: u32, mut binds: Vec<Bind>, scratch: &Path) -> Command {
    let mode = |read_only| if read_only { "ro" } else { "rw" };
    let mut command = Command::new("nsenter");
    command
        .args([&format!("--target={network}"), "--net"])
        .args(["unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child"])
        .args(["sh", "-c", include_str!("container.sh"), "container"])
        .arg(scratch)
        // Every file is the daemon's own here, so a read-only tree plays the image that root owns.
        .args([container.hostname(), mode(container.uid != 0)]);
    binds.sort_by_key(|bind| bind.target.components().count());
    for bind in binds {
        command.args([bind.source, bind.target]).arg(mode(bind.read_only));
    }
    command
        .args(["--", "unshare"])
        .args([format!("--map-user={}", container.uid), format!("--map-group={}", container.gid)])
        .arg("--root")
        .arg(scratch.join("root"))
        .arg("--wd")
        .arg(container.working_dir.as_deref().unwrap_or(Path::new(HOME)))
        .args(["/usr/bin/env", "-i", "PATH=/usr/bin:/bin"])
        .arg(format!("HOSTNAME={}", container.hostname()))
        .args(container.env.iter().map(|(name, value)| format!("{name}={value}")))
        .arg(format!("LD_PRELOAD={JEMALLOC}"))
        .args(&container.argv);
    command
}
