//! Changing the number of metads, and giving members new volumes.

use anyhow::{Result, ensure};
use k8s_openapi::api::{
    batch::v1::Job, core::v1::PersistentVolumeClaim, storage::v1::StorageClass,
};
use kube::ResourceExt;
use nebula_crds::Component::{self, Graphd, Metad, Storaged};
use nebula_local_cluster::VolumeTopology;
use nebula_scenarios::{Cluster, Stage};
use serde_json::{Value, json};

use crate::{
    checker::Checker,
    play,
    setup::{add_pool, claim, pool_node, small, with_data},
    user::{User, changed, until},
};

#[tokio::test]
async fn members_come_go_and_get_new_volumes() -> Result<()> {
    let stage = Stage::with_backups(3).await?;
    play!(
        one_metad_becomes_three_and_one_again(&stage),
        a_whole_cluster_moves_to_another_class(&stage),
        a_class_that_never_provisions_costs_one_member_until_it_is_taken_back(&stage),
        volumes_follow_a_placement_once_a_node_has_room(&stage),
    )
}

/// How many metads each pod is told of.
async fn lists(cluster: &Cluster, component: Component) -> Result<Vec<usize>> {
    let specs = cluster.pods(component).await?.into_values().filter_map(|pod| pod.spec);
    let containers = specs.flat_map(|spec| spec.containers);
    let words = containers.flat_map(|it| it.command.into_iter().chain(it.args)).flatten();
    let lists = words.filter(|word| word.starts_with("--meta_server_addrs="));
    Ok(lists.map(|list| list.split(',').count()).collect())
}

async fn one_metad_becomes_three_and_one_again(stage: &Stage) -> Result<()> {
    let cluster = stage.ready(&small("growing", 1)).await?;
    cluster.create_space("people", 2, 1).await?;
    cluster.model(|model| model.create_text_index("names"));
    let id = cluster.model(|model| model.cluster_id());
    for count in [3, 1] {
        cluster.edit(json!({ "metad": { "replicas": count } })).await?;
        let status = cluster.wait_ready().await?;
        ensure!(status.ledger.metads.is_none() && cluster.claims(Metad).await?.len() == count);
        ensure!(lists(&cluster, Metad).await? == vec![count; count]);
        ensure!(
            lists(&cluster, Storaged).await? == [count]
                && lists(&cluster, Graphd).await? == [count]
        );
        ensure!(cluster.api::<Job>().list(&Default::default()).await?.items.is_empty());
        cluster.model(|model| {
            ensure!(model.cluster_id() == id && model.caught_up_metads().count() == count);
            ensure!(model.incidents().is_empty(), "{:?}", model.incidents());
            Ok(())
        })?;
    }
    Ok(())
}

fn in_class(class: Option<&str>) -> Value {
    json!({ "storaged": { "dataVolumeClaims": [claim("10Gi", class)], "logVolumeClaim": null } })
}

async fn classes(cluster: &Cluster, component: Component) -> Result<Vec<String>> {
    let claims = cluster.list::<PersistentVolumeClaim>(component).await?;
    Ok(claims.into_iter().filter_map(|claim| claim.spec?.storage_class_name).collect())
}

async fn a_whole_cluster_moves_to_another_class(stage: &Stage) -> Result<()> {
    let graphd = |class| json!({ "graphd": { "logVolumeClaim": claim("1Gi", Some(class)) } });
    let manifest = small("moved", 3).three_metads().spec(in_class(None)).spec(graphd("standard"));
    let cluster = with_data(stage, &manifest).await?;
    let claims = cluster.claim_uids().await?;
    cluster.edit(in_class(Some("fast"))).await?;
    cluster.edit(graphd("fast")).await?;
    cluster.edit(json!({ "metad": { "dataVolumeClaim": claim("2Gi", Some("fast")) } })).await?;
    cluster.wait_reason("VolumeChangeRefused", &["spec.allowVolumeReplacement"]).await?;
    cluster.edit(json!({ "allowVolumeReplacement": true })).await?;
    cluster.wait_reason("VolumeReplacementRefused", &["`fast` does not exist"]).await?;
    cluster.ensure_claims_kept(&claims).await?;

    let checker = Checker::start(&cluster).await?;
    stage.local.add_storage_class("fast", VolumeTopology::Node).await?;
    cluster.wait_reason("ReplacingVolumes", &["of storaged, 2 to go"]).await?;
    cluster.settle_on(3).await?;
    ensure!(checker.roll_was_clean()?.len() == 6, "each member stops once");
    for (component, count) in [(Metad, 3), (Storaged, 3), (Graphd, 1)] {
        ensure!(classes(&cluster, component).await? == vec!["fast"; count]);
    }
    Ok(())
}

async fn a_class_that_never_provisions_costs_one_member_until_it_is_taken_back(
    stage: &Stage,
) -> Result<()> {
    let never = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": { "name": "never" },
        "provisioner": "example.com/absent",
    });
    let classes_api = kube::Api::<StorageClass>::all(stage.local.client());
    classes_api.create(&Default::default(), &serde_json::from_value(never)?).await?;
    let cluster = with_data(stage, &small("stuck", 3).spec(in_class(None))).await?;
    let claims = cluster.claim_uids().await?;

    cluster.edit(in_class(Some("never"))).await?;
    cluster.edit(json!({ "allowVolumeReplacement": true })).await?;
    cluster
        .wait_reason("ReplacingVolumes", &["2 to go", "stuck-storaged-2 must be ready first"])
        .await?;
    until("a claim of that class", || async {
        ensure!(classes(&cluster, Storaged).await? == ["standard", "standard", "never"]);
        Ok(())
    })
    .await?;
    cluster.let_operator_look().await?;

    let mut before = in_class(None);
    before["allowVolumeReplacement"] = Value::Null;
    cluster.edit(before).await?;
    cluster.settle_on(3).await?;
    ensure!(classes(&cluster, Storaged).await? == ["standard"; 3]);
    ensure!(changed(&claims, &cluster.claim_uids().await?) == ["storaged-data-stuck-storaged-2"]);
    Ok(())
}

async fn volumes_follow_a_placement_once_a_node_has_room(stage: &Stage) -> Result<()> {
    let old = json!({ "storaged": add_pool(stage, "old", 3).await? });
    let cluster = with_data(stage, &small("pool", 3).spec(in_class(None)).spec(old)).await?;
    cluster.edit(json!({ "storaged": add_pool(stage, "new", 2).await? })).await?;
    cluster.wait_reason("VolumeCannotMove", &["spec.allowVolumeReplacement"]).await?;

    let checker = Checker::start(&cluster).await?;
    cluster.edit(json!({ "allowVolumeReplacement": true })).await?;
    cluster.wait_reason("VolumeReplacementRefused", &["pool-storaged-0", "lacks CPU"]).await?;
    ensure!(cluster.node_of(Storaged, 0).await?.starts_with("old-"));
    stage.local.add_node(pool_node("new", "new-2")).await?;
    cluster.settle_on(3).await?;
    checker.roll_was_clean()?;
    for pod in cluster.pods(Storaged).await?.into_values() {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
        ensure!(node.is_some_and(|it| it.starts_with("new-")), "{} is on {node:?}", pod.name_any());
    }
    Ok(())
}
