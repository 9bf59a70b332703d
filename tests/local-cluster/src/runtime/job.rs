//! Runs the operator's own program for a Job's pod, as a process with real folders for its volumes.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::{Container, Process, VolumeId};
use crate::{Signal, Supervised};

/// Where the operator's image has its program.
pub(super) const PROGRAM: &str = "/usr/local/bin/nebula-operator";
const KILLED: i32 = 137;

/// The program, and the folder for volumes, working directories and logs.
pub(crate) struct Jobs {
    pub(crate) program: PathBuf,
    pub(crate) folder: PathBuf,
}

struct Job {
    process: Supervised,
    outcome: PathBuf,
}

pub(crate) fn log_path(folder: &Path, namespace: &str, pod: &str) -> PathBuf {
    folder.join("jobs").join(format!("{namespace}.{pod}.log"))
}

impl Jobs {
    pub(crate) fn folder_of(&self, volume: &VolumeId) -> PathBuf {
        self.folder.join("volumes").join(match volume {
            VolumeId::Persistent(name) => name.clone(),
            VolumeId::EmptyDir { pod_uid, name } => format!("{pod_uid}.{name}"),
        })
    }

    /// The folder behind an absolute path in a container, if a volume is mounted over it.
    pub(super) fn folder_at(&self, container: &Container, path: &Path) -> Option<PathBuf> {
        let mount = container.mount_over(path)?;
        Some(
            self.folder_of(&mount.volume)
                .join(&mount.sub_path)
                .join(path.strip_prefix(&mount.path).ok()?),
        )
    }

    /// The program uses only paths within its working directory, so links can stand in for mounts.
    pub(super) fn start(&self, container: &Container) -> Result<Box<dyn Process>> {
        let log = log_path(&self.folder, &container.namespace, &container.pod_name);
        let (home, inside) =
            (log.with_extension("d"), container.working_dir.as_ref().context("no workingDir")?);
        let place = |path: &Path| {
            let place = home.join(path.strip_prefix(inside).map_err(io::Error::other)?);
            place.parent().map_or(Ok(()), fs::create_dir_all).map(|()| place)
        };
        fs::create_dir_all(&home)?;
        for (path, content) in container.files.iter().filter(|(path, _)| path.starts_with(inside)) {
            fs::write(place(path)?, content)?;
        }
        for mount in &container.mounts {
            let folder = self.folder_of(&mount.volume).join(&mount.sub_path);
            fs::create_dir_all(&folder)?;
            symlink(folder, place(&mount.path)?)?;
        }
        let mut command = Command::new(&self.program);
        command.args(&container.argv[1..]).current_dir(&home).env_clear().envs(&container.env);
        Ok(Box::new(Job {
            process: Supervised::spawn(&mut command, log)?,
            outcome: home.join("outcome"),
        }))
    }
}

impl Process for Job {
    fn exited(&mut self) -> BoxFuture<'_, i32> {
        self.process
            .wait()
            .map(|status| status.ok().and_then(|it| it.code()).unwrap_or(KILLED))
            .boxed()
    }

    fn terminate(mut self: Box<Self>) -> BoxFuture<'static, i32> {
        // It fails only if the program has ended.
        self.process.signal(Signal::Term).ok();
        async move { self.exited().await }.boxed()
    }

    fn termination_message(&self) -> Option<String> {
        fs::read_to_string(&self.outcome).ok()
    }
}
