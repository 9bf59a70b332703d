//! The shell command with which the official operator starts a daemon.

use anyhow::{Context, Result, ensure};

use super::Container;

/// Only the official operator's pods carry it.
const CONFIG_HASH: &str = "nebula-graph.io/cm-hash";
/// The official operator passes these to enterprise images only, which know them.
const ENTERPRISE_FLAGS: &str = "--undefok=assigned_zone,license_manager_url";

/// The container's command line, or the one that its script would `exec`.
pub(super) fn daemon_argv(container: &Container) -> Result<Vec<String>> {
    let script = match container.argv.as_slice() {
        [shell, options, script] if shell == "/bin/sh" && options == "-ecx" => script,
        argv => return Ok(argv.to_vec()),
    };
    ensure!(
        container.pod_annotations.contains_key(CONFIG_HASH),
        "a shell is simulated only in the official operator's pods, which carry {CONFIG_HASH}"
    );
    let (_, command) = script.rsplit_once("exec ").context("the script does not exec anything")?;
    let command = command.replace("$(hostname)", container.hostname());
    Ok(command.split_whitespace().chain([ENTERPRISE_FLAGS]).map(String::from).collect())
}
