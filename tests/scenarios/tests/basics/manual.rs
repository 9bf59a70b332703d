//! Every manifest that the manual shows, and every sample that it points to, works.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nebula_scenarios::Stage;
use nebula_scenarios::merge;
use serde_json::Value;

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

/// Each has a name that tells where it is.
fn yaml_blocks() -> Result<Vec<(String, Value)>> {
    let mut blocks = Vec::new();
    for page in [files_in("docs")?, vec![in_repository("README.md")]].concat() {
        for (index, rest) in fs::read_to_string(&page)?.split("```yaml\n").skip(1).enumerate() {
            let name = format!("{}-{index}", stem(&page));
            let (block, _) = rest.split_once("```").context(name.clone())?;
            blocks.push((name.clone(), serde_yaml::from_str(block).context(name)?));
        }
    }
    Ok(blocks)
}

#[tokio::test]
async fn every_whole_object_in_the_manual_is_accepted() -> Result<()> {
    let mut objects = yaml_blocks()?;
    objects.retain(|(_, object)| object["kind"].is_string());
    ensure!(!objects.is_empty(), "no object was found");
    let stage = Stage::with_all_crds().await?;
    for (name, mut object) in objects {
        object["metadata"]["namespace"] = "default".into();
        stage.apply(&object).await.context(name)?;
    }
    Ok(())
}

#[tokio::test]
async fn every_manifest_in_the_manual_becomes_ready() -> Result<()> {
    let read = |path: &Path| anyhow::Ok(serde_yaml::from_str::<Value>(&fs::read_to_string(path)?)?);
    let mut clusters = Vec::new();
    for sample in files_in("config/samples")? {
        clusters.push((stem(&sample), read(&sample)?));
    }
    let samples = clusters.len();

    for (name, block) in yaml_blocks()?.into_iter().filter(|(_, it)| it["kind"].is_null()) {
        // A page shows only the fields that it is about.
        let mut cluster = read(&in_repository("config/samples/minimal.yaml"))?;
        merge(&mut cluster, &block);
        clusters.push((name, cluster));
    }
    ensure!(samples > 0 && clusters.len() > samples, "no manifest was found");

    surroundings::ensure_all_become_ready(clusters).await
}
