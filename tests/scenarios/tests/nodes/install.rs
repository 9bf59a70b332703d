//! Installing the operator, and upgrading it.

use std::{fs, time::Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::ListParams};
use nebula_crds::Component;
use nebula_local_cluster::{real_nodes::SOFT_OPEN_FILES, wait_for};
use nebula_scenarios::{OPERATOR_NAMESPACE, is_up, patience};
use serde_json::json;

use crate::{
    clients::{Clients, fill},
    operator_images::{CURRENT_IMAGE, RELEASED_IMAGE, released_checkout, workspace},
    site::{Site, manifest},
};

/// The commands of the first shell block under "On a real cluster".
fn readme_commands() -> Result<Vec<String>> {
    let readme = fs::read_to_string(workspace().join("README.md"))?;
    let section = readme.split_once("\n## On a real cluster\n").map(|(_, section)| section);
    let block = section.and_then(|it| Some(it.split_once("```sh\n")?.1.split_once("```")?.0));
    let block = block.context("the README has no commands under `On a real cluster`")?;
    Ok(block.replace("\\\n", "").lines().map(String::from).collect())
}

/// It must be the first story, because the README starts from a cluster with no operator.
pub(crate) async fn the_readme_works_as_written(site: &mut Site) -> Result<()> {
    site.namespace = "default".into();
    let mut output = String::new();
    for command in readme_commands()? {
        let start = Instant::now();
        output = site.run_on_terminal(&command).await?;
        println!("$ {command}\n  done in {} s", start.elapsed().as_secs());
    }
    println!("{output}");
    let is_online = |line: &str| line.contains("nebula-storaged-0.") && line.contains("\"ONLINE\"");
    ensure!(output.lines().any(is_online), "the last command shows no ONLINE host");
    for component in Component::ALL {
        let limits = site.exec(component, "grep \"open files\" /proc/1/limits").await?;
        let limits: Vec<_> = limits.split_whitespace().skip(3).take(2).collect();
        println!("{component} may open {} files (soft/hard)", limits.join("/"));
        ensure!(limits.len() == 2 && limits[0] == limits[1], "its soft limit was not raised");
        let initial = site.exec(component, "ulimit -Sn").await?;
        ensure!(initial == SOFT_OPEN_FILES.to_string(), "a process starts with {initial} anyway");
    }

    let real = site.watch();
    let findings = real.cluster.status().await?.findings;
    ensure!(findings.iter().all(|it| it.reason != "UnknownFlags"), "{findings:?}");
    let mut data = fill(&real, 1).await?;
    let failed = Clients::start("readme", &real, &data).await?.finish(&mut data).await?;
    ensure!(failed == 0, "{failed} queries failed");
    Ok(())
}

pub(crate) async fn an_upgrade_restarts_no_pod(site: &Site) -> Result<()> {
    site.run(&format!(
        "helm uninstall nebula-operator -n {OPERATOR_NAMESPACE} --ignore-not-found --wait
        kubectl delete crd nebulaclusters.apps.nebula-graph.io --ignore-not-found"
    ))
    .await?;
    site.install_operator(released_checkout()?.path(), RELEASED_IMAGE).await?;
    wait_until_operators_run(site, RELEASED_IMAGE).await?;
    let with_sidecar = manifest(3).spec(json!({ "logRotate": { "rotate": 2, "size": "10M" } }));
    let real = site.create_under_installed_operator(with_sidecar).await?;
    let mut data = fill(&real, 3).await?;
    let clients = Clients::start("upgrade", &real, &data).await?;
    let before = real.cluster.processes().await?;

    site.install_operator(&workspace(), CURRENT_IMAGE).await?;
    wait_until_operators_run(site, CURRENT_IMAGE).await?;
    // Status is about this edit only once the new operator has gone over the cluster. The flag
    // needs no restart.
    real.cluster.edit(json!({ "storaged": { "config": { "wal_ttl": "7200" } } })).await?;
    real.settle_on(3, &data).await?;
    let failed = clients.finish(&mut data).await?;

    let after = real.cluster.processes().await?;
    ensure!(after == before && !real.has_said("Restarting"), "{before:?} became {after:?}");
    println!("none of {} database pods restarted", after.len());
    ensure!(failed == 0, "{failed} queries failed");
    Ok(())
}

async fn wait_until_operators_run(site: &Site, image: &str) -> Result<()> {
    let pods = Api::<Pod>::namespaced(site.nodes.client(), OPERATOR_NAMESPACE);
    wait_for(&format!("every operator to run {image}"), patience(), || async {
        let pods = pods.list(&ListParams::default()).await?.items;
        let containers = pods.iter().flat_map(|pod| &pod.spec).flat_map(|spec| &spec.containers);
        let images: Vec<_> = containers.filter_map(|it| it.image.as_deref()).collect();
        ensure!(pods.iter().any(is_up) && images.iter().all(|it| *it == image), "{images:?}");
        Ok(())
    })
    .await
}
