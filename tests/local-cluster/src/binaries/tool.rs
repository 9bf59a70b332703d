//! Finds a program that only some tests need, or installs it once.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{cache_folder, conda, find_program, folders_in};

/// Finds `program` on `PATH`, or else in the cache, which it fills from a pinned conda-forge
/// package, as in `tool("helm", "kubernetes-helm=4.2.0")`. It blocks while it installs.
pub fn tool(program: &str, conda_package_spec: &str) -> Result<PathBuf> {
    let path = folders_in("PATH");
    if let Some(found) = find_program(program, &path) {
        return Ok(found);
    }
    cache_folder()
        .and_then(|cache| install_once(&cache, &path, program, conda_package_spec))
        .with_context(|| format!("cannot install {conda_package_spec}; put {program} on PATH"))
}

fn install_once(cache: &Path, path: &[PathBuf], program: &str, package: &str) -> Result<PathBuf> {
    let home = cache.join(package.replace('=', "-"));
    // A conda environment cannot be renamed, so a file marks the complete one.
    let complete = home.join("complete");
    fs::create_dir_all(cache)?;
    let lock = File::create(cache.join("tools.lock"))?;
    lock.lock().context("cannot lock the cache")?;
    if !complete.exists() {
        let installer =
            conda::find_installer(path).context("there is no micromamba, mamba or conda")?;
        eprintln!("Installing {package} into {}, once.", home.display());
        if home.exists() {
            fs::remove_dir_all(&home)?;
        }
        conda::create(&installer, &home, &[package])?;
        File::create(complete)?;
    }
    find_program(program, &[home.join("bin")]).context("the package lacks the program")
}
