//! Finds the Kubernetes programs, or installs them once.

mod conda;
mod releases;
#[cfg(test)]
mod tests;
mod tool;

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use releases::Releases;
pub use tool::tool;

/// The version of Kubernetes that is installed when none is found.
pub const KUBERNETES_VERSION: &str = "1.34.3";

const ETCD: &str = "etcd";
const KUBERNETES_PROGRAMS: [&str; 4] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];

const REMEDY: &str = "put etcd, kube-apiserver, kube-controller-manager and kube-scheduler in one \
                      folder and set KUBEBUILDER_ASSETS to it";

/// Where the control plane's programs are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binaries {
    pub(crate) etcd: PathBuf,
    pub(crate) api_server: PathBuf,
    pub(crate) controller_manager: PathBuf,
    pub(crate) scheduler: PathBuf,
    kubectl: Option<PathBuf>,
}

impl Binaries {
    /// Looks in `KUBEBUILDER_ASSETS`, then on `PATH`, then in the cache, which it fills if need be.
    pub async fn find_or_install() -> Result<Self> {
        tokio::task::spawn_blocking(Self::find_or_install_blocking).await?
    }

    /// kubectl, unless the servers were found on this machine without it.
    pub fn kubectl(&self) -> Option<&Path> {
        self.kubectl.as_deref()
    }

    fn find_or_install_blocking() -> Result<Self> {
        let (assets, path) = (folders_in("KUBEBUILDER_ASSETS"), folders_in("PATH"));
        if let Some(mut found) = Self::find_in(&assets).or_else(|| Self::find_in(&path)) {
            found.kubectl = found.kubectl.or_else(|| find_program("kubectl", &path));
            return Ok(found);
        }
        let cache = cache_folder()?;
        let installed = match conda::find_installer(&path) {
            Some(installer) => install_once(&cache, |into| conda::install(&installer, into)),
            None => install_once(&cache, |into| Releases::official()?.install(into)),
        };
        installed.with_context(|| {
            format!(
                "cannot install Kubernetes {KUBERNETES_VERSION} into {}; \
                 fix the cause and run again, or {REMEDY}",
                cache.display()
            )
        })
    }

    fn find_in(folders: &[PathBuf]) -> Option<Self> {
        let [api_server, controller_manager, scheduler, kubectl] =
            KUBERNETES_PROGRAMS.map(|name| find_program(name, folders));
        Some(Self {
            etcd: find_program(ETCD, folders)?,
            api_server: api_server?,
            controller_manager: controller_manager?,
            scheduler: scheduler?,
            kubectl,
        })
    }
}

/// Has `install` fill an empty folder with the programs, unless `cache` holds them already.
///
/// The folder gets its final name only when complete, so an interrupted run leaves nothing that a
/// later one would trust.
fn install_once(cache: &Path, install: impl FnOnce(&Path) -> Result<()>) -> Result<Binaries> {
    let home = cache.join(format!("kubernetes-{KUBERNETES_VERSION}"));
    let installed = || Binaries::find_in(std::slice::from_ref(&home));
    if let Some(binaries) = installed() {
        return Ok(binaries);
    }

    fs::create_dir_all(cache)?;
    let lock = File::create(cache.join("install.lock"))?;
    lock.lock().context("cannot lock the cache")?;
    if let Some(binaries) = installed() {
        return Ok(binaries);
    }

    eprintln!("Installing Kubernetes {KUBERNETES_VERSION} into {}, once.", home.display());
    let staging = cache.join("installing");
    for leftover in [&staging, &home].into_iter().filter(|folder| folder.exists()) {
        fs::remove_dir_all(leftover)?;
    }
    fs::create_dir(&staging)?;
    install(&staging)?;
    fs::rename(&staging, &home)?;
    installed().context("the installation lacks one of the servers")
}

pub(crate) fn cache_folder() -> Result<PathBuf> {
    let configured = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let base = configured
        .filter(|folder| folder.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .with_context(|| format!("there is no cache folder; set XDG_CACHE_HOME, or {REMEDY}"))?;
    Ok(base.join("nebula-operator"))
}

fn folders_in(variable: &str) -> Vec<PathBuf> {
    env::var_os(variable).iter().flat_map(env::split_paths).collect()
}

pub(crate) fn find_program(name: &str, folders: &[PathBuf]) -> Option<PathBuf> {
    folders.iter().filter_map(|folder| std::path::absolute(folder.join(name)).ok()).find(|path| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    })
}
