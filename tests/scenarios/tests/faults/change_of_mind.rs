//! `replicas` is set back at each step of a scale-in, and in the middle of a scale-out.

use anyhow::{Result, ensure};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, Pod},
};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Manifest, MetaWrite, Stage, ZONES, patience};
use nebula_stand_in::{JobStatus, SpaceId};
use serde_json::{Value, json};

use crate::scene::{Scene, stage};

const LAST_POD: &str = "nebula-storaged-3";
const LAST_CLAIM: &str = "storaged-data-nebula-storaged-3";

#[tokio::test]
async fn a_scale_in_can_be_taken_back_at_any_step() -> Result<()> {
    let stage = stage().await?;
    play!(
        while_draining(&stage),
        after_the_drop(&stage),
        while_the_pod_stops(&stage),
        while_claims_are_deleted(&stage),
    )
}

#[tokio::test]
async fn a_scale_out_can_be_taken_back_in_mid_balance() -> Result<()> {
    let stage = stage().await?;
    play!(in_mid_balance(&stage, "plain", &[]), in_mid_balance(&stage, "zoned", &ZONES))
}

async fn four_hosts<'a>(stage: &'a Stage, name: &str) -> Result<(Scene<'a>, SpaceId)> {
    Scene::with_people(stage, name, Manifest::with_hosts(4).auto_balance()).await
}

async fn settle_evenly_on_four(scene: &Scene<'_>) -> Result<()> {
    scene.settle_on(4).await?;
    let copies: Vec<_> = (0..4).map(|ordinal| scene.copies_on(ordinal)).collect();
    ensure!(copies == [9; 4], "the hosts hold {copies:?}");
    let ledger = scene.status().await?.ledger;
    ensure!(ledger.spaces.is_empty(), "work is still noted: {ledger:?}");
    Ok(())
}

/// A strategic merge patch that adds a finalizer of the test's, beside any others.
fn hold() -> Patch<Value> {
    Patch::Strategic(json!({ "metadata": { "finalizers": ["example.com/hold"] } }))
}

fn release() -> Patch<Value> {
    Patch::Strategic(
        json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": ["example.com/hold"] } }),
    )
}

async fn while_draining(stage: &Stage) -> Result<()> {
    // Without enableAutoBalance: the host is filled again because the operator emptied it.
    let (scene, people) = Scene::with_people(stage, "draining", Manifest::with_hosts(4)).await?;
    let before = scene.footprint().await?;
    scene.model(|model| model.hold_moves(people));
    scene.scale(3).await?;
    let drain = scene.wait_moving(people).await?;

    scene.scale(4).await?;
    scene
        .wait_model("the drain to be stopped", |model| {
            model.jobs().find(|job| job.id == drain && job.status == JobStatus::Stopped).map(drop)
        })
        .await?;
    scene.model(|model| model.release_moves(people));

    settle_evenly_on_four(&scene).await?;
    let after = scene.footprint().await?;
    ensure!((after.pods, after.claims) == (before.pods, before.claims), "a pod or claim is new");
    ensure!(!after.meta_writes.contains(&MetaWrite::Drop), "{:?}", after.meta_writes);
    Ok(())
}

/// Has the API server refuse to lower the StatefulSet, which is the step after the drop.
async fn forbid_scaling_down(scene: &Scene<'_>) -> Result<()> {
    let object = |kind: &str, spec: Value| {
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": { "name": "no-scale-down" },
            "spec": spec,
        })
    };
    let policy = json!({
        "matchConstraints": {
            "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": scene.namespace } },
            "resourceRules": [{
                "apiGroups": ["apps"],
                "apiVersions": ["v1"],
                "operations": ["UPDATE"],
                "resources": ["statefulsets"],
            }],
        },
        "validations": [{ "expression": "object.spec.replicas >= oldObject.spec.replicas" }],
    });
    let binding = json!({ "policyName": "no-scale-down", "validationActions": ["Deny"] });
    scene.stage.apply(&object("ValidatingAdmissionPolicy", policy)).await?;
    scene.stage.apply(&object("ValidatingAdmissionPolicyBinding", binding)).await?;
    wait_for("the policy to be in force", patience(), || async {
        let (api, lower) = (scene.api::<StatefulSet>(), json!({ "spec": { "replicas": 3 } }));
        let dry_run = PatchParams::default().dry_run();
        let refusal = api.patch("nebula-storaged", &dry_run, &Patch::Merge(lower)).await.err();
        ensure!(format!("{refusal:?}").contains("no-scale-down"), "{refusal:?}");
        Ok(())
    })
    .await
}

async fn after_the_drop(stage: &Stage) -> Result<()> {
    let (scene, _) = four_hosts(stage, "dropped").await?;
    let before = scene.footprint().await?;
    forbid_scaling_down(&scene).await?;
    scene.scale(3).await?;
    scene.wait_degraded("WriteRefused", &["scale StatefulSet", "no-scale-down"]).await?;
    ensure!(!scene.is_registered(3), "the pod was to go before its host was dropped");

    scene.scale(4).await?;

    settle_evenly_on_four(&scene).await?;
    let after = scene.footprint().await?;
    ensure!((after.pods, after.claims) == (before.pods, before.claims), "a pod or claim is new");
    Ok(())
}

async fn while_the_pod_stops(stage: &Stage) -> Result<()> {
    let (scene, _) = four_hosts(stage, "stopping").await?;
    let (before, pods) = (scene.footprint().await?, scene.api::<Pod>());
    pods.patch(LAST_POD, &PatchParams::default(), &hold()).await?;
    scene.scale(3).await?;
    wait_for("the pod to be deleted", patience(), || async {
        ensure!(pods.get(LAST_POD).await?.metadata.deletion_timestamp.is_some());
        Ok(())
    })
    .await?;

    scene.scale(4).await?;
    scene.provoke_pass().await?;
    pods.patch(LAST_POD, &PatchParams::default(), &release()).await?;

    settle_evenly_on_four(&scene).await?;
    ensure!(scene.footprint().await?.claims == before.claims, "a claim went before its pod");
    Ok(())
}

async fn while_claims_are_deleted(stage: &Stage) -> Result<()> {
    let (scene, _) = four_hosts(stage, "deleting").await?;
    let claims = scene.api::<PersistentVolumeClaim>();
    let old = claims.patch(LAST_CLAIM, &PatchParams::default(), &hold()).await?;
    scene.scale(3).await?;
    wait_for("the claim to be deleted", patience(), || async {
        ensure!(claims.get(LAST_CLAIM).await?.metadata.deletion_timestamp.is_some());
        Ok(())
    })
    .await?;

    scene.scale(4).await?;
    scene.wait_reason("WaitingForClaims", &[LAST_POD]).await?;
    scene.let_operator_act().await?;
    let held = scene.footprint().await?;
    ensure!(
        held.replicas == Some(3) && !held.pods.contains_key(&3),
        "a pod was started on a claim that is about to vanish: {held:#?}"
    );
    claims.patch(LAST_CLAIM, &PatchParams::default(), &release()).await?;

    settle_evenly_on_four(&scene).await?;
    ensure!(claims.get(LAST_CLAIM).await?.uid() != old.uid(), "the pod runs on the old claim");
    Ok(())
}

/// metad would accept the drop of the new hosts, for placement shows them empty.
async fn in_mid_balance(stage: &Stage, name: &str, zones: &[&str]) -> Result<()> {
    let manifest = Manifest::with_hosts(3).zones(zones).auto_balance();
    let scene = Scene::empty(stage, name, manifest).await?;
    let single = scene.create_space("single", 12, 1).await?;
    scene.model(|model| model.hold_moves(single));
    scene.scale(6).await?;
    scene.wait_moving(single).await?;
    let before = scene.footprint().await?;

    scene.scale(3).await?;
    scene.wait_reason("Unregistering", &["nebula-storaged-[3-5]"]).await?;
    scene.let_operator_act().await?;
    let held = scene.footprint().await?;
    ensure!(!held.meta_writes.contains(&MetaWrite::Drop), "the target of a move was dropped");
    ensure!((held.pods, held.claims) == (before.pods, before.claims), "a pod or claim is gone");

    scene.model(|model| model.release_moves(single));
    scene.settle_on(3).await
}
