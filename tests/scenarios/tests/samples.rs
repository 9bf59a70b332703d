//! Other people's manifests, from the folder that `NEBULA_SAMPLES` names.
//!
//! Each `*.yaml` in it is one NebulaCluster. Each `values/NAME.yaml` holds values for the cluster
//! chart, and `chart-NAME.yaml`, if there is one, is what the official chart makes of them.

#[path = "install/helm.rs"]
mod helm;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use helm::{documents, output, template};
use nebula_crds::NebulaClusterSpec;
use nebula_local_cluster::{DEFAULT_STORAGE_CLASS, NodeSpec, VolumeTopology};
use nebula_scenarios::{Manifest, Stage, merge};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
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

fn spec_of(cluster: &Value) -> Result<NebulaClusterSpec> {
    Ok(serde_json::from_value(cluster["spec"].clone())?)
}

fn storage_classes(value: &Value) -> Vec<String> {
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    let children = fields.chain(value.as_array().into_iter().flatten());
    let own = value["storageClassName"].as_str().map(str::to_owned);
    children.flat_map(storage_classes).chain(own).collect()
}

/// The Secrets that `sslCerts` names, from a new authority.
fn secrets(cluster: &Value) -> Result<Vec<Value>> {
    let certs = &cluster["spec"]["sslCerts"];
    let text = |field: &str, default: &str| certs[field].as_str().unwrap_or(default).to_owned();
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut contents =
        vec![("caSecret".to_owned(), json!({ text("caCert", "ca.crt"): authority.pem() }))];
    for end in ["server", "client"] {
        let key = KeyPair::generate()?;
        let certificate =
            CertificateParams::new([text("serverName", "nebula")])?.signed_by(&key, &authority)?;
        let data = json!({
            text(&format!("{end}Cert"), "tls.crt"): certificate.pem(),
            text(&format!("{end}Key"), "tls.key"): key.serialize_pem(),
        });
        contents.push((format!("{end}Secret"), data));
    }
    let secret = |(field, data): (String, Value)| {
        let metadata = json!({ "name": certs[field].as_str()?, "namespace": cluster["metadata"]["namespace"] });
        Some(
            json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data }),
        )
    };
    Ok(contents.into_iter().filter_map(secret).collect())
}

#[tokio::test]
async fn every_manifest_renders_applies_and_becomes_ready() -> Result<()> {
    let (mut manifests, mut zones, mut classes) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for (name, yaml) in files_in(&folder()?)? {
        render(&yaml).await.context(name.clone())?;
        let mut cluster = the_cluster(documents(&yaml)?)?;
        cluster["metadata"]["namespace"] = json!(name);
        zones.extend(spec_of(&cluster)?.zones());
        classes.extend(storage_classes(&cluster));
        manifests.push((name, cluster));
    }

    let mut stage = Stage::without_operator().await?;
    zones.extend(zones.is_empty().then(|| "anywhere".to_owned()));
    for zone in &zones {
        stage.local.add_node(NodeSpec::new(format!("node-{zone}")).zone(zone)).await?;
    }
    for class in classes.iter().filter(|class| *class != DEFAULT_STORAGE_CLASS) {
        stage.local.add_storage_class(class, VolumeTopology::Node).await?;
    }
    stage.start_operator(&[])?;

    let mut clusters = Vec::new();
    for (name, manifest) in manifests {
        stage.local.create_namespace(&name).await?;
        for secret in secrets(&manifest)? {
            stage.apply(&secret).await?;
        }
        clusters.push(stage.create(&Manifest(manifest)).await.context(name)?);
    }
    for cluster in clusters {
        cluster.wait_ready().await.context(cluster.namespace.clone())?;
    }
    Ok(())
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
