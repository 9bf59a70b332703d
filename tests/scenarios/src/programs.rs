//! Builds the operator's programs, for the commands that `cargo run` starts.

use std::{env, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};

/// Runs `cargo build` with these arguments. Returns the running program's folder, such as
/// `target/debug`.
pub fn cargo_build<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").context("run this through cargo")?);
    cargo.args(["build", "--quiet"]).args(arguments).current_dir(env!("CARGO_MANIFEST_DIR"));
    // cargo sets these for the program that it runs, and build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    ensure!(cargo.status()?.success(), "the operator did not build");
    Ok(env::current_exe()?.ancestors().nth(2).context("no target folder")?.to_owned())
}
