//! Passwords, users and spaces from the spec, proved by signing in.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::Api;
use nebula_local_cluster::{QueryService, wait_for};
use nebula_scenarios::{OPERATOR_NAMESPACE, RealCluster, apply, is_up, patience};
use serde_json::{Value, json};

use crate::{
    operator_images::{CURRENT_IMAGE, workspace},
    site::{Site, manifest},
};

/// Longer than nGQL's own statements allow.
const APP: (&str, &str) = ("app", "it's \"sésame\" $(HOME) `密` \\n and more");
const ROTATED: (&str, &str) = ("app", "the second");
const READER: (&str, &str) = ("reader", "only looking");
const WRITE: &str = "USE orders; INSERT VERTEX item() VALUES \"a\":()";

fn user(name: &str, role: &str) -> Value {
    let secret = json!({ "name": name, "key": "password" });
    json!({ "name": name, "passwordSecret": secret, "roles": [{ "space": "orders", "role": role }] })
}

pub(crate) async fn users_sign_in_as_declared(site: &mut Site) -> Result<()> {
    let real = create(site).await?;
    let (cluster, service) = (&real.cluster, real.graph.query_service().await?);
    let processes = cluster.processes().await?;
    // There is no second try: Ready promises this of every graphd.
    for graphd in real.graph.each_graphd().await? {
        graphd.execute_as(APP, "USE orders; CREATE TAG IF NOT EXISTS item()").await?;
        graphd.execute_as(READER, "USE orders").await?;
    }
    wait_for("the first write", patience(), || service.execute_as(APP, WRITE)).await?;
    ensure_refused(&service, READER, WRITE, "ermission").await?;
    consoles_sign_in(site, &real).await?;
    service.execute("CREATE USER byhand WITH PASSWORD 'mine'").await?;

    let start = Instant::now();
    cluster.put_password("app", ROTATED.1).await?;
    for graphd in real.graph.each_graphd().await? {
        wait_for("the new password", patience(), || graphd.execute_as(ROTATED, WRITE)).await?;
        ensure_refused(&graphd, APP, "YIELD 1", "Invalid password").await?;
    }
    println!("the new password was in force after {} s", start.elapsed().as_secs());
    ensure!(start.elapsed().as_secs() < 60 && cluster.processes().await? == processes);
    cluster.wait_ready().await?;

    let mut sessions = [service.sign_in(ROTATED).await?, service.sign_in(READER).await?];
    cluster.edit(json!({ "auth": { "users": [user("app", "GUEST")] } })).await?;
    crash_operator_at(site, &real, "SettingAccounts").await?;
    fail_metad_over(site, &real).await?;
    cluster.wait_ready().await?;
    ensure_refused(&service, ROTATED, WRITE, "ermission").await?;
    ensure_refused(&service, READER, "YIELD 1", "User not exist").await?;
    service.sign_in(("byhand", "mine")).await?;
    for session in &mut sessions {
        let session = tokio::sync::Mutex::new(session);
        wait_for("an old session to end", patience(), || async {
            let answer = session.lock().await.query("YIELD 1").await;
            ensure!(answer.is_err_and(|error| error.to_string().contains("not found")));
            Ok(())
        })
        .await?;
    }
    println!("a dropped user and a lost role have ended their sessions");

    let logs =
        site.run(&format!("kubectl nebula logs -n {} --tail 100000", site.namespace)).await?;
    let operator = site
        .run(&format!("kubectl logs -n {OPERATOR_NAMESPACE} deploy/nebula-operator --all-pods"))
        .await?;
    ensure!(
        logs.contains("[nebula-graphd-1] ") && logs.contains("[nebula-metad-2] "),
        "{logs:.500}"
    );
    for password in [&*cluster.root_password().await?, "sésame", ROTATED.1, READER.1] {
        let hash = nebula_stand_in::Accounts::hash(password);
        ensure!(
            [&logs, &operator].iter().all(|log| !log.contains(password) && !log.contains(&hash))
        );
    }
    let follow = format!(
        "timeout 5 kubectl nebula logs -n {} -c metad -f --tail 0 || [ $? = 124 ]",
        site.namespace
    );
    ensure!(site.run(&follow).await?.contains("Receive heartbeat"), "no new line was printed");
    Ok(())
}

/// The operator is killed at each step, and the default password is tried all the while.
async fn create(site: &Site) -> Result<RealCluster> {
    site.install_operator(&workspace(), CURRENT_IMAGE).await?;
    // After an upgrade of the chart, an old operator could still be leaving.
    site.run(&format!("kubectl rollout status -n {OPERATOR_NAMESPACE} deploy/nebula-operator"))
        .await?;
    let real = site.watch();
    real.cluster.put_password(APP.0, APP.1).await?;
    real.cluster.put_password(READER.0, &format!("{}\r\n", READER.1)).await?;
    let graphd = json!({ "replicas": 2, "config": { "session_reclaim_interval_secs": 2 } });
    let manifest = manifest(3).three_metads().in_namespace(&site.namespace).spec(json!({
        "auth": { "users": [user("app", "DBA"), user("reader", "GUEST")] },
        "spaces": [{ "name": "orders", "partitions": 6, "replicaFactor": 3, "vidType": "FIXED_STRING(32)" }],
        "console": { "version": "v3.8.0" },
        "graphd": graphd,
    }));
    apply(site.nodes.client(), &manifest.0).await?;
    let steps = async {
        for reason in ["WaitingForRootPassword", "CreatingSpaces", "SettingAccounts"] {
            crash_operator_at(site, &real, reason).await?;
        }
        real.cluster.wait_ready().await
    };
    let tries = wait_for("the default password to be taken", patience() * 4, || async {
        for graphd in real.graph.each_graphd().await? {
            if graphd.sign_in(("root", "nebula")).await.is_ok() {
                return Ok(());
            }
        }
        anyhow::bail!("it is not")
    });
    tokio::select! {
        ready = steps => drop(ready?),
        taken = tries => return taken.and(Err(anyhow::anyhow!("a graphd took the default password"))),
    }
    for graphd in real.graph.each_graphd().await? {
        ensure_refused(&graphd, ("root", "nebula"), "YIELD 1", "Invalid password").await?;
    }
    Ok(real)
}

async fn ensure_refused(
    service: &QueryService,
    user: (&str, &str),
    statement: &str,
    words: &str,
) -> Result<()> {
    let refusal = service.execute_as(user, statement).await.err().map(|it| it.to_string());
    ensure!(refusal.as_ref().is_some_and(|it| it.contains(words)), "{}: {refusal:?}", user.0);
    Ok(())
}

/// Kills the leading operator's container when status names a step, which it does just before the
/// step is taken. Returns when another process leads.
pub(crate) async fn crash_operator_at(site: &Site, real: &RealCluster, reason: &str) -> Result<()> {
    let leases = Api::<Lease>::namespaced(site.nodes.client(), OPERATOR_NAMESPACE);
    let holder = async || {
        let lease = leases.get("nebula-controller-manager").await?;
        let holder = lease.spec.and_then(|spec| spec.holder_identity);
        holder.filter(|it| !it.is_empty()).context("no operator leads")
    };
    let pods = Api::<Pod>::namespaced(site.nodes.client(), OPERATOR_NAMESPACE);
    let (leader, pod) = wait_for("an operator to lead", patience(), || async {
        let leader = holder().await?;
        let pod = pods.get(leader.split('_').next().unwrap_or_default()).await?;
        ensure!(is_up(&pod));
        Ok((leader, pod))
    })
    .await?;
    real.cluster.wait_reason(reason, &[]).await?;
    site.signal(&pod, "KILL").await?;
    println!("the operator was killed at {reason}");
    wait_for("another operator to lead", patience(), || async {
        ensure!(holder().await? != leader);
        Ok(())
    })
    .await
}

async fn fail_metad_over(site: &Site, real: &RealCluster) -> Result<()> {
    let leader = real.graph.meta_leader().await?;
    site.run(&format!("kubectl delete pod -n {} {leader} --now", site.namespace)).await?;
    real.cluster.wait_all_up().await
}

async fn consoles_sign_in(site: &Site, real: &RealCluster) -> Result<()> {
    let console = format!("kubectl nebula console -n {}", site.namespace);
    for user in ["root", "app", "reader"] {
        let output =
            site.run(&format!("{console} -u {user} -e 'USE orders; YIELD \"$(HOME)\"'")).await?;
        ensure!(
            output.starts_with(&format!("({user}@nebula)")) && output.contains("| \"$(HOME)\""),
            "{output}"
        );
    }
    let refusal = site.run(&format!("{console} -u reader -e '{WRITE}'")).await.err();
    ensure!(format!("{refusal:#?}").contains("ermission"), "{refusal:?}");

    // The keys are typed only when the screen shows that the console waits for them.
    let typing = format!(
        r#"screen=$(mktemp)
        shows() {{ timeout 20 sh -c "until grep -q '$1' $screen; do sleep 0.2; done"; }}
        {{ shows 'command prompt'; printf '\r'; shows 'root@nebula'; printf 'YIELD 6*7'; shows '6.7'; printf '\r'
           shows '| 42'; printf exit; shows exit; printf '\r'; shows 'Bye root'; }} |
        timeout 120 script --quiet --return --flush --command 'stty rows 40 cols 120; {console}' "$screen""#
    );
    let screen = site.run(&typing).await?;
    ensure!(screen.contains("| 42"), "{screen:?}");

    let pods = real.cluster.api::<Pod>();
    wait_for("the add-on to sign in", patience(), || async {
        let log = pods.logs("nebula-console", &Default::default()).await?;
        log.find("Welcome").context("it has not")
    })
    .await?;
    let commands = site
        .run(&format!("kubectl exec -n {} nebula-console -- ps -o args", site.namespace))
        .await?;
    let password = real.cluster.root_password().await?;
    ensure!(
        commands.contains("nebula-console -addr") && !commands.contains(&password),
        "{commands}"
    );
    wait_for("the plugin's pods to go", patience(), || async {
        let all = pods.list_metadata(&Default::default()).await?;
        ensure!(
            all.iter().all(|pod| pod.metadata.generate_name.as_deref() != Some("nebula-console-"))
        );
        Ok(())
    })
    .await
}
