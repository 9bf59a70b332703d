//! Finds the objects in what `kubectl apply -f` takes: files, folders and standard input.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::yaml;

/// Where an object is, in words for an error message, and the object.
type Found = (String, Value);

/// Each object in a file, in a folder's manifests or, for `-`, in standard input.
pub(super) fn objects(path: &Path) -> anyhow::Result<Vec<Found>> {
    let name = path.display().to_string();
    if name == "-" {
        return objects_in("standard input", std::io::stdin());
    }
    ensure!(
        !name.starts_with("http://") && !name.starts_with("https://"),
        "a URL is not fetched; download the file, or pipe it from curl into `-f -`"
    );
    let files = if path.is_dir() { manifests_in(path).context(name)? } else { vec![path.into()] };
    let mut found = Vec::new();
    for file in files {
        let name = file.display().to_string();
        let opened = File::open(&file).context("cannot be opened").context(name.clone())?;
        found.extend(objects_in(&name, opened)?);
    }
    Ok(found)
}

/// As kubectl without `--recursive`, it leaves out subfolders and files with other endings.
fn manifests_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| {
        let ending = file.extension().and_then(|ending| ending.to_str());
        !file.is_dir() && matches!(ending, Some("json" | "yaml" | "yml"))
    });
    files.sort();
    Ok(files)
}

fn objects_in(name: &str, source: impl Read) -> anyhow::Result<Vec<Found>> {
    let mut found = Vec::new();
    for (number, document) in (1..).zip(yaml::read(source).context(name.to_owned())?) {
        unpack(format!("{name}, document {number}"), document, &mut found)?;
    }
    Ok(found)
}

fn unpack(place: String, mut object: Value, found: &mut Vec<Found>) -> anyhow::Result<()> {
    if let Some(items) = take_items(&mut object) {
        let mut items = (1..).zip(items);
        return items.try_for_each(|(n, item)| unpack(format!("{place}, item {n}"), item, found));
    }
    let Some(kind) = object["kind"].as_str() else {
        bail!("{place} is not a Kubernetes object: it has no `kind` at the top level");
    };
    let name = object["metadata"]["name"].as_str().unwrap_or("with no name");
    found.push((format!("{place} ({} {})", kind.escape_debug(), name.escape_debug()), object));
    Ok(())
}

/// The items of an array, of a `List`, or of a list of one kind such as `NebulaClusterList`.
fn take_items(list: &mut Value) -> Option<Vec<Value>> {
    if let Value::Array(items) = list {
        return Some(std::mem::take(items));
    }
    let kind = list["kind"].as_str()?.strip_suffix("List")?.to_owned();
    let mut items = std::mem::take(list.get_mut("items")?.as_array_mut()?);
    // The API server leaves the kind and version out of the items of a list of one kind.
    for item in items.iter_mut().filter_map(Value::as_object_mut) {
        if !kind.is_empty() && !item.contains_key("kind") {
            item.insert("kind".into(), json!(kind));
            item.entry("apiVersion").or_insert_with(|| list["apiVersion"].clone());
        }
    }
    Some(items)
}
