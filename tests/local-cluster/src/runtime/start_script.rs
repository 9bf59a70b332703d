//! The shell commands with which this operator and the official one start a daemon.

use std::process::Command;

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
        [shell, options, script, name, argv @ ..] if shell == "/bin/sh" && options == "-c" => {
            return run_up_to_exec(container, script, name, argv);
        }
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

/// Runs a script that ends in `exec "$@"`, with `printf` before the program, to see its arguments.
/// Its pauses are skipped, as `preStop` hooks are: these nodes have no DNS cache to wait for.
fn run_up_to_exec(
    container: &Container,
    script: &str,
    name: &str,
    argv: &[String],
) -> Result<Vec<String>> {
    let printed = Command::new("/bin/sh")
        .args(["-c", &format!("sleep() {{ :; }}\n{script}"), name, "/usr/bin/printf", r"%s\0"])
        .args(argv)
        .env_clear()
        .envs(&container.env)
        .output()?;
    let complaint = String::from_utf8_lossy(&printed.stderr);
    ensure!(printed.status.success() && complaint.is_empty(), "the script failed: {complaint}");
    Ok(String::from_utf8(printed.stdout)?.split_terminator('\0').map(String::from).collect())
}
