//! The plugin's commands, refusals and exit codes.

use anyhow::{Result, ensure};
use nebula_crds::{Component::Storaged, NebulaCluster};
use nebula_local_cluster::MetricsApi;
use nebula_observability_tests::{Bookmark, PLUGIN, User, program, stage, targets};
use nebula_scenarios::{Bucket, Cluster, Manifest, Stage};
use object_store::ObjectStoreExt;
use serde_json::json;

/// The `plan -f` command line for a manifest.
fn plan_of(stage: &Stage, manifest: &Manifest) -> Result<String> {
    let file = stage.local.folder().join("manifest.yaml");
    std::fs::write(&file, serde_yaml::to_string(&manifest.0)?)?;
    Ok(format!("plan -f {}", file.display()))
}

#[tokio::test]
async fn plans_match_creation_and_scaling_and_refusals_change_nothing() -> Result<()> {
    let stage = stage(6, &[]).await?;
    let (user, reader) = (User::admin(&stage).await?, User::reader(&stage).await?);
    let manifest = Manifest::with_hosts(6);
    user.run("status", 1, &["namespace default has no NebulaCluster"]).await?;
    user.run(&plan_of(&stage, &Manifest::with_hosts(8))?, 4, &["6 of 8 storaged pods fit"]).await?;
    let plan = user.json(&plan_of(&stage, &manifest)?, 0).await?;
    ensure!(targets(&plan, "CreateWorkload").len() == 3, "{plan:#}");
    let bookmark = Bookmark::now(&stage, &Cluster::new(&stage.local, "default", "nebula"))?;
    let cluster = stage.ready(&manifest).await?;
    bookmark.ensure_followed(&stage, &cluster, &plan)?;
    cluster.create_space("small", 8, 3).await?;
    cluster.wait_ready().await?;
    ensure!(user.json(&plan_of(&stage, &manifest)?, 0).await?["steps"] == json!([]));

    let three = user.json(&plan_of(&stage, &manifest.clone().three_metads())?, 0).await?;
    ensure!(
        targets(&three, "ReceiveCatalogue") == ["nebula-metad-1", "nebula-metad-2"],
        "{three:#}"
    );
    let smaller =
        json!({ "dataVolumeClaims": [{ "resources": { "requests": { "storage": "5Gi" } } }] });
    let smaller = manifest.clone().spec(json!({ "storaged": smaller }));
    user.run(&plan_of(&stage, &smaller)?, 3, &["spec.allowVolumeReplacement"]).await?;
    let allowed = plan_of(&stage, &smaller.spec(json!({ "allowVolumeReplacement": true })))?;
    user.run(&allowed, 0, &["New volumes: nebula-storaged-5, with at most 10Gi to copy"]).await?;
    ensure!(targets(&user.json(&allowed, 0).await?, "DeletePod").len() == 6);

    let misspelt = manifest.clone().spec(json!({ "storaged": { "replcas": 3 } }));
    user.run(&plan_of(&stage, &misspelt)?, 1, &["spec.storaged.replcas"]).await?;
    let refusals = [
        (json!({ "metad": { "config": { "data_path": "data/other" } } }), "ImmutableSetting"),
        (json!({ "storaged": { "version": "v2.6.0" } }), "VersionRefused"),
        (json!({ "storaged": { "replicas": 2 } }), "set spec.storaged.replicas to 3 or more"),
    ];
    for (change, words) in refusals {
        user.run(&plan_of(&stage, &manifest.clone().spec(change))?, 3, &["would refuse", words])
            .await?;
    }
    user.run(&format!("{} -n other", plan_of(&stage, &manifest)?), 1, &["leave out -n"]).await?;
    user.run("plan -f missing.yaml", 1, &["missing.yaml"]).await?;
    user.run("scale --storaged 2 --yes", 3, &["TooFewHosts", "Nothing was changed"]).await?;
    user.run("scale --storaged 5", 1, &["pass --yes"]).await?;
    user.run("scale --storaged 6 --wait", 0, &["asks for that already", "is Ready"]).await?;
    user.run("scale nebula", 2, &["--storaged"]).await?;
    user.run("status nebla", 1, &["it has nebula"]).await?;
    user.run("status --context nowhere", 1, &["nowhere"]).await?;
    user.run("status -A -n other", 0, &["default nebula Ready 1/1 6/6 1/1"]).await?;
    user.run("status -o yaml", 0, &["items:", "state: Ready"]).await?;
    user.run("status -o wide", 0, &["No node load: there is no metrics API"]).await?;
    let metrics = MetricsApi::start(&stage.local).await?;
    metrics.set_node("node-a", 2000, 64 << 10);
    let wide = user.run("status -o wide", 0, &["NODE CPU/MEM"]).await?;
    let rows = Vec::from_iter(wide.lines().filter(|row| row.contains("ONLINE")));
    let is_right = |row: &&str| row.ends_with(if row.contains("node-a") { "80%/25%" } else { "-" });
    ensure!(rows.len() == 6 && rows.iter().all(is_right), "{wide}");
    reader.run("status -o wide", 0, &["ONLINE", "No node load", "forbidden"]).await?;
    user.run("replace nebula-graphd-0 --yes", 1, &["not a metad or storaged pod"]).await?;
    user.run("replace nebula-metad-0 --yes", 3, &["only copy of the catalogue"]).await?;
    user.run("restart nebula-graphd-7 --yes", 1, &["matches no pod"]).await?;
    ensure!(user.writes(&stage)?.is_empty(), "{:?}", user.writes(&stage)?);

    reader.run("status", 0, &["ONLINE"]).await?;
    reader.run("plan --storaged 9", 0, &["Whether the pods fit is unknown"]).await?;
    reader.run("scale --graphd 2 --yes", 1, &["forbidden"]).await?;

    // This space would make metad's planner spin, so a host that stays is emptied and filled again.
    user.run("plan --storaged 5", 0, &["the job leaves nebula-storaged-4 empty", "spread data"])
        .await?;
    let plan = user.json("plan --storaged 5 --graphd 2", 0).await?;
    let flux = json!({ "metadata": { "labels": { "kustomize.toolkit.fluxcd.io/name": "apps" } } });
    cluster.patch::<NebulaCluster>("nebula", flux).await?;
    let bookmark = Bookmark::now(&stage, &cluster)?;
    user.run("scale --storaged 5 --graphd 2 -y --wait", 0, &["Warning: Flux manages", "is Ready"])
        .await?;
    cluster.settle_on(5).await?;
    bookmark.ensure_followed(&stage, &cluster, &plan)?;

    cluster.scale(2).await?;
    cluster.wait_reason("TooFewHosts", &[]).await?;
    user.run("scale --storaged 2 --wait", 3, &["needs a person"]).await?;
    completes(&stage, &user).await
}

async fn completes(stage: &Stage, user: &User) -> Result<()> {
    let link = stage.local.folder().join("kubectl_complete-nebula");
    std::os::unix::fs::symlink(program(PLUGIN)?, &link)?;
    let cases = [
        ("s", "status scale"),
        ("backup v", "verify"),
        ("pause --st", "--stop-jobs"),
        ("status -o j", "json"),
        ("status -n default ", "nebula"),
        ("replace nebula-storaged-1", "nebula-storaged-1"),
    ];
    for (typed, offered) in cases {
        let mut command = tokio::process::Command::new(&link);
        command.args(typed.split(' ')).env("KUBECONFIG", &user.kubeconfig);
        let output = command.env_remove("HTTPS_PROXY").env_remove("https_proxy").output().await?;
        assert_eq!(String::from_utf8(output.stdout)?.replace('\n', " "), format!("{offered} :4 "));
    }
    Ok(())
}

/// The operator has a domain of its own here, which the plugin must learn from status.
#[tokio::test]
async fn updates_restarts_rebuilds_and_pauses_go_as_planned() -> Result<()> {
    let stage = stage(3, &["--kube-domain=example.test"]).await?;
    let user = User::admin(&stage).await?;
    let manifest = Manifest::with_hosts(3).three_metads();
    let cluster = stage.ready(&manifest).await?;
    cluster.create_space("people", 6, 3).await?;
    cluster.wait_ready().await?;
    ensure!(user.json("plan", 0).await?["steps"] == json!([]));

    let flag = manifest.clone().spec(json!({ "graphd": { "config": { "v": "1" } } }));
    let plan = user
        .run(&plan_of(&stage, &flag)?, 0, &["set v=1 on nebula-graphd-0, with no restart"])
        .await?;
    ensure!(!plan.contains("restart nebula"), "{plan}");

    let env = json!({ "env": [{ "name": "TZ", "value": "UTC" }] });
    let update = manifest.spec(json!({ "storaged": env, "graphd": env }));
    user.run(&plan_of(&stage, &update)?, 0, &["restart nebula-storaged-[0-2]", "settings changed"])
        .await?;
    let plan = user.json(&plan_of(&stage, &update)?, 0).await?;
    let bookmark = Bookmark::now(&stage, &cluster)?;
    stage.ready(&update).await?;
    bookmark.ensure_followed(&stage, &cluster, &plan)?;

    // While it is paused, a request waits, and `plan` shows what it will lead to.
    user.run("pause --stop-jobs", 0, &["Paused default/nebula"]).await?;
    let paused = cluster.api::<NebulaCluster>().get("nebula").await?;
    ensure!(paused.metadata.annotations.unwrap_or_default()["nebula-graph.io/stop-jobs"] == "true");
    cluster.wait_reason("Paused", &[]).await?;
    user.run("restart nebula-graphd-0 -y --wait", 4, &["is on hold"]).await?;
    let plan = user.json("plan", 0).await?;
    ensure!(targets(&plan, "EvictPod") == ["nebula-graphd-0"], "{plan:#}");
    let bookmark = Bookmark::now(&stage, &cluster)?;
    user.run("resume", 0, &["Resumed"]).await?;
    let resumed = cluster.api::<NebulaCluster>().get("nebula").await?;
    ensure!(resumed.spec.paused.is_none() && resumed.metadata.annotations.is_none(), "{resumed:?}");
    cluster.wait_ready().await?;
    bookmark.ensure_followed(&stage, &cluster, &plan)?;

    let (storaged, claims) = (cluster.uids(Storaged).await?, cluster.claims(Storaged).await?);
    user.run("restart -c graphd -y --wait", 0, &["restart nebula-graphd-0", "is Ready"]).await?;
    ensure!(cluster.uids(Storaged).await? == storaged, "a storaged restarted with graphd");
    user.run(
        "replace nebula-storaged-1 -y --wait",
        0,
        &["delete 2 volume claims of nebula-storaged-1"],
    )
    .await?;
    for (ordinal, now) in cluster.claims(Storaged).await? {
        let is_new = now[0].metadata.uid != claims[&ordinal][0].metadata.uid;
        ensure!(is_new == (ordinal == 1), "the claim of storaged {ordinal} is new: {is_new}");
    }

    let storaged = cluster.uids(Storaged).await?;
    user.run("restart -y --wait", 0, &["restart nebula-metad-[0-2]", "a restart was requested"])
        .await?;
    let now = cluster.uids(Storaged).await?;
    ensure!(storaged.iter().all(|(ordinal, uid)| now[ordinal] != *uid), "--wait ended early");
    Ok(())
}

#[tokio::test]
async fn backups_are_taken_listed_and_verified() -> Result<()> {
    let stage = stage(1, &[]).await?;
    let user = User::admin(&stage).await?;
    let bucket =
        Bucket::start(stage.local.folder(), (stage.local.api_address().ip(), 9000).into(), None)
            .await?;
    stage.apply(&Bucket::secret("default")).await?;
    let cluster = stage.ready(&Manifest::with_hosts(1)).await?;
    cluster.create_space("people", 4, 1).await?;
    ensure!(user.json("status nebula", 0).await?["backups"].is_null());
    user.run("backup", 1, &["no schedule and no good backup", "--s3"]).await?;

    let store =
        |name| format!("--s3 {name} --endpoint {} --secret {}", bucket.endpoint, Bucket::SECRET);
    user.run(&format!("backup {}", store("absent")), 3, &["BucketNotFound"]).await?;
    user.run("status", 0, &["Last good backup: none; the newest, nebula-manual-"]).await?;
    user.run(&format!("backup {}", store(Bucket::NAME)), 0, &["Complete:", "blocked writes for"])
        .await?;
    let second = user.json("backup take", 0).await?["status"]["backupName"].take();
    user.run("status", 0, &["Last good backup:", "s ago"]).await?;

    user.run("backup list", 1, &["give --image"]).await?;
    let listed = user.json("backup list --image nebula-operator", 0).await?;
    ensure!(
        listed["items"][0]["name"] == second && listed["items"][1]["spaces"] == json!(["people"]),
        "{listed}"
    );
    user.run("backup verify latest --image nebula-operator", 0, &["Intact:"]).await?;

    // After a disaster there is only the bucket.
    cluster.api::<NebulaCluster>().delete("nebula", &Default::default()).await?;
    let lost = format!("--cluster nebula {} --image nebula-operator", store(Bucket::NAME));
    user.run(&format!("backup list {lost}"), 0, &["BACKUP TAKEN SIZE", "3.8.0 people"]).await?;
    let piece = bucket.list("default/nebula/v1/pieces").await?.remove(0).location;
    bucket.objects.delete(&piece).await?;
    user.run(&format!("backup verify latest {lost}"), 3, &["Damaged", "is missing"]).await.map(drop)
}
