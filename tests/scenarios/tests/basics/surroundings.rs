//! Gives manifests whatever they name, and waits until all are Ready.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use nebula_crds::NebulaClusterSpec;
use nebula_local_cluster::{DEFAULT_STORAGE_CLASS, NodeSpec, VolumeTopology};
use nebula_scenarios::{Cluster, Manifest, Stage};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

pub(crate) fn spec_of(cluster: &Value) -> Result<NebulaClusterSpec> {
    Ok(serde_json::from_value(cluster["spec"].clone())?)
}

/// Each goes into a namespace of the given name.
pub(crate) async fn ensure_all_become_ready(clusters: Vec<(String, Value)>) -> Result<()> {
    let (mut zones, mut classes) = (BTreeSet::new(), BTreeSet::new());
    for (name, cluster) in &clusters {
        zones.extend(spec_of(cluster).context(name.clone())?.zones());
        classes.extend(storage_classes(cluster));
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

    let mut created = Vec::new();
    for (name, cluster) in clusters {
        let manifest = Manifest(cluster).in_namespace(&name);
        stage.local.create_namespace(&name).await?;
        for secret in secrets(&manifest.0)? {
            stage.apply(&secret).await?;
        }
        let spec = spec_of(&manifest.0)?;
        let named = spec.auth.iter().flat_map(|auth| &auth.root_password_secret);
        for secret in named.chain(spec.users().iter().map(|user| &user.password_secret)) {
            Cluster::new(&stage.local, &name, "any").put_password(&secret.name, "secret").await?;
        }
        created.push(stage.create(&manifest).await.context(name)?);
    }
    for cluster in created {
        cluster.wait_ready().await.context(cluster.namespace.clone())?;
    }
    Ok(())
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

    let [name, namespace] = ["name", "namespace"].map(|it| cluster["metadata"][it].as_str());
    let (name, namespace) = name.zip(namespace).context("no name or namespace")?;
    let names = ["metad", "storaged"].map(|component| {
        text("serverName", &format!("*.{name}-{component}-headless.{namespace}.svc.cluster.local"))
    });

    let mut contents =
        vec![("caSecret".to_owned(), json!({ text("caCert", "ca.crt"): authority.pem() }))];
    for end in ["server", "client"] {
        let key = KeyPair::generate()?;
        let certificate = CertificateParams::new(&names[..])?.signed_by(&key, &authority)?;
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
