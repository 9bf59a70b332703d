//! A cluster from creation to deletion.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{ConfigMap, Event, Service},
};
use kube::ResourceExt;
use nebula_crds::{
    Component::{self, Graphd, Storaged},
    NebulaCluster,
};
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Cluster, Manifest, Stage, ZONES, http_get, patience};
use serde_json::json;

fn names<K: ResourceExt>(objects: impl IntoIterator<Item = K>) -> BTreeSet<String> {
    objects.into_iter().map(|object| object.name_any()).collect()
}

#[tokio::test]
async fn a_cluster_has_the_official_names_and_pods_of_one_container() -> Result<()> {
    let stage = Stage::with_room(3).await?;
    let claim = json!({ "resources": { "requests": { "storage": "1Gi" } } });
    let volumes = json!({ "storaged": { "dataVolumeClaims": [claim, claim] }, "graphd": { "logVolumeClaim": claim } });
    let cluster =
        stage.ready(&Manifest::with_hosts(3).three_metads().zones(&ZONES).spec(volumes)).await?;

    let services = names(cluster.api::<Service>().list(&Default::default()).await?);
    let expected = [
        "kubernetes",
        "nebula-graphd-headless",
        "nebula-graphd-svc",
        "nebula-metad-headless",
        "nebula-storaged-headless",
    ];
    ensure!(services.iter().eq(expected), "{services:?}");
    let maps = names(cluster.list::<ConfigMap>(Storaged).await?);
    ensure!(maps.iter().eq(["nebula-storaged", "nebula-storaged-zone"]), "{maps:?}");
    let claims = names(cluster.claims(Storaged).await?.remove(&0).context("no claims")?);
    let expected = [
        "storaged-data-1-nebula-storaged-0",
        "storaged-data-nebula-storaged-0",
        "storaged-log-nebula-storaged-0",
    ];
    ensure!(claims.iter().eq(expected), "{claims:?}");
    for component in Component::ALL {
        let pod =
            cluster.pods(component).await?.remove(&0).and_then(|pod| pod.spec).context("no pod")?;
        assert_eq!(
            pod.containers[0].command.iter().flatten().last(),
            Some(&format!("/usr/local/nebula/bin/nebula-{component}"))
        );
        assert_eq!(
            (pod.containers.len(), pod.init_containers, pod.automount_service_account_token),
            (1, None, Some(false))
        );
    }
    let status = cluster.status().await?;
    let conditions: Vec<_> =
        status.conditions.iter().map(|c| format!("{}={}", c.kind, c.status)).collect();
    assert_eq!(conditions, ["Ready=True", "Available=True", "Progressing=False", "Degraded=False"]);
    assert_eq!(status.version.as_deref(), Some("3.8.0"));
    let events = cluster.api::<Event>().list(&Default::default()).await?;
    ensure!(
        events.iter().any(|event| event.reason.as_deref() == Some("RegisterHost")),
        "no event tells of the hosts"
    );
    for path in ["/healthz", "/readyz"] {
        assert_eq!(
            http_get(
                stage.operator.as_ref().context("no operator")?,
                "--health-probe-bind-address",
                path
            )
            .await?,
            "ok\n"
        );
    }

    for replicas in [3, 2] {
        cluster.edit(json!({ "graphd": { "replicas": replicas } })).await?;
        cluster.wait_ready().await?;
        let counts = (
            cluster.pods(Graphd).await?.len(),
            cluster.claims(Graphd).await?.len(),
            cluster.zone_map(Graphd).await?.map(|map| map.len()),
        );
        assert_eq!(counts, (replicas, replicas, Some(replicas)));
    }
    stage.ensure_clean_log()
}

#[tokio::test]
async fn a_settled_cluster_costs_no_request_and_no_job_even_when_the_operator_restarts()
-> Result<()> {
    // As the chart installs it. While backups are off, the operator keeps looking for their CRDs.
    let mut stage = Stage::with_backups(4).await?;
    let cluster = stage.ready(&Manifest::with_hosts(3).zones(&ZONES).auto_balance()).await?;
    cluster.create_space("people", 12, 3).await?;
    cluster.scale(4).await?;
    cluster.settle_on(4).await?;
    // Leader counts are the last thing to reach status.
    wait_for("status to have the final leader counts", patience(), || async {
        let shown: Vec<_> = cluster
            .status()
            .await?
            .storaged
            .hosts
            .iter()
            .map(|host| host.leaders as usize)
            .collect();
        let real = cluster.model(|model| {
            let leaders = || {
                model
                    .spaces()
                    .flat_map(|space| &space.partitions)
                    .map(|partition| partition.leader.clone())
            };
            let is_idle = model.jobs().all(|job| job.status as u8 > 2);
            is_idle.then(|| {
                (0..4)
                    .map(|o| leaders().filter(|leader| *leader == Some(cluster.host(o))).count())
                    .collect::<Vec<_>>()
            })
        });
        ensure!(Some(&shown) == real.as_ref(), "{shown:?}, not {real:?}");
        Ok(())
    })
    .await?;
    stage.wait_passes(1).await?;

    let since =
        |stage: &Stage, count: usize| anyhow::Ok(stage.operator_requests()?.split_off(count));
    let before = (stage.operator_requests()?.len(), cluster.meta_writes().len());
    stage.wait_passes(4).await?;
    let requests = since(&stage, before.0)?;
    ensure!(requests.iter().all(|request| request.verb == "watch"), "{requests:?}");

    stage.start_operator(&[Stage::BACKUP_IMAGE])?;
    stage.wait_passes(4).await?;
    let writes: Vec<_> =
        since(&stage, before.0)?.into_iter().filter(|request| request.is_write()).collect();
    ensure!(writes.is_empty(), "{writes:?}");
    assert_eq!(cluster.meta_writes().len(), before.1);
    Ok(())
}

async fn delete(cluster: &Cluster) -> Result<()> {
    cluster.api::<NebulaCluster>().delete(&cluster.name, &Default::default()).await?;
    wait_for("the cluster and its pods to go", patience(), || async {
        ensure!(
            cluster.api::<NebulaCluster>().get_opt(&cluster.name).await?.is_none(),
            "the cluster is there"
        );
        for component in Component::ALL {
            ensure!(
                cluster.list::<StatefulSet>(component).await?.is_empty()
                    && cluster.pods(component).await?.is_empty()
            );
            ensure!(
                cluster.list::<Service>(component).await?.is_empty()
                    && cluster.list::<ConfigMap>(component).await?.is_empty()
            );
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn deletion_keeps_the_claims_unless_they_are_to_be_reclaimed() -> Result<()> {
    let stage = Stage::with_room(7).await?;
    let reclaimed =
        Manifest::with_hosts(3).named("reclaimed").spec(json!({ "enablePVReclaim": true }));
    let (kept, reclaimed) =
        (stage.create(&Manifest::with_hosts(4)).await?, stage.ready(&reclaimed).await?);
    kept.wait_ready().await?;
    kept.create_space("people", 12, 3).await?;

    tokio::try_join!(delete(&kept), delete(&reclaimed))?;
    wait_for("the reclaimed claims to go", patience(), || async {
        ensure!(
            reclaimed.claims(Storaged).await?.is_empty()
                && reclaimed.claims(Component::Metad).await?.is_empty()
        );
        Ok(())
    })
    .await?;
    assert_eq!(kept.claims(Storaged).await?.len(), 4);

    // A smaller cluster of that name finds the data, and drains the host that it no longer wants.
    let again = stage.create(&Manifest::with_hosts(3)).await?;
    again.settle_on(3).await?;
    assert_eq!(again.copies_on(0), 12);
    Ok(())
}

#[tokio::test]
async fn an_object_of_the_same_name_that_is_not_ours_is_left_alone() -> Result<()> {
    let stage = Stage::with_room(1).await?;
    let theirs = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": { "name": "nebula-graphd", "namespace": "default" },
        "data": { "theirs": "yes" },
    });
    stage.apply(&theirs).await?;
    let cluster = stage.create(&Manifest::with_hosts(1)).await?;

    cluster
        .wait_reason("WriteRefused", &["ConfigMap nebula-graphd", "is not this cluster's"])
        .await?;
    cluster.wait_pods(1, 1).await?;
    assert_eq!(json!(cluster.api::<ConfigMap>().get("nebula-graphd").await?.data), theirs["data"]);

    cluster.api::<ConfigMap>().delete("nebula-graphd", &Default::default()).await?;
    cluster.settle_on(1).await
}
