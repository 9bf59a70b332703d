//! What the charts make of their values, with no cluster.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    helm::{output, template},
    site::PROGRAM,
};

const OPERATOR: &str = "nebula-operator";
const CLUSTER: &str = "nebula-cluster";

pub(crate) fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Result<&'a Value> {
    objects.iter().find(|object| object["kind"] == kind).with_context(|| format!("no {kind}"))
}

/// The spec that the cluster chart makes, once `render` has accepted it.
async fn spec(values: Value) -> Result<Value> {
    let objects = template(CLUSTER, "graphs", &values).await?;
    let cluster = of_kind(&objects, "NebulaCluster")?;
    output(Command::new(PROGRAM).args(["render", "-f-"]), &cluster.to_string()).await?;
    Ok(cluster["spec"].clone())
}

pub(crate) fn ensure_has(object: &Value, expected: &[(&str, Value)]) -> Result<()> {
    for (path, wanted) in expected {
        let found = object.pointer(path).unwrap_or(&Value::Null);
        ensure!(found == wanted, "{path} is {found}, not {wanted}");
    }
    Ok(())
}

#[tokio::test]
async fn mistakes_are_rejected() -> Result<()> {
    let official_image = json!({ "nebulaOperator": { "image": "vesoft/nebula-operator:v1.8.8" } });
    for (chart, values, complaint) in [
        (OPERATOR, json!({ "leaderElection": { "enabled": false } }), "several operators"),
        (
            OPERATOR,
            json!({ "controllerManager": { "extraArgs": ["--leader-elect=false"] } }),
            "leaderElection",
        ),
        (OPERATOR, json!({ "image": official_image }), "is the official operator"),
        (OPERATOR, json!({ "watchNamespace": "a" }), "watchNamespace"),
        (CLUSTER, json!({ "nebula": { "storaged": { "replica": 5 } } }), "replica"),
        (CLUSTER, json!({ "nebula": { "version": 3.8 } }), "version"),
    ] {
        let error =
            template(chart, "a", &values).await.err().with_context(|| values.to_string())?;
        ensure!(error.to_string().contains(complaint), "{values}: {error}");
    }
    Ok(())
}

#[tokio::test]
async fn two_operators_have_a_budget_and_one_without_election_never_overlaps() -> Result<()> {
    let two = template(OPERATOR, "a", &json!({})).await?;
    let deployment = of_kind(&two, "Deployment")?;
    let selector = deployment["spec"]["selector"].clone();
    let spread = "/spec/template/spec/topologySpreadConstraints/0/labelSelector";
    let read_only = "/spec/template/spec/containers/0/securityContext/readOnlyRootFilesystem";
    ensure_has(deployment, &[(spread, selector.clone()), (read_only, json!(true))])?;
    ensure_has(of_kind(&two, "PodDisruptionBudget")?, &[("/spec/selector", selector)])?;
    let annotations = &of_kind(&two, "CustomResourceDefinition")?["metadata"]["annotations"];
    ensure!(annotations["argocd.argoproj.io/sync-options"] == "Prune=false,Delete=false");

    let values =
        json!({ "controllerManager": { "replicas": 1 }, "leaderElection": { "enabled": false } });
    let one = template(OPERATOR, "a", &values).await?;
    ensure_has(of_kind(&one, "Deployment")?, &[("/spec/strategy/type", json!("Recreate"))])?;
    ensure!(of_kind(&one, "PodDisruptionBudget").is_err(), "it would block a drain");
    Ok(())
}

#[tokio::test]
async fn the_official_operator_values_do_their_job() -> Result<()> {
    let values = json!({
        "nameOverride": "shard",
        "image": { "nebulaOperator": { "image": "example.com/ours:1", "imagePullPolicy": "Always" } },
        "watchNamespaces": "a, b",
        "nebulaObjectSelector": "shard in (1, 2)",
        "controllerManager": { "verbosity": 4, "sidecarContainers": { "proxy": { "image": "proxy" } } },
        "admissionWebhook": { "contollerManagerAdmissionWebhook": { "create": true } },
        "concurrentNebulaClusterSyncs": 5,
        "tolerations": [{ "operator": "Exists" }],
        "metrics": { "serviceMonitor": { "create": true } },
    });
    let objects = template(OPERATOR, "a", &values).await?;
    let pod = &of_kind(&objects, "Deployment")?["spec"]["template"];
    ensure_has(
        pod,
        &[
            ("/metadata/labels/app.kubernetes.io~1name", json!("nebula-operator")),
            ("/spec/serviceAccountName", json!("shard")),
            ("/spec/containers/0/image", json!("example.com/ours:1")),
            ("/spec/containers/1", json!({ "name": "proxy", "image": "proxy" })),
            ("/spec/tolerations", values["tolerations"].clone()),
        ],
    )?;
    let arguments = pod["spec"]["containers"][0]["args"].as_array().context("no arguments")?;
    for wanted in ["--v=4", "--watch-namespaces=a,b", "--nebula-object-selector=shard in (1, 2)"] {
        ensure!(arguments.contains(&json!(wanted)), "{arguments:?}");
    }
    ensure!(of_kind(&objects, "ClusterRole").is_err());
    let service = of_kind(&objects, "Service")?;
    ensure_has(
        of_kind(&objects, "ServiceMonitor")?,
        &[
            ("/spec/selector/matchLabels", service["spec"]["selector"].clone()),
            ("/spec/endpoints/0/port", service["spec"]["ports"][0]["name"].clone()),
        ],
    )
}

#[tokio::test]
async fn the_full_name_wins_and_fits_a_service() -> Result<()> {
    let values = json!({ "nameOverride": "short", "fullnameOverride": "a".repeat(70) });
    let objects = template(OPERATOR, "a", &values).await?;
    ensure_has(of_kind(&objects, "Deployment")?, &[("/metadata/name", json!("a".repeat(63)))])?;
    let service = json!("a".repeat(55) + "-metrics");
    ensure_has(of_kind(&objects, "Service")?, &[("/metadata/name", service)])
}

#[tokio::test]
async fn a_new_cluster_is_closed_unless_the_official_defaults_are_asked_for() -> Result<()> {
    ensure_has(
        &spec(json!({})).await?,
        &[
            ("/graphd/service", json!({ "type": "ClusterIP" })),
            ("/console", Value::Null),
            ("/coredumpPreservation", Value::Null),
        ],
    )?;
    ensure_has(
        &spec(json!({ "officialDefaults": true })).await?,
        &[
            ("/graphd/service/type", json!("NodePort")),
            ("/console/username", json!("root")),
            ("/coredumpPreservation/maxTimeKept", json!("72h")),
        ],
    )
}

#[tokio::test]
async fn each_daemon_takes_its_own_start_and_stop_settings() -> Result<()> {
    let settings = json!({
        "startupProbe": { "tcpSocket": { "port": 1 }, "failureThreshold": 100 },
        "lifecycle": { "preStop": { "sleep": { "seconds": 9 } } },
        "terminationGracePeriodSeconds": 0,
    });
    for (daemon, other) in [("graphd", "metad"), ("metad", "storaged"), ("storaged", "graphd")] {
        let objects = template(CLUSTER, "a", &json!({ "nebula": { daemon: settings } })).await?;
        let spec = &of_kind(&objects, "NebulaCluster")?["spec"];
        for (field, value) in settings.as_object().context("no settings")? {
            ensure!(spec[daemon][field] == *value && spec[other][field].is_null(), "{spec}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn cluster_values_reach_the_spec() -> Result<()> {
    let values = json!({
        "extraSpec": { "enableBR": false, "storaged": { "zonePlacement": "Available" } },
        "nebula": {
            "enableBR": true,
            "storageClassName": "fast",
            "console": { "passwordSecretRef": { "name": "root", "key": "password" } },
            "graphd": { "podLabels": { "team": "a" }, "logVolume": { "enable": false }, "env": {} },
            "storaged": {
                "config": { "minimum_reserved_bytes": 134_217_728 },
                "dataVolumes": [{ "storage": "1Gi" }, { "storage": "2Gi" }],
            },
        },
    });
    let second =
        json!({ "resources": { "requests": { "storage": "2Gi" } }, "storageClassName": "fast" });
    ensure_has(
        &spec(values).await?,
        &[
            ("/enableBR", json!(false)),
            ("/storaged/zonePlacement", json!("Available")),
            ("/storaged/config/minimum_reserved_bytes", json!(134_217_728)),
            ("/storaged/dataVolumeClaims/1", second),
            ("/graphd/labels/team", json!("a")),
            ("/graphd/logVolumeClaim", Value::Null),
            ("/console/passwordSecretRef/name", json!("root")),
            ("/console/password", Value::Null),
        ],
    )?;

    for (least, field, limit) in [
        (json!("50%"), "/spec/minAvailable", json!("50%")),
        (json!("-2"), "/spec/maxUnavailable", json!(1)),
    ] {
        let budget = json!({ "pdb": { "graphd": { "enable": true, "minAvailable": least } } });
        let objects = template(CLUSTER, "graphs", &budget).await?;
        ensure_has(
            of_kind(&objects, "PodDisruptionBudget")?,
            &[("/metadata/name", json!("nebula-cluster-graphd-pdb")), (field, limit)],
        )?;
    }
    Ok(())
}

#[tokio::test]
async fn the_cluster_chart_can_follow_the_load() -> Result<()> {
    ensure!(of_kind(&template(CLUSTER, "a", &json!({})).await?, "NebulaAutoscaler").is_err());
    let placement = json!({ "loadAwarePlacement": { "enabled": true } });
    ensure_has(&spec(json!({})).await?, &[("/loadAwarePlacement", Value::Null)])?;
    let enabled = [("/loadAwarePlacement/enabled", json!(true))];
    ensure_has(&spec(json!({ "nebula": placement })).await?, &enabled)?;
    let behavior = json!({ "scaleDown": { "stabilizationWindowSeconds": 0 } });
    let autoscaler = json!({ "enable": true, "maxReplicas": 9, "behavior": behavior });
    let values =
        json!({ "nameOverride": "db", "nebula": { "graphd": { "autoscaler": autoscaler } } });
    let objects = template(CLUSTER, "a", &values).await?;
    let policy = json!({ "minReplicas": 2, "maxReplicas": 9, "behavior": behavior });
    ensure_has(
        of_kind(&objects, "NebulaAutoscaler")?,
        &[("/spec/nebulaClusterRef/name", json!("db")), ("/spec/graphdPolicy", policy)],
    )
}
