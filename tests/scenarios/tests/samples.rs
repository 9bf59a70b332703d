//! Other people's manifests, from the folder that `NEBULA_SAMPLES` names.
//!
//! Each `*.yaml` in it is one NebulaCluster. Each `values/NAME.yaml` holds values for the cluster
//! chart, and `chart-NAME.yaml`, if there is one, is what the official chart makes of them.

#[path = "install/helm.rs"]
mod helm;
#[path = "basics/surroundings.rs"]
mod surroundings;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use helm::{documents, output, template};
use nebula_scenarios::merge;
use serde_json::{Value, json};
use surroundings::{ensure_all_become_ready, spec_of};
use tokio::process::Command;

fn folder() -> Result<PathBuf> {
    Ok(std::env::var_os("NEBULA_SAMPLES").context("set NEBULA_SAMPLES to a folder")?.into())
}

/// The YAML files in a folder, by name without the ending.
fn files_in(folder: &Path) -> Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| folder.display().to_string())? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".yaml") {
            files.push((name.to_owned(), fs::read_to_string(entry.path())?));
        }
    }
    ensure!(!files.is_empty(), "{} has no YAML file", folder.display());
    Ok(files)
}

async fn render(yaml: &str) -> Result<String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_operator-under-test"));
    output(command.args(["render", "-f-"]), yaml).await
}

fn the_cluster(objects: Vec<Value>) -> Result<Value> {
    objects.into_iter().find(|object| object["kind"] == "NebulaCluster").context("no cluster")
}

#[tokio::test]
async fn every_manifest_renders_applies_and_becomes_ready() -> Result<()> {
    let mut clusters = Vec::new();
    for (name, yaml) in files_in(&folder()?)? {
        render(&yaml).await.context(name.clone())?;
        clusters.push((name, the_cluster(documents(&yaml)?)?));
    }
    ensure_all_become_ready(clusters).await
}

#[tokio::test]
async fn the_cluster_chart_makes_of_values_what_the_official_one_does() -> Result<()> {
    let mut all = files_in(&folder()?.join("values"))?;
    all.push(("default".into(), "{}".into()));
    for (name, yaml) in all {
        let mut values = documents(&yaml)?.remove(0);
        let own = the_cluster(template("nebula-cluster", "default", &values).await?)?;
        render(&own.to_string()).await.context(name.clone())?;

        let Ok(theirs) = fs::read_to_string(folder()?.join(format!("chart-{name}.yaml"))) else {
            continue;
        };
        merge(&mut values, &json!({ "officialDefaults": true }));
        let ours = the_cluster(template("nebula-cluster", "default", &values).await?)?;
        let theirs = the_cluster(documents(&theirs)?)?;
        assert_eq!(ours["metadata"]["name"], theirs["metadata"]["name"], "{name}");
        assert_eq!(spec_of(&ours)?, spec_of(&theirs)?, "{name}");
    }
    Ok(())
}
