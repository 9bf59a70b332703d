//! `nebula-operator render`: checks manifests and prints their objects, with no cluster.

mod files;
mod json;
mod schema;
mod yaml;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{anyhow, ensure};
use kube::Resource;
use nebula_crds::{Component, Invalid, NebulaCluster};
use schema::{Schema, closest};
use serde_json::{Value, json};
pub use yaml::to_yaml;

use crate::{
    desired::{Desired, RunAs, Settings, flags},
    names::{flag_file, flag_file_of},
    render,
};

const KIND: &str = "NebulaCluster";
const MOST_FAULTS: usize = 50;

#[derive(clap::Args)]
pub(super) struct RenderArgs {
    /// A YAML or JSON file with NebulaClusters, a folder of them, or - for standard input.
    #[arg(short, long, required = true, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// The namespace of clusters that name none.
    #[arg(short, long, default_value = "default", value_name = "NAME")]
    namespace: String,
    /// The Kubernetes cluster's DNS domain.
    #[arg(long, env = "KUBERNETES_CLUSTER_DOMAIN", value_name = "DOMAIN")]
    kube_domain: Option<String>,
}

pub(super) fn run(arguments: RenderArgs) -> anyhow::Result<String> {
    let cluster_domain = super::run::cluster_domain(arguments.kube_domain.as_deref());
    let settings = Settings { cluster_domain, ..Settings::default() };
    let mut objects = Vec::new();
    for cluster in read_clusters(&arguments.filename, &arguments.namespace)? {
        let desired = render::prepare(&cluster, &settings, None);
        objects.extend(objects_of(&desired.map_err(|faults| anyhow!("{faults:?}"))?));
    }
    to_yaml(&objects)
}

/// The clusters in `files`, all valid, or else every fault. `-` is standard input, and `namespace`
/// goes to the clusters that name none.
pub fn read_clusters(files: &[PathBuf], namespace: &str) -> anyhow::Result<Vec<NebulaCluster>> {
    let (schema, mut clusters, mut faults) = (Schema::new(), Vec::new(), Vec::new());
    for file in files {
        for (place, manifest) in files::objects(file)? {
            match cluster(manifest, &schema, namespace) {
                Ok(Some(cluster)) => clusters.push(cluster),
                Ok(None) => eprintln!("note: {place} is not a {KIND}, and is skipped"),
                Err(found) => faults.extend(found.iter().map(|fault| format!("{place}: {fault}"))),
            }
        }
    }
    if faults.len() > MOST_FAULTS {
        let more = faults.split_off(MOST_FAULTS).len();
        faults.push(format!("and {more} more"));
    }
    ensure!(faults.is_empty(), "{}", faults.join("\nerror: "));
    ensure!(!clusters.is_empty(), "found no {KIND}; pass a manifest that has one");
    Ok(clusters)
}

/// `None` for an object of another kind.
fn cluster(
    mut manifest: Value,
    schema: &Schema,
    namespace: &str,
) -> Result<Option<NebulaCluster>, Vec<Invalid>> {
    let fault = |field: &str, problem: String| vec![Invalid { field: field.into(), problem }];
    let kind = manifest["kind"].as_str().unwrap_or_default();
    let version = NebulaCluster::api_version(&());
    let is_our_group = manifest["apiVersion"] == *version;
    if kind != KIND {
        return match closest(kind, [KIND].into_iter()).filter(|_| is_our_group && !is_sibling(kind))
        {
            Some(_) => Err(fault("kind", format!("unknown kind; did you mean `{KIND}`?"))),
            None => Ok(None),
        };
    }
    if !is_our_group {
        return Err(fault("apiVersion", format!("must be {version}")));
    }
    // An exported cluster may have the official operator's status.
    manifest.as_object_mut().and_then(|fields| fields.remove("status"));
    let faults = schema.faults(&manifest);
    if !faults.is_empty() {
        return Err(faults);
    }
    if manifest["metadata"]["name"].is_null() {
        return Err(fault("metadata.name", "is required".into()));
    }
    if manifest["metadata"]["namespace"].as_str().is_none_or(str::is_empty) {
        manifest["metadata"]["namespace"] = json!(namespace);
    }
    drop_nulls(&mut manifest);
    let cluster: NebulaCluster = serde_path_to_error::deserialize(manifest)
        .map_err(|error| fault(&error.path().to_string(), error.inner().to_string()))?;
    render::prepare(&cluster, &Settings::default(), None)?;
    Ok(Some(cluster))
}

/// The official operator's other kinds in the same group.
fn is_sibling(kind: &str) -> bool {
    ["NebulaBackup", "NebulaCronBackup", "NebulaRestore"].contains(&kind)
}

/// Drops each empty `key:`, as the API server does.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// What the operator writes for a new cluster.
fn objects_of(desired: &Desired) -> Vec<Value> {
    let mut objects = Vec::new();
    for component in Component::ALL {
        let wanted = &desired.components[component];
        let files = [flag_file_of(&wanted.restart_hash), flag_file(component)];
        let set = desired.spec.config(component).0.keys();
        let runtime = set.filter(|flag| flags::is_runtime(component, flag)).cloned().collect();
        objects.push(render::config_map(desired, component, &files, &runtime, RunAs::Fixed));
        if desired.is_zoned(component) {
            // Pods get their entries as they are placed.
            let entries = BTreeMap::from([(desired.names.workload(component), String::new())]);
            objects.push(render::zone_map(desired, component, &entries));
        }
        objects.push(render::stateful_set(desired, component, wanted.replicas, RunAs::Fixed));
        if desired.spec.enable_disruption_budgets != Some(false) {
            let budgets = render::DisruptionBudget::when_healthy(component, wanted.replicas);
            objects.extend(budgets.map(|budget| budget.render(desired, component)));
        }
    }
    objects.extend(render::fixed_objects(desired, false).into_values());
    objects
}
