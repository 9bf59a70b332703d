//! `helm upgrade` from releases of the official charts.
//!
//! Those charts are not ours to keep, so each test writes one that behaves alike for its values.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use nebula_crds::Component;
use nebula_scenarios::{Cluster, merge};
use serde_json::{Value, json};

use crate::{
    helm::{config, documents, template},
    site::Site,
    values::ensure_has,
};

const CLUSTER: &str = "nebula-cluster";
const WAYS: [Option<&str>; 3] = [None, Some("--reuse-values"), Some("--reset-then-reuse-values")];

fn write_chart(folder: &Path, defaults: &Value, object: &Value) -> Result<PathBuf> {
    fs::create_dir_all(folder.join("templates"))?;
    let chart = json!({ "apiVersion": "v2", "name": "official", "version": "1.8.1" });
    fs::write(folder.join("Chart.yaml"), chart.to_string())?;
    fs::write(folder.join("values.yaml"), defaults.to_string())?;
    fs::write(folder.join("templates/object.yaml"), serde_yaml::to_string(object)?)?;
    Ok(folder.into())
}

/// What `--reuse-values` carries over from an official cluster chart. Before 1.8.2 it has neither
/// core dumps nor budgets.
fn official_defaults(has_core_dumps: bool) -> Result<Value> {
    let ours = fs::read_to_string(config("helm/nebula-cluster/values.yaml"))?;
    let mut defaults = documents(&ours)?.remove(0);
    let differences = json!({
        "labels": null, "annotations": null, "extraSpec": null, "officialDefaults": null,
        "applyIgnoredValues": null, "fullnameOverride": "",
        "nebula": {
            "version": "v3.6.0",
            "graphd": { "serviceType": "NodePort" },
            "exporter": { "enable": null },
            "console": { "username": "root", "password": "nebula", "image": "vesoft/nebula-console", "version": "latest" },
            "coredumpPreservation": { "enable": true },
        },
    });
    merge(&mut defaults, &differences);
    if !has_core_dumps {
        merge(&mut defaults, &json!({ "pdb": null, "nebula": { "coredumpPreservation": null } }));
    }
    Ok(defaults)
}

/// A release of an official cluster chart.
struct Official {
    has_core_dumps: bool,
    /// The user's values under `nebula`.
    values: Value,
    /// What that chart leaves out of the spec, as a merge patch on what ours makes of the values.
    spec: Value,
}

impl Official {
    /// Installs it, and returns the values that it was given.
    async fn install(&self, site: &Site, name: &str, server_side: bool) -> Result<Value> {
        let mut values = json!({ "nameOverride": name, "nebula": self.values });
        let mut as_official = values.clone();
        let switches = json!({ "exporter": { "enable": null }, "console": { "enable": null } });
        merge(&mut as_official, &json!({ "officialDefaults": true, "nebula": switches }));
        let mut cluster = template(CLUSTER, "default", &as_official).await?.remove(0);
        merge(&mut cluster, &json!({ "metadata": { "annotations": null }, "spec": self.spec }));
        let defaults = official_defaults(self.has_core_dumps)?;
        let chart = write_chart(&site.local.folder().join(name), &defaults, &cluster)?;
        merge(&mut values, &json!({ "fullnameOverride": "unused" }));
        let flags = [&format!("--server-side={server_side}"), "--install", "--values=-"];
        site.upgrade(name, &chart, &flags, &values).await?;
        Ok(values)
    }
}

/// Upgrades to our chart, and fails if the spec changes. Returns the notes.
async fn upgrade_changes_nothing(
    site: &Site,
    name: &str,
    flag: Option<&str>,
    values: &Value,
) -> Result<String> {
    let before = site.cluster(name).await?;
    let chart = config("helm/nebula-cluster");
    let notes = site.upgrade(name, &chart, flag.as_slice(), values).await?;
    let (before, after) = (&before["spec"], &site.cluster(name).await?["spec"]);
    ensure!(before == after, "{name} with {flag:?}:\n{before}\nbecame\n{after}");
    Ok(notes)
}

fn with_idle_values() -> Official {
    let pod = json!({ "securityContext": { "runAsUser": 0 }, "priorityClassName": "high" });
    let dropped = json!({ "securityContext": null, "priorityClassName": null });
    Official {
        has_core_dumps: true,
        values: json!({
            "storageClassName": "fast",
            "sslCerts": { "serverSecret": "server", "clientSecret": "client", "caSecret": "ca" },
            "storaged": pod,
            "exporter": { "enable": false },
            "console": { "enable": false, "password": "" },
        }),
        spec: json!({
            "sslCerts": null,
            "storaged": dropped,
            "console": { "password": null },
            "coredumpPreservation": { "volumeSpecs": { "storageClassName": null } },
        }),
    }
}

fn without_core_dumps(values: Value) -> Official {
    Official { has_core_dumps: false, values, spec: json!({ "coredumpPreservation": null }) }
}

async fn every_way_to_upgrade_keeps_the_spec(site: &Site) -> Result<()> {
    let releases = [
        without_core_dumps(json!({})),
        without_core_dumps(json!({ "coredumpPreservation": { "enable": true } })),
        Official { has_core_dumps: true, values: json!({}), spec: json!({}) },
        with_idle_values(),
    ];
    for (r, release) in releases.iter().enumerate() {
        for (w, way) in WAYS.into_iter().enumerate() {
            // Helm 3 patches from the client, and Helm 4 goes on as the release began.
            let (name, server_side) = (format!("release-{r}-{w}"), (r + w) % 2 == 0);
            let values = release.install(site, &name, server_side).await?;
            upgrade_changes_nothing(site, &name, way, &values).await?;
            upgrade_changes_nothing(site, &name, Some("--values=-"), &values).await?;
        }
    }
    Ok(())
}

async fn an_ignored_value_applies_once_it_is_asked_for(site: &Site) -> Result<()> {
    let chart = config("helm/nebula-cluster");
    let set = async |name: &str, value: &str| {
        site.upgrade(name, &chart, &["--reuse-values", "--set", value], &json!({})).await?;
        anyhow::Ok(site.cluster(name).await?["spec"].take())
    };
    let values = with_idle_values().install(site, "idle", true).await?;
    let notes = upgrade_changes_nothing(site, "idle", Some("--values=-"), &values).await?;
    ensure!(notes.contains("\n  nebula.sslCerts\n"), "{notes}");
    ensure_has(
        &set("idle", "nebula.storaged.priorityClassName=low").await?,
        &[("/storaged/priorityClassName", json!("low")), ("/sslCerts", Value::Null)],
    )?;
    ensure_has(
        &set("idle", "applyIgnoredValues=true").await?,
        &[("/sslCerts/caSecret", json!("ca")), ("/exporter", Value::Null)],
    )?;

    without_core_dumps(json!({})).install(site, "early", true).await?;
    ensure_has(
        &set("early", "applyIgnoredValues=true").await?,
        &[("/coredumpPreservation", Value::Null)],
    )?;
    ensure_has(
        &set("early", "nebula.coredumpPreservation.enable=true").await?,
        &[("/coredumpPreservation/volumeSpecs/resources/requests/storage", json!("5Gi"))],
    )
}

async fn a_count_set_outside_helm_stays_until_its_value_changes(site: &Site) -> Result<()> {
    let chart = config("helm/nebula-cluster");
    for (name, server_side) in [("scaled-4", true), ("scaled-3", false)] {
        let values = without_core_dumps(json!({})).install(site, name, server_side).await?;
        // The first upgrade has no record of the last values, and the later ones do.
        for count in [5, 4] {
            site.kubectl(&["scale", "nc", name, &format!("--replicas={count}")], "").await?;
            let patch = json!({ "spec": { "storaged": { "replicas": count } } }).to_string();
            site.kubectl(&["patch", "nc", name, "--type=merge", "--patch", &patch], "").await?;
            let notes = upgrade_changes_nothing(site, name, None, &values).await?;
            ensure!(notes.contains("spec.graphd.replicas") == server_side, "{notes}");
        }
        upgrade_changes_nothing(site, name, Some("--values=-"), &values).await?;

        let mut flags = vec!["--reuse-values", "--set=nebula.graphd.replicas=3"];
        flags.extend(server_side.then_some("--force-conflicts"));
        site.upgrade(name, &chart, &flags, &values).await?;
        ensure_has(
            &site.cluster(name).await?,
            &[("/spec/graphd/replicas", json!(3)), ("/spec/storaged/replicas", json!(4))],
        )?;
    }
    Ok(())
}

/// The official operator writes the whole spec back in its own spelling, and so comes to own parts.
async fn what_the_official_operator_rewrote_stays(site: &Site) -> Result<()> {
    let storaged = |cpu: &str, sidecar: Value| json!({ "storaged": { "resources": { "limits": { "cpu": cpu } }, "sidecarContainers": [sidecar] } });
    let typed = storaged("2000m", json!({ "name": "a", "image": "a" }));
    let values = without_core_dumps(typed).install(site, "spelt", true).await?;
    let rewritten = storaged("2", json!({ "name": "a", "image": "a", "resources": {} }));
    let patch = json!({ "spec": rewritten }).to_string();
    site.kubectl(&["patch", "nc", "spelt", "--type=merge", "--patch", &patch], "").await?;
    for way in WAYS {
        upgrade_changes_nothing(site, "spelt", way, &values).await?;
    }
    let more = "--set=nebula.storaged.resources.limits.cpu=3000m";
    let flags = ["--reuse-values", more, "--force-conflicts"];
    site.upgrade("spelt", &config("helm/nebula-cluster"), &flags, &values).await?;
    let limit = "/spec/storaged/resources/limits/cpu";
    ensure_has(&site.cluster("spelt").await?, &[(limit, json!("3000m"))])
}

/// Its values lack whole sections of ours, and `--reuse-values` brings no new defaults.
async fn the_official_operators_release_takes_our_chart(site: &Site) -> Result<()> {
    let defaults = json!({
        "image": { "nebulaOperator": { "image": "vesoft/nebula-operator:v1.8.0", "imagePullPolicy": "Always" } },
        "controllerManager": { "create": true, "replicas": 2, "securityContext": {}, "verbosity": 0 },
        "admissionWebhook": { "create": false },
        "watchNamespaces": "",
        "upgradeCRD": false,
    });
    let object = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "old" } });
    let theirs = write_chart(&site.local.folder().join("operator"), &defaults, &object)?;
    site.upgrade("operator", &theirs, &["--install"], &json!({})).await?;

    let flags = ["--reuse-values", "--set=image.nebulaOperator.image=example.com/ours:1"];
    site.upgrade("operator", &config("helm/nebula-operator"), &flags, &json!({})).await?;
    let found = site.kubectl(&["get", "deployment/nebula-operator", "-o=json"], "").await?;
    ensure_has(
        &serde_json::from_str::<Value>(&found)?["spec"]["template"]["spec"],
        &[
            ("/containers/0/args/0", json!("--leader-elect=true")),
            ("/containers/0/securityContext/readOnlyRootFilesystem", json!(true)),
            ("/securityContext/runAsNonRoot", json!(true)),
        ],
    )
}

/// The upgrade changes the cluster's labels and annotations, which must reach no pod.
pub(crate) async fn no_pod_restarts_when_an_official_release_is_upgraded(
    site: &Site,
) -> Result<()> {
    let small = json!({ "replicas": 1, "config": { "heartbeat_interval_secs": "1" } });
    let values = json!({ "graphd": small, "metad": small, "storaged": small });
    let values = without_core_dumps(values).install(site, "theirs", true).await?;
    let cluster = Cluster::new(&site.local, "default", "theirs");
    let pods = async || {
        cluster.wait_ready().await?;
        futures::future::try_join_all(Component::ALL.map(|each| cluster.uids(each))).await
    };
    let before = pods().await?;
    upgrade_changes_nothing(site, "theirs", None, &values).await?;
    // Status about a later spec shows that the operator has seen the upgrade.
    cluster.edit(json!({ "enablePVReclaim": true })).await?;
    ensure!(pods().await? == before, "a pod was restarted");
    Ok(())
}

#[tokio::test]
async fn an_upgrade_with_the_same_values_changes_no_spec() -> Result<()> {
    let site = Site::start().await?;
    site.kubectl(&["create", "-f-"], &fs::read_to_string(config("crd.yaml"))?).await?;
    site.wait_for_crds().await?;
    every_way_to_upgrade_keeps_the_spec(&site).await?;
    an_ignored_value_applies_once_it_is_asked_for(&site).await?;
    a_count_set_outside_helm_stays_until_its_value_changes(&site).await?;
    what_the_official_operator_rewrote_stays(&site).await?;
    the_official_operators_release_takes_our_chart(&site).await
}
