//! Finds the Kubernetes cluster as kubectl does.

use std::path::Path;

use anyhow::{Context, anyhow};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::chain;

pub async fn connect(kubeconfig: Option<&Path>, context: Option<String>) -> anyhow::Result<Client> {
    let is_chosen = kubeconfig.is_some()
        || context.is_some()
        || std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let from_file = match kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
        Ok(file) => Config::from_custom_kubeconfig(file, &options).await,
        Err(error) => Err(error),
    };
    // A kubeconfig that was asked for and is broken must not silently become another cluster.
    let config =
        from_file.or_else(|error| Config::incluster().ok().filter(|_| !is_chosen).ok_or(error));
    let mut config = config.map_err(|error| {
        anyhow!(
            "no Kubernetes cluster found ({}); pass --kubeconfig, set KUBECONFIG, or run in a pod",
            chain(&error)
        )
    })?;
    // The client's own retries can take minutes; a pass is retried as a whole.
    config.default_retry = false;
    Client::try_from(config).context("cannot set up a client from the kubeconfig")
}
