//! Installs the programs from conda-forge.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{ETCD, KUBERNETES_PROGRAMS, KUBERNETES_VERSION, find_program};
use crate::Supervised;

/// The newest that conda-forge builds.
const ETCD_VERSION: &str = "3.4.16";

pub(super) fn find_installer(path: &[PathBuf]) -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(|name| find_program(name, path))
}

pub(super) fn create(installer: &Path, environment: &Path, packages: &[&str]) -> Result<()> {
    Supervised::run(
        Command::new(installer)
            .args(["create", "--yes", "--quiet", "--override-channels"])
            .args(["--channel", "conda-forge", "--prefix"])
            .arg(environment)
            .args(packages),
    )?;
    Ok(())
}

pub(super) fn install(installer: &Path, into: &Path) -> Result<()> {
    let environment = into.join("environment");
    let server = format!("kubernetes-server={KUBERNETES_VERSION}");
    let client = format!("kubernetes-client={KUBERNETES_VERSION}");
    create(installer, &environment, &[&server, &client, &format!("etcd={ETCD_VERSION}")])?;
    // They are self-contained Go programs, so the rest of the environment can go.
    for name in KUBERNETES_PROGRAMS.into_iter().chain([ETCD]) {
        let program = fs::canonicalize(environment.join("bin").join(name))
            .with_context(|| format!("the conda-forge packages lack {name}"))?;
        if fs::hard_link(&program, into.join(name)).is_err() {
            fs::copy(&program, into.join(name))?;
        }
    }
    Ok(fs::remove_dir_all(environment)?)
}
