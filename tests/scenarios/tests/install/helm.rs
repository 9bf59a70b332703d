//! Runs Helm on the charts.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use tokio::{io::AsyncWriteExt, process::Command};

/// A path under `config`.
pub(crate) fn config(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config").join(path)
}

pub(crate) fn documents(yaml: &str) -> Result<Vec<Value>> {
    let all = serde_yaml::Deserializer::from_str(yaml).map(Value::deserialize);
    Ok(all.filter(|document| !matches!(document, Ok(Value::Null))).collect::<Result<_, _>>()?)
}

/// What `command` prints, given `input`. If it fails, the error has its words.
pub(crate) async fn output(command: &mut Command, input: &str) -> Result<String> {
    for variable in ["HTTPS_PROXY", "https_proxy", "KUBERNETES_CLUSTER_DOMAIN"] {
        command.env_remove(variable);
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn()?;
    let mut stdin = child.stdin.take().expect("it is piped");
    // A program that fails before it reads says why itself.
    let feed = async move { stdin.write_all(input.as_bytes()).await.ok() };
    let ended = tokio::join!(feed, child.wait_with_output()).1?;
    ensure!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    Ok(String::from_utf8(ended.stdout)?)
}

pub(crate) async fn helm(kubeconfig: &Path) -> Result<Command> {
    let find = || nebula_local_cluster::tool("helm", "kubernetes-helm=4.2.0");
    let mut command = Command::new(tokio::task::spawn_blocking(find).await??);
    command.env("KUBECONFIG", kubeconfig);
    Ok(command)
}

/// A chart's objects, with no cluster, for a release that is named like the chart.
pub(crate) async fn template(chart: &str, namespace: &str, values: &Value) -> Result<Vec<Value>> {
    let mut command = helm(Path::new("/dev/null")).await?;
    command.args(["template", chart]).arg(config("helm").join(chart));
    command.args(["--namespace", namespace, "--values", "-"]);
    command.args(["--kube-version", nebula_local_cluster::KUBERNETES_VERSION]);
    documents(&output(&mut command, &values.to_string()).await?)
}
