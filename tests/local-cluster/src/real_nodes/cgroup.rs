//! The cgroups that a node's kubelet may manage.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::sandbox::{create_folder_of_node_root, give_to_node_root};
use crate::Supervised;
use crate::supervised::Watchdog;

/// Removes the cgroups named by the lines of `$1`. A cgroup is busy until its processes have ended.
const REMOVE: &str = r#"echo "$1" | while read -r folder; do
    for try in $(seq 100); do
        [ -d "$folder" ] || break
        find "$folder" -depth -type d -delete || sleep 0.1
    done
done"#;

/// A child of this process's cgroup in every controller, so that its limits hold for the node too.
pub(super) struct Cgroup {
    /// The mount options of each hierarchy, and the child's folder in it.
    pub(super) folders: Vec<(String, PathBuf)>,
    lines: String,
    _sweeper: Watchdog,
}

impl Cgroup {
    pub(super) fn create(node: &str) -> Result<Self> {
        let name = format!("nebula-{node}-{:08x}", fastrand::u32(..));
        let children = own_folders()?.into_iter().map(|(options, own)| (options, own.join(&name)));
        let folders: Vec<_> = children.collect();
        let lines: Vec<_> = folders.iter().map(|(_, folder)| folder.to_string_lossy()).collect();
        let lines = lines.join("\n");
        let sweeper = Watchdog::spawn(REMOVE, Some(Path::new(&lines)))?;
        let cgroup = Self { folders, lines, _sweeper: sweeper };
        for (_, folder) in &cgroup.folders {
            delegate(folder).with_context(|| format!("cannot prepare {}", folder.display()))?;
        }
        Ok(cgroup)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = Supervised::run(Command::new("sh").args(["-c", REMOVE, "remove", &self.lines]));
    }
}

fn delegate(folder: &Path) -> Result<()> {
    create_folder_of_node_root(folder)?;
    for file in fs::read_dir(folder)? {
        give_to_node_root(&file?.path())?;
    }
    if folder.join("cpuset.cpus").exists() {
        // A cpuset starts with no processor, and takes no process until it has one.
        for file in ["cpuset.cpus", "cpuset.mems"] {
            fs::write(folder.join(file), fs::read(folder.with_file_name(file))?)?;
        }
        fs::write(folder.join("cgroup.clone_children"), "1")?;
    }
    if folder.join("cpu.shares").exists() {
        // By default a whole node would weigh no more than one compiler process beside it.
        fs::write(folder.join("cpu.shares"), "4096")?;
    }
    Ok(())
}

/// The controllers of each cgroup v1 hierarchy, and this process's folder in it.
pub(super) fn own_folders() -> Result<Vec<(String, PathBuf)>> {
    let mut folders = Vec::new();
    for line in fs::read_to_string("/proc/self/cgroup")?.lines() {
        let (controllers, path) =
            line.split_once(':').and_then(|it| it.1.split_once(':')).context("no cgroup path")?;
        if !controllers.is_empty() {
            let folder =
                format!("/sys/fs/cgroup/{}{path}", controllers.trim_start_matches("name="));
            folders.push((controllers.to_owned(), folder.into()));
        }
    }
    ensure!(
        folders.iter().any(|(controllers, _)| controllers == "memory"),
        "real nodes need cgroup v1, and this machine has only v2; boot a machine for tests with \
         systemd.unified_cgroup_hierarchy=0"
    );
    Ok(folders)
}
