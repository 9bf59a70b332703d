//! Passwords, users and spaces from the spec.

use anyhow::{Result, ensure};
use k8s_openapi::api::{core::v1::Secret, events::v1::Event};
use nebula_crds::{Component::Graphd, NebulaCluster};
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Cluster, Stage, patience};
use nebula_stand_in::{Account, Accounts};
use serde_json::{Value, json};

use crate::{play, setup::small, user::User};

const PASSWORDS: [&str; 3] = ["it's \"sésame\" $(1)", "sesame the second", "sesame of root"];

#[tokio::test]
async fn accounts_follow_the_spec_and_no_password_leaks() -> Result<()> {
    let mut stage = Stage::with_room(3).await?;
    stage.start_operator(&["--v=4"])?;
    let outcome: Result<()> = play!(
        users_are_created_rotated_corrected_and_dropped(&stage),
        graphd_waits_for_a_secret_that_comes_late(&stage),
        the_generated_secret_lasts_as_long_as_the_data(&stage),
        adding_auth_restarts_graphd_alone(&stage),
    );
    outcome?;

    let cluster = Cluster::new(&stage.local, "default", "users");
    let objects = json!([
        cluster.api::<NebulaCluster>().list(&Default::default()).await?.items,
        cluster.api::<Event>().list(&Default::default()).await?.items,
        cluster.api::<k8s_openapi::api::core::v1::Pod>().list(&Default::default()).await?.items,
    ]);
    let shown = [stage.operator_log()?, stage.metrics().await?, objects.to_string()].concat();
    ensure!(shown.contains("create user `app`"), "the log and the events were not read");
    let root = cluster.root_password().await?;
    let hashes = PASSWORDS.into_iter().chain([&*root]).map(Accounts::hash);
    for secret in hashes.chain([root.clone(), "sesame".into(), "sésame".into()]) {
        ensure!(!shown.contains(&secret), "{secret} has leaked");
    }

    stage.start_operator(&[])?;
    let before = (stage.operator_requests()?.len(), cluster.meta_writes().len());
    stage.wait_passes(16).await?;
    let requests = stage.operator_requests()?.split_off(before.0);
    let writes: Vec<_> = requests.iter().filter(|request| request.is_write()).collect();
    ensure!(writes.is_empty() && cluster.meta_writes().len() == before.1, "{writes:?}");
    Ok(())
}

fn app(role: &str) -> Value {
    let secret = json!({ "name": "app", "key": "password" });
    json!({ "name": "app", "passwordSecret": secret, "roles": [{ "space": "orders", "role": role }] })
}

async fn wait_until(
    cluster: &Cluster,
    what: &str,
    holds: impl Fn(&Accounts) -> bool,
) -> Result<()> {
    wait_for(what, patience(), || async {
        ensure!(cluster.model(|model| holds(model.accounts())));
        Ok(())
    })
    .await
}

async fn delete(cluster: &Cluster) -> Result<()> {
    let clusters = cluster.api::<NebulaCluster>();
    clusters.delete(&cluster.name, &kube::api::DeleteParams::foreground()).await?;
    wait_for("the cluster to go", patience(), || async {
        ensure!(clusters.get_opt(&cluster.name).await?.is_none());
        Ok(())
    })
    .await
}

async fn users_are_created_rotated_corrected_and_dropped(stage: &Stage) -> Result<()> {
    let space =
        json!({ "name": "orders", "partitions": 6, "replicaFactor": 3, "vidType": "INT64" });
    let manifest = |role| {
        small("users", 3).spec(json!({ "auth": { "users": [app(role)] }, "spaces": [space] }))
    };
    let refusal = stage.create(&manifest("GOD")).await.err().map(|error| error.to_string());
    ensure!(refusal.as_ref().is_some_and(|it| it.contains("GOD")), "{refusal:?}");
    let cluster = stage.create(&manifest("DBA")).await?;
    cluster.wait_reason("PasswordUnusable", &["app", "no Secret app"]).await?;
    cluster.wait_all_up().await?;
    cluster.put_password("app", PASSWORDS[0]).await?;
    cluster.wait_ready().await?;
    let (root, processes) = (cluster.root_password().await?, cluster.processes().await?);
    let is_dba = |it: &Accounts| it.users.get("app").is_some_and(|app| app.roles.values().eq([&3]));
    let accounts = cluster.model(|model| model.accounts().clone());
    ensure!(
        accounts.accepts("root", &root)
            && accounts.accepts("app", PASSWORDS[0])
            && is_dba(&accounts)
    );

    cluster.put_password("app", &format!("{}\n", PASSWORDS[1])).await?;
    wait_until(&cluster, "the new password", |it| it.accepts("app", PASSWORDS[1])).await?;
    cluster.wait_reason("PasswordTrimmed", &["app"]).await?;
    cluster.model(|model| {
        let users = &mut model.accounts_mut().users;
        users.extend(["app", "by-hand"].map(|name| (name.into(), Account::default())));
    });
    wait_until(&cluster, "the drift to end", |it| it.accepts("app", PASSWORDS[1]) && is_dba(it))
        .await?;

    cluster.model(|model| {
        model.accounts_mut().sessions = [(1, "app".into()), (2, "by-hand".into())].into()
    });
    cluster.edit(json!({ "auth": { "users": null }, "spaces": null })).await?;
    cluster.wait_ready().await?;
    let (accounts, spaces) =
        cluster.model(|model| (model.accounts().clone(), model.spaces().count()));
    ensure!(accounts.users.keys().eq(["by-hand", "root"]) && accounts.sessions.keys().eq([&2]));
    ensure!(spaces == 1 && cluster.processes().await? == processes);
    Ok(())
}

async fn graphd_waits_for_a_secret_that_comes_late(stage: &Stage) -> Result<()> {
    let auth = json!({ "rootPasswordSecret": { "name": "admin", "key": "password" } });
    let cluster = stage.create(&small("late", 1).spec(json!({ "auth": auth }))).await?;
    cluster.wait_pods(1, 1).await?;
    cluster.wait_reason("WaitingForRootPassword", &[]).await?;
    cluster.let_operator_look().await?;
    ensure!(cluster.pods(Graphd).await?.is_empty());
    cluster.put_password("admin", PASSWORDS[2]).await?;
    cluster.wait_ready().await?;
    ensure!(cluster.model(|model| model.accounts().accepts("root", PASSWORDS[2])));

    cluster.edit(json!({ "enablePVReclaim": true })).await?;
    cluster.wait_ready().await?;
    delete(&cluster).await?;
    Ok(cluster.api::<Secret>().get("admin").await.map(drop)?)
}

async fn the_generated_secret_lasts_as_long_as_the_data(stage: &Stage) -> Result<()> {
    let manifest = small("kept", 1).spec(json!({ "auth": {} }));
    let cluster = stage.ready(&manifest).await?;
    let (first, secrets) = (cluster.root_password().await?, cluster.api::<Secret>());
    delete(&cluster).await?;
    stage.ready(&manifest).await?;
    ensure!(cluster.root_password().await? == first);

    secrets.delete("kept-root", &Default::default()).await?;
    cluster.wait_reason("PasswordUnusable", &["root", "no Secret kept-root"]).await?;
    ensure!(cluster.model(|model| model.accounts().accepts("root", &first)));
    delete(&cluster).await?;
    stage.ready(&manifest.spec(json!({ "enablePVReclaim": true }))).await?;
    let second = cluster.root_password().await?;
    ensure!(second != first && cluster.model(|model| model.accounts().accepts("root", &second)));
    delete(&cluster).await?;
    ensure!(secrets.get_opt("kept-root").await?.is_none(), "the Secret has outlasted the data");
    Ok(())
}

async fn adding_auth_restarts_graphd_alone(stage: &Stage) -> Result<()> {
    let cluster = stage.ready(&small("open", 1)).await?;
    cluster.wait_reason("RootOpen", &["any password"]).await?;
    ensure!(cluster.model(|model| *model.accounts() == Accounts::default()));
    let before = cluster.processes().await?;
    cluster.edit(json!({ "auth": {} })).await?;
    cluster.wait_ready().await?;
    cluster.wait_reason("MetadOpen", &[]).await?;
    let after = cluster.processes().await?;
    let restarted = after.iter().filter(|(pod, now)| before.get(*pod) != Some(now));
    ensure!(restarted.map(|(pod, _)| pod).eq(["open-graphd-0"]), "{before:?} became {after:?}");
    Ok(())
}
