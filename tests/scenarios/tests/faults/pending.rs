//! New pods that find no node, and what `enableAutoBalance` does about them.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use nebula_crds::Component::Storaged;
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Manifest, Stage, patience};
use serde_json::json;

use crate::scene::{CLOSED, Scene, stage};

#[tokio::test]
async fn pending_pods_hold_up_neither_a_balance_nor_a_scale_in() -> Result<()> {
    let stage = stage().await?;
    play!(all_stay_pending(&stage), the_rest_arrive(&stage), a_lower_ordinal_stays_pending(&stage))
}

/// Three hosts with data, and two more that are Pending.
async fn two_pending<'a>(stage: &'a Stage, name: &str) -> Result<Scene<'a>> {
    let manifest = Manifest::with_hosts(3)
        .auto_balance()
        .spec(json!({ "storaged": { "pendingGracePeriod": "1h" } }));
    let (scene, _) = Scene::with_people(stage, name, manifest).await?;
    scene.close_nodes().await?;
    scene.scale(5).await?;
    scene.wait_reason("NoRoom", &["nebula-storaged-[3-4]"]).await?;
    Ok(scene)
}

/// Lets one Pending pod onto the closed nodes.
async fn admit(scene: &Scene<'_>, ordinal: u32) -> Result<()> {
    let name = scene.pod_name(Storaged, ordinal);
    let pod = scene.api::<Pod>().get(&name).await?;
    let present = pod.spec.and_then(|spec| spec.tolerations).unwrap_or_default();
    let mut tolerations: Vec<_> = present.iter().map(|toleration| json!(toleration)).collect();
    tolerations.push(json!({ "key": CLOSED, "operator": "Exists" }));
    scene.patch::<Pod>(&name, json!({ "spec": { "tolerations": tolerations } })).await
}

async fn end_grace_period(scene: &Scene<'_>) -> Result<()> {
    scene.edit(json!({ "storaged": { "pendingGracePeriod": "2s" } })).await
}

async fn wait_copies(scene: &Scene<'_>, wanted: [usize; 5]) -> Result<()> {
    wait_for(&format!("the hosts to hold {wanted:?}"), patience(), || async {
        let copies = [0, 1, 2, 3, 4].map(|ordinal| scene.copies_on(ordinal));
        ensure!(copies == wanted, "{copies:?}, with {:#?}", scene.status().await?.findings);
        Ok(())
    })
    .await
}

async fn all_stay_pending(stage: &Stage) -> Result<()> {
    let scene = two_pending(stage, "all").await?;
    let before = scene.meta_writes();

    scene.scale(3).await?;

    scene.settle_on(3).await?;
    ensure!(scene.meta_writes() == before, "metad was told of it: {:?}", scene.meta_writes());
    Ok(())
}

async fn the_rest_arrive(stage: &Stage) -> Result<()> {
    let scene = two_pending(stage, "late").await?;
    admit(&scene, 3).await?;
    scene.wait_reason("BalanceWaits", &["for nebula-storaged-4 to", "pendingGracePeriod"]).await?;
    scene.let_operator_act().await?;
    ensure!(scene.model(|model| model.jobs().count()) == 0, "it did not wait for the fifth pod");

    end_grace_period(&scene).await?;
    wait_copies(&scene, [9, 9, 9, 9, 0]).await?;
    scene.wait_degraded("NoRoom", &["nebula-storaged-4"]).await?;

    admit(&scene, 4).await?;
    scene.wait_pods(5, 5).await?;
    scene.settle_on(5).await?;
    ensure!(scene.copies_on(4) >= 7, "the late host holds {}", scene.copies_on(4));
    Ok(())
}

async fn a_lower_ordinal_stays_pending(stage: &Stage) -> Result<()> {
    let scene = two_pending(stage, "gap").await?;
    admit(&scene, 4).await?;
    end_grace_period(&scene).await?;
    wait_copies(&scene, [9, 9, 9, 0, 9]).await?;

    scene.scale(4).await?;

    wait_copies(&scene, [12, 12, 12, 0, 0]).await?;
    scene.wait_pods(3, 4).await?;
    wait_for("the last pod's claims to go", patience(), || async {
        ensure!(!scene.claims(Storaged).await?.contains_key(&4));
        Ok(())
    })
    .await?;
    ensure!(
        !scene.is_registered(3) && !scene.is_registered(4),
        "a host without a process is known"
    );

    scene.scale(3).await?;
    scene.settle_on(3).await
}
