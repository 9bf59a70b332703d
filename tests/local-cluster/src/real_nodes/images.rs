//! Makes images and puts them in the local registry. They are kept from one run to the next.

use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::image_contents::{self, Contents, VENDOR_IMAGES};
use crate::Supervised;
use crate::binaries::cache_folder;

/// When set, the vendor's images are pulled rather than imitated.
const VENDOR_VARIABLE: &str = "NEBULA_VENDOR_IMAGES";

/// The images in the cache folder.
pub struct Images {
    store: PathBuf,
}

impl Images {
    /// Opens the store.
    pub fn open() -> Result<Self> {
        Ok(Self { store: cache_folder()?.join("images") })
    }

    /// Makes or pulls every image but the operator's. Hold the file for as long as they are in use:
    /// another run waits for it, because it may give the same names to other content.
    pub fn prepare(&self) -> Result<File> {
        let is_vendors = std::env::var_os(VENDOR_VARIABLE).is_some_and(|it| !it.is_empty());
        let mut made = image_contents::bases()?;
        if !is_vendors {
            made.extend(image_contents::like_the_vendors()?);
        }

        fs::create_dir_all(self.stand_in_folder())?;
        let lock = File::create(self.store.join("lock"))?;
        if lock.try_lock().is_err() {
            eprintln!("Waiting for another run on real nodes to end.");
            lock.lock()?;
        }
        let docker = self.stand_in_folder().join("docker");
        fs::write(&docker, include_str!("docker.sh"))?;
        fs::set_permissions(docker, Permissions::from_mode(0o755))?;
        for contents in made {
            self.unless_cached(&contents.name, &contents, || self.assemble(&contents))?;
        }
        for name in VENDOR_IMAGES.into_iter().filter(|_| is_vendors) {
            self.unless_cached(name, "pulled", || self.docker(&["pull", name]))?;
        }
        Ok(lock)
    }

    /// Builds the Dockerfile of a checkout, unless the last build of `name` had the same `version`.
    pub fn build(&self, name: &str, checkout: &Path, version: impl Hash) -> Result<()> {
        let build = || self.docker(&["build", "-t", name, &checkout.to_string_lossy()]);
        self.unless_cached(name, version, build)
    }

    /// Puts `folders` and the stand-in for `docker` first on the `PATH` of `command`.
    pub fn put_on_path(&self, command: &mut Command, folders: &[&Path]) -> Result<()> {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let first = folders.iter().map(PathBuf::from).chain([self.stand_in_folder()]);
        let path = std::env::join_paths(first.chain(std::env::split_paths(&inherited)))?;
        command.env("PATH", path).env("NEBULA_IMAGE_STORE", &self.store);
        Ok(())
    }

    pub(super) fn registry_folder(&self) -> PathBuf {
        self.store.join("registry")
    }

    fn stand_in_folder(&self) -> PathBuf {
        self.store.join("bin")
    }

    fn unless_cached(
        &self,
        name: &str,
        version: impl Hash,
        make: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (_, repository) = name.split_once('/').context("the name lacks a registry")?;
        // A push empties this folder, so the note never outlives the image that it describes.
        let note = self.registry_folder().join(repository).join("made-from");
        let mut hasher = DefaultHasher::new();
        version.hash(&mut hasher);
        let version = hasher.finish().to_string();
        if fs::read_to_string(&note).is_ok_and(|made_from| made_from == version) {
            return Ok(());
        }
        eprintln!("Preparing the image {name}.");
        make().and_then(|()| self.docker(&["push", name])).with_context(|| format!("no {name}"))?;
        Ok(fs::write(note, version)?)
    }

    fn assemble(&self, contents: &Contents) -> Result<()> {
        let context = tempfile::tempdir_in(&self.store)?;
        contents.write_build_context(context.path())?;
        self.docker(&["build", "-t", &contents.name, &context.path().to_string_lossy()])
    }

    fn docker(&self, arguments: &[&str]) -> Result<()> {
        let mut command = Command::new(self.stand_in_folder().join("docker"));
        self.put_on_path(&mut command, &[])?;
        Supervised::run(command.args(arguments)).map(drop)
    }
}
