//! SIGKILL after each write of a scale-in: once it is applied, and before its answer returns.
//!
//! One scale-in covers them all, for each new operator dies at its first write that none has died
//! at. A repeated write must pass, as a job is noted in status before each try to submit it.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, ensure};
use nebula_crds::NebulaClusterStatus;
use nebula_local_cluster::{Signal, Supervised};
use nebula_scenarios::{Stage, ZONES};
use nebula_stand_in::{Call, Write};
use serde_json::Value;

use crate::{
    ending::{Ending, five_hosts},
    proxy::{Proxy, Sent},
};

const POLL: Duration = Duration::from_millis(20);

#[tokio::test]
async fn a_scale_in_ends_alike_though_the_operator_is_killed_after_each_write() -> Result<()> {
    let stage = Stage::without_operator().await?;
    stage.add_room(30).await?;
    let (plain, zoned) =
        tokio::join!(compare(&stage, "plain", &[]), compare(&stage, "zoned", &ZONES));
    plain.and(zoned)
}

async fn compare(stage: &Stage, name: &str, zones: &[&str]) -> Result<()> {
    let (calm_name, killed_name) = (format!("{name}-calm"), format!("{name}-killed"));
    let ((calm, calm_writes), (killed, fatal_writes)) = tokio::try_join!(
        scale_in(stage, &calm_name, zones, Mode::Note),
        scale_in(stage, &killed_name, zones, Mode::Kill),
    )?;
    println!("{name}: killed after each of {fatal_writes:#?}");

    ensure!(killed == calm, "{name}: it ended as {killed:#?}, and undisturbed as {calm:#?}");
    // What status and events say on the way depends on timing.
    let spared: Vec<_> = calm_writes
        .difference(&fatal_writes)
        .filter(|write| !write.starts_with("status") && !write.ends_with("events"))
        .collect();
    ensure!(spared.is_empty(), "{name}: no operator died after {spared:#?}");
    for step in ["status", "AddJob", "drop", "statefulsets", "DELETE persistentvolumeclaims"] {
        ensure!(fatal_writes.iter().any(|write| write.contains(step)), "{name}: none at {step}");
    }
    Ok(())
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Ignore,
    Note,
    Kill,
}

#[derive(Default)]
struct Executioner {
    mode: Mode,
    operator: Option<Supervised>,
    kills: usize,
    writes: BTreeSet<String>,
}

impl Executioner {
    /// Returns whether the operator lives to hear the answer.
    fn hear_of(&mut self, write: String) -> bool {
        if self.mode != Mode::Ignore && self.writes.insert(write) && self.mode == Mode::Kill {
            // Writes that were on their way together share a death.
            if let Some(mut operator) = self.operator.take() {
                operator.signal(Signal::Kill).expect("the operator ended by itself");
                self.kills += 1;
            }
        }
        self.operator.is_some()
    }
}

/// Starts an operator whenever there is none.
async fn keep_running(
    stage: &Stage,
    namespace: &str,
    executioner: &Arc<Mutex<Executioner>>,
) -> Result<std::convert::Infallible> {
    loop {
        let listener = executioner.clone();
        let proxy =
            Proxy::start(stage, move |sent| listener.lock().unwrap().hear_of(api_write(sent)))
                .await?;
        let arguments = ["--leader-elect=false", "--watch-namespaces", namespace];
        let operator = stage.spawn_operator(&proxy.kubeconfig, &arguments)?;
        executioner.lock().unwrap().operator = Some(operator);
        while executioner.lock().unwrap().operator.is_some() {
            tokio::time::sleep(POLL).await;
        }
        proxy.cut();
    }
}

/// Returns how it ended, and its distinct writes.
async fn scale_in(
    stage: &Stage,
    namespace: &str,
    zones: &[&str],
    mode: Mode,
) -> Result<(Ending, BTreeSet<String>)> {
    let executioner = Arc::new(Mutex::new(Executioner::default()));
    let story = async {
        let (cluster, _) = five_hosts(stage, namespace, zones).await?;
        let listener = executioner.clone();
        stage.local.nebula(namespace, &cluster.name).observe_writes(move |call| {
            listener.lock().unwrap().hear_of(meta_write(call));
        });
        executioner.lock().unwrap().mode = mode;
        cluster.scale(3).await?;
        // Each kill costs a start and three heartbeats, so patience lasts while new writes come.
        let writes = || executioner.lock().unwrap().writes.len();
        let mut earlier = 0;
        while let Err(error) = cluster.wait_ready().await {
            if std::mem::replace(&mut earlier, writes()) == writes() {
                return Err(error);
            }
        }
        Ending::of(&cluster).await
    };
    let ending = tokio::select! {
        ending = story => ending,
        Err(error) = keep_running(stage, namespace, &executioner) => Err(error),
    };
    let Executioner { kills, writes, .. } = std::mem::take(&mut *executioner.lock().unwrap());
    println!("{namespace}: {kills} kills, {} distinct writes", writes.len());
    let ending =
        ending.map_err(|error| error.context(format!("{namespace}, after {writes:#?}")))?;
    Ok((ending, writes))
}

/// What tells a write from others, but not from a second try at it.
fn api_write(sent: &Sent) -> String {
    let object = sent.path.split("/namespaces/").nth(1).and_then(|rest| rest.split_once('/'));
    let object = object.map_or(sent.path.as_str(), |(_namespace, object)| object);
    let body: Value = serde_json::from_slice(&sent.body).unwrap_or_default();
    if object.ends_with("/status") {
        let status: NebulaClusterStatus =
            serde_json::from_value(body[1]["value"].clone()).expect("a patch of status");
        let reasons: BTreeSet<_> = status.findings.iter().map(|finding| &finding.reason).collect();
        let tried = status.ledger.spaces.iter().map(|debt| (debt.space, debt.attempt.is_some()));
        let leaders = status.ledger.leaders.map(|debt| debt.data_moved);
        return format!("status {reasons:?} {:?} {leaders:?}", tried.collect::<Vec<_>>());
    }
    format!("{} {object}", sent.method)
}

fn meta_write(call: &Call) -> String {
    match &call.write {
        Write::AddJob { space, kind, .. } => format!("AddJob {kind:?} in space {space}"),
        Write::StopJob(space, _) => format!("StopJob in space {space}"),
        Write::DropHosts(hosts) => {
            let pods = hosts.iter().filter_map(|host| host.host.split('.').next());
            format!("drop {:?}", pods.collect::<Vec<_>>())
        }
        other => format!("{other:?}"),
    }
}
