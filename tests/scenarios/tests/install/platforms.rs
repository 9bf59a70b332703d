//! The operator's own pods, on platforms with rules of their own.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    charts::wait_pods,
    helm::{config, documents},
    site::Site,
    values::{ensure_has, of_kind},
};

/// The pod that the operator's chart would make on this site.
async fn pod(site: &Site, values: &Value) -> Result<Value> {
    let flags = ["--install", "--dry-run=server", "--output=json", "--values=-"];
    let release = site.upgrade("trial", &config("helm/nebula-operator"), &flags, values).await?;
    let release: Value = serde_json::from_str(&release)?;
    let objects = documents(release["manifest"].as_str().context("no manifest")?)?;
    Ok(of_kind(&objects, "Deployment")?["spec"]["template"]["spec"].clone())
}

/// `user` is the user and group id that the pod must ask for.
async fn ensure_ids(site: &Site, mode: &str, user: Value) -> Result<()> {
    let pod = pod(site, &json!({ "podUserIds": mode })).await?;
    ensure_has(
        &pod["securityContext"],
        &[("/runAsUser", user.clone()), ("/runAsGroup", user), ("/runAsNonRoot", json!(true))],
    )?;
    let arguments = pod["containers"][0]["args"].to_string();
    let flag = arguments.split('"').find_map(|word| word.strip_prefix("--pod-user-ids="));
    ensure!(flag == (mode != "auto").then_some(mode), "{arguments}");
    Ok(())
}

async fn add_openshifts_api_group(site: &Site) -> Result<()> {
    let crd = nebula_scenarios::openshift_crd();
    site.kubectl(&["create", "-f-"], &crd.to_string()).await?;
    site.wait_for_crds().await
}

/// A quota refuses a pod with a container that lacks one of its resources.
async fn values_satisfy_a_quota_and_a_limit_range(site: &Site) -> Result<()> {
    site.restricted_namespace("strict").await?;
    let hard = "--hard=requests.cpu=1,requests.memory=1Gi,limits.cpu=1,limits.memory=1Gi";
    site.kubectl(&["create", "quota", "all", "-n=strict", hard], "").await?;
    let counted = "--for=jsonpath={.status.used.limits\\.cpu}=0";
    site.kubectl(&["wait", "-n=strict", "quota/all", "--timeout=2m", counted], "").await?;
    let range = json!({
        "apiVersion": "v1", "kind": "LimitRange", "metadata": { "name": "all" },
        "spec": { "limits": [{ "type": "Container", "min": { "cpu": "100m" }, "maxLimitRequestRatio": { "memory": "2" } }] },
    });
    site.kubectl(&["create", "-n=strict", "-f-"], &range.to_string()).await?;

    let values = json!({ "controllerManager": {
        "resources": { "requests": { "cpu": "100m", "memory": "128Mi" }, "limits": { "cpu": "500m" } },
        "podLabels": { "sidecar.istio.io/inject": "false" },
        "podAnnotations": { "cluster-autoscaler.kubernetes.io/safe-to-evict": "true" },
    }});
    site.release(&config("helm/nebula-operator"), "strict", &values).await?;
    wait_pods(site, "strict", "sidecar.istio.io/inject=false", 2).await?;
    let pods = site.kubectl(&["get", "pods", "-n=strict", "-o=json"], "").await?;
    let pod = &serde_json::from_str::<Value>(&pods)?["items"][0];
    ensure!(pod["metadata"]["annotations"] == values["controllerManager"]["podAnnotations"]);
    ensure!(!pod["spec"].to_string().contains("emptyDir"), "the autoscaler would not evict it");
    Ok(())
}

#[tokio::test]
async fn the_operators_pods_fit_openshift_and_strict_namespaces() -> Result<()> {
    let site = Site::start().await?;
    ensure_ids(&site, "auto", json!(65532)).await?;
    ensure_ids(&site, "platform", Value::Null).await?;
    add_openshifts_api_group(&site).await?;
    ensure_ids(&site, "auto", Value::Null).await?;
    ensure_ids(&site, "fixed", json!(65532)).await?;

    let own = json!({ "controllerManager": {
        "podSecurityContext": { "runAsUser": 1_000_660_000 },
        // The official chart gives this one to the pod.
        "securityContext": { "fsGroup": 1_000_660_000 },
    }});
    ensure_has(
        &pod(&site, &own).await?,
        &[
            ("/securityContext/runAsUser", json!(1_000_660_000)),
            ("/securityContext/runAsGroup", Value::Null),
            ("/securityContext/fsGroup", json!(1_000_660_000)),
            ("/containers/0/securityContext/fsGroup", Value::Null),
        ],
    )?;
    values_satisfy_a_quota_and_a_limit_range(&site).await
}

/// The kubelet can tell that a pod with no id is not root only if the image's user is a number.
#[test]
fn the_plain_manifest_leaves_the_ids_to_the_platform_or_the_image() -> Result<()> {
    let objects = documents(&fs::read_to_string(config("install.yaml"))?)?;
    let pod = of_kind(&objects, "Deployment")?["spec"]["template"]["spec"].to_string();
    ensure!(pod.contains(r#""runAsNonRoot":true"#), "{pod}");
    ensure!(!["runAsUser", "runAsGroup", "fsGroup"].iter().any(|id| pod.contains(id)), "{pod}");
    ensure!(fs::read_to_string(config("../Dockerfile"))?.contains("\nUSER 65532:65532\n"));
    Ok(())
}
