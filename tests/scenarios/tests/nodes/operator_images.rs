//! The operator's images, each built by the Dockerfile of its checkout.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use nebula_local_cluster::real_nodes::Images;
use tempfile::TempDir;

pub(crate) const CURRENT_IMAGE: &str = "registry.example.com/nebula-operator:current";
pub(crate) const RELEASED_IMAGE: &str = "registry.example.com/nebula-operator:released";
const RELEASED_COMMIT: &str = "65f8a76";

pub(crate) fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub(crate) fn build_current(images: &Images) -> Result<()> {
    let checksums = run(
        "find Cargo.* Dockerfile crds meta-client operator -name target -prune -o \
                         -type f -exec sha256sum {} + | sort",
        &workspace(),
    )?;
    images.build(CURRENT_IMAGE, &workspace(), checksums)
}

pub(crate) fn build_released(images: &Images) -> Result<()> {
    images.build(RELEASED_IMAGE, released_checkout()?.path(), RELEASED_COMMIT)
}

pub(crate) fn released_checkout() -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    // With the commit's file times, Cargo would take a newer program in the build cache for this one.
    run(&format!("git archive {RELEASED_COMMIT} | tar --extract --touch -C \"$1\""), folder.path())
        .context("the upgrade story needs a clone with the project's history")?;
    Ok(folder)
}

/// Runs `script` in the workspace, with `argument` as `$1`.
fn run(script: &str, argument: &Path) -> Result<Vec<u8>> {
    let mut command = Command::new("bash");
    command.args(["-o", "pipefail", "-c", script, "bash"]).arg(argument);
    let output = command.current_dir(workspace()).output()?;
    ensure!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}
