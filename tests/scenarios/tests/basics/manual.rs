//! Every manifest that the manual shows, and every sample that it points to, works.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nebula_crds::NebulaCluster;
use nebula_scenarios::{Manifest, Stage, merge};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::surroundings;

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn files_in(folder: &str) -> Result<Vec<PathBuf>> {
    fs::read_dir(in_repository(folder))?.map(|entry| Ok(entry?.path())).collect()
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub(crate) fn pages() -> Result<Vec<PathBuf>> {
    Ok([files_in("docs")?, ["README.md", "CONTRIBUTING.md"].map(in_repository).into()].concat())
}

/// The objects in one file.
fn read(path: &Path) -> Result<Vec<Value>> {
    let text = fs::read_to_string(path)?;
    serde_yaml::Deserializer::from_str(&text).map(|it| Ok(Value::deserialize(it)?)).collect()
}

fn sample_objects() -> Result<Vec<(String, Value)>> {
    let mut objects = Vec::new();
    for sample in files_in("config/samples")? {
        objects.extend(read(&sample)?.into_iter().map(|object| (stem(&sample), object)));
    }
    Ok(objects)
}

/// A page shows only the fields that it is about.
fn minimal_with(fields: &Value) -> Result<Value> {
    let mut cluster = read(&in_repository("config/samples/minimal.yaml"))?.remove(0);
    merge(&mut cluster, fields);
    Ok(cluster)
}

/// Each has a name that tells where it is.
fn yaml_blocks() -> Result<Vec<(String, Value)>> {
    let mut blocks = Vec::new();
    for page in pages()? {
        for (index, rest) in fs::read_to_string(&page)?.split("```yaml\n").skip(1).enumerate() {
            let name = format!("{}-{index}", stem(&page));
            let (block, _) = rest.split_once("```").context(name.clone())?;
            blocks.push((name.clone(), serde_yaml::from_str(block).context(name)?));
        }
    }
    Ok(blocks)
}

#[tokio::test]
async fn every_object_and_patch_in_the_manual_is_accepted() -> Result<()> {
    let mut objects = yaml_blocks()?;
    objects.retain(|(_, object)| object["kind"].is_string());
    ensure!(!objects.is_empty(), "no object was found");
    objects.extend(sample_objects()?);
    let stage = Stage::with_all_crds().await?;
    for (index, (name, mut object)) in objects.into_iter().enumerate() {
        object["metadata"]["name"] = format!("example-{index}").into();
        object["metadata"]["namespace"] = "default".into();
        stage.apply(&object).await.context(name)?;
    }

    let cluster =
        stage.create(&Manifest(minimal_with(&json!({}))?).in_namespace("default")).await?;
    let text = pages()?.iter().map(fs::read_to_string).collect::<Result<String, _>>()?;
    let command = "kubectl patch nc nebula --type merge -p ";
    let patches: Vec<_> = text.lines().filter_map(|line| line.strip_prefix(command)).collect();
    ensure!(!patches.is_empty(), "no patch was found");
    for patch in patches {
        let parsed = serde_json::from_str(patch.trim_matches('\'')).context(patch.to_owned())?;
        cluster.patch::<NebulaCluster>("nebula", parsed).await.context(patch.to_owned())?;
    }
    Ok(())
}

#[tokio::test]
async fn every_manifest_in_the_manual_becomes_ready() -> Result<()> {
    let mut clusters = sample_objects()?;
    clusters.retain(|(_, object)| object["kind"] == "NebulaCluster");
    let samples = clusters.len();

    for (name, block) in yaml_blocks()?.into_iter().filter(|(_, it)| it["kind"].is_null()) {
        clusters.push((name, minimal_with(&block)?));
    }
    ensure!(samples > 0 && clusters.len() > samples, "no manifest was found");

    surroundings::ensure_all_become_ready(clusters).await
}
