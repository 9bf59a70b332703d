//! An operator with Roles in some namespaces, and no cluster-wide right.

use anyhow::{Result, ensure};
use nebula_local_cluster::NodeSpec;
use nebula_scenarios::{Cluster, Manifest, OPERATOR_NAMESPACE, ZONES};
use serde_json::json;

use crate::{helm::config, site::Site};

const DOMAIN: &str = "graphs.example";

async fn create(site: &Site, namespace: &str, mut manifest: Manifest) -> Result<Cluster> {
    manifest.0["metadata"]["namespace"] = json!(namespace);
    site.kubectl(&["apply", "-f", "-"], &manifest.0.to_string()).await?;
    Ok(Cluster::new(&site.local, namespace, "nebula"))
}

#[tokio::test]
async fn roles_alone_run_clusters_under_another_domain() -> Result<()> {
    let mut site = Site::start().await?;
    for zone in ZONES {
        site.local.add_node(NodeSpec::new(zone).zone(zone)).await?;
    }
    for namespace in [OPERATOR_NAMESPACE, "plain", "zoned"] {
        site.local.create_namespace(namespace).await?;
    }
    let values =
        json!({ "watchNamespaces": ["plain", "zoned"], "kubernetesClusterDomain": DOMAIN });
    site.release(&config("helm/nebula-operator"), OPERATOR_NAMESPACE, &values).await?;
    site.wait_for_crds().await?;
    ensure!(!site.operator_may("list pods -n default").await?);
    site.run_deployment().await?;

    let exporter = json!({ "exporter": { "image": "vesoft/nebula-stats-exporter" } });
    let plain = create(&site, "plain", Manifest::with_hosts(2).spec(exporter)).await?;
    let by_load = json!({ "loadAwarePlacement": { "enabled": true } });
    let zoned = create(&site, "zoned", Manifest::with_hosts(3).zones(&ZONES).spec(by_load)).await?;
    for cluster in [&plain, &zoned] {
        cluster.wait_ready().await?;
        cluster.wait_reason("FeaturesOff", &["nodes"]).await?;
    }

    zoned.wait_reason("PlacedWithoutLoad", &["rbac.clusterReads"]).await?;
    let autoscaler = json!({
        "apiVersion": "autoscaling.nebula-graph.io/v1alpha1",
        "kind": "NebulaAutoscaler",
        "metadata": { "name": "nebula", "namespace": "plain" },
        "spec": { "nebulaClusterRef": { "name": "nebula" }, "graphdPolicy": { "maxReplicas": 2 } },
    });
    site.kubectl(&["apply", "-f", "-"], &autoscaler.to_string()).await?;
    site.kubectl(&["wait", "-n=plain", "--for=create", "--timeout=2m", "hpa/nebula-graphd"], "")
        .await?;

    // These are the steps that would read StorageClasses and PersistentVolumes if they could.
    let larger = json!([{ "resources": { "requests": { "storage": "20Gi" } } }]);
    plain.edit(json!({ "storaged": { "replicas": 1, "dataVolumeClaims": larger } })).await?;
    zoned.edit(json!({ "storaged": { "env": [{ "name": "TZ", "value": "UTC" }] } })).await?;
    plain.wait_ready().await?;
    zoned.wait_ready().await?;

    let hosts: Vec<_> =
        plain.model(|model| model.hosts().map(|h| h.addr.host.to_string()).collect());
    ensure!(hosts == [format!("nebula-storaged-0.nebula-storaged-headless.plain.svc.{DOMAIN}")]);
    let forbidden = site.forbidden_requests()?;
    ensure!(matches!(&forbidden[..], [probe] if probe.resource == "nodes"), "{forbidden:#?}");

    // The Role goes with its namespace, so the operator could not remove a finalizer any more.
    site.kubectl(&["delete", "namespace", "plain", "zoned", "--timeout=2m"], "").await?;
    Ok(())
}
