//! `console`: runs nebula-console in a pod of its own. The kubelet hands that pod the Secret, so the
//! password never reaches this machine.

use std::{
    io::IsTerminal,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::DeleteParams};
use nebula_crds::{Console, ROOT};
use nebula_operator::{desired::Desired, render};
use serde_json::{Value, json};

use crate::{
    Exit,
    kubernetes::{Access, Kubernetes, object_name},
    preview,
    text::print,
};

/// The first that asks for the password at a prompt.
const CONSOLE_VERSION: &str = "v3.8.0";
const POLL: Duration = Duration::from_millis(250);
const LONGEST_START: Duration = Duration::from_mins(5);
/// Ends a console that this program could not delete.
const LONGEST_LIFE_SECONDS: u32 = 12 * 3600;
/// What the console says when it cannot reach graphd.
const NO_CONNECTION: &str = "initialize the connection pool";
const MOST_TRIES: u32 = 3;
/// The escape code with which the console's password prompt ends.
const END_OF_PROMPT: &str = "\x1b[?25h";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The cluster. Default: the only one in the namespace.
    #[arg(value_parser = object_name)]
    name: Option<String>,
    /// Run this nGQL, print the result, and end.
    #[arg(short, long, value_name = "NGQL")]
    eval: Option<String>,
    /// Sign in as this user of spec.auth. Default: root.
    #[arg(short, long)]
    user: Option<String>,
    /// The console's image and tag. Default: that of spec.console, or vesoft/nebula-console:v3.8.0.
    #[arg(long)]
    image: Option<String>,
}

pub(crate) async fn run(
    kubernetes: &Kubernetes,
    access: &Access,
    arguments: Arguments,
) -> Result<Exit> {
    let statement = arguments.eval.as_deref();
    ensure!(statement.is_none_or(|it| !it.trim().is_empty()), "-e is empty; give it a statement");
    ensure!(
        statement.is_some() || std::io::stdin().is_terminal(),
        "a console needs a terminal; give a statement with -e"
    );
    let cluster = kubernetes.cluster(arguments.name.as_deref()).await?;
    let (status, parsed) = (&cluster.read.status, cluster.read.parse().map_err(|it| anyhow!(it))?);
    let desired = render::prepare(&parsed, &preview::settings(status), None)
        .map_err(|_| anyhow!("{cluster} has an invalid spec; see `kubectl nebula status`"))?;
    let graphds = status.graphd.workload.as_ref().map_or(0, |it| it.ready_replicas);
    ensure!(graphds > 0, "{cluster} has no graphd that is ready; see `kubectl nebula status`");

    let pod = serde_json::from_value(pod(&desired, &arguments)?)?;
    let pods = Api::<Pod>::namespaced(kubernetes.client.clone(), &kubernetes.namespace);
    let mut tries = 1;
    loop {
        match run_pod(&pods, &pod, statement.is_some(), access).await {
            // A Service leads to a new graphd a moment after the cluster is Ready. Nothing has run.
            Err(error) if tries < MOST_TRIES && error.to_string().contains(NO_CONNECTION) => {
                tries += 1;
            }
            outcome => return outcome.map(|()| Exit::Done),
        }
    }
}

async fn run_pod(pods: &Api<Pod>, pod: &Pod, has_statement: bool, access: &Access) -> Result<()> {
    let created = pods.create(&Default::default(), pod).await;
    let created = created.context("cannot create the console's pod")?;
    let (name, namespace) = (created.name_any(), created.namespace().unwrap_or_default());
    let work = async {
        match has_statement {
            true => evaluate(pods, &name).await,
            false => attach(pods, &name, &namespace, access).await,
        }
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        _ = tokio::signal::ctrl_c() => Err(anyhow!("stopped")),
    };
    if let Err(error) = pods.delete(&name, &DeleteParams::default().grace_period(1)).await {
        eprintln!("Warning: the pod {name} could not be deleted: {error}");
    }
    outcome
}

fn pod(desired: &Desired, arguments: &Arguments) -> Result<Value> {
    let own = Console { version: Some(CONSOLE_VERSION.into()), ..Console::default() };
    let mut console = desired.spec.console.clone().unwrap_or(own);
    if let Some(user) = arguments.user.as_deref().or(desired.spec.auth.as_ref().map(|_| ROOT)) {
        ensure!(
            desired.spec.password_secrets(&desired.names.cluster).contains_key(user),
            "spec.auth has no user `{user}`, so its password is not known"
        );
        (console.username, console.password_secret_ref) = (Some(user.into()), None);
    }
    let mut pod = render::console_pod(desired, &console, arguments.eval.as_deref());
    let metadata = &mut pod["metadata"];
    metadata["generateName"] = json!(format!("{}-console-", desired.names.cluster));
    metadata["name"].take();
    // It goes with the cluster. The operator deletes only the pods that the cluster controls.
    metadata["ownerReferences"][0]["controller"].take();
    metadata["ownerReferences"][0]["blockOwnerDeletion"].take();
    pod["spec"]["restartPolicy"] = json!("Never");
    pod["spec"]["activeDeadlineSeconds"] = json!(LONGEST_LIFE_SECONDS);
    if let Some(image) = &arguments.image {
        pod["spec"]["containers"][0]["image"] = json!(image);
    }
    Ok(pod)
}

/// Waits until the pod has left `phases`, and returns the one that it is in then.
async fn wait_past(pods: &Api<Pod>, name: &str, phases: &[&str]) -> Result<String> {
    let start = Instant::now();
    loop {
        let status = pods.get(name).await?.status.unwrap_or_default();
        let phase = status.phase.unwrap_or("Pending".into());
        if !phases.contains(&phase.as_str()) {
            return Ok(phase);
        }
        let states = status.container_statuses.into_iter().flatten().filter_map(|it| it.state);
        // A container that is merely being made has no message.
        if let Some(trouble) = states.filter_map(|it| it.waiting?.message).next() {
            bail!("the console does not start: {trouble}");
        }
        if phase == "Pending" && start.elapsed() > LONGEST_START {
            let causes = status.conditions.into_iter().flatten().filter_map(|it| it.message);
            bail!("the console does not start: {}", causes.collect::<Vec<_>>().join("; "));
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn output(pods: &Api<Pod>, name: &str) -> Result<String> {
    let log =
        pods.logs(name, &Default::default()).await.context("cannot read the console's output")?;
    Ok(without_prompt(&log))
}

/// The prompt is drawn again for each character. An error can come between its lines, because the
/// log mixes two streams.
fn without_prompt(log: &str) -> String {
    let lines = log.split_inclusive('\n').filter_map(|line| match line.split_once(END_OF_PROMPT) {
        Some((_, rest)) => Some(rest),
        None => (!line.starts_with('\x1b')).then_some(line),
    });
    lines.collect()
}

async fn evaluate(pods: &Api<Pod>, name: &str) -> Result<()> {
    let phase = wait_past(pods, name, &["Pending", "Running"]).await?;
    let output = output(pods, name).await?;
    ensure!(phase == "Succeeded", "the console failed: {}", output.trim());
    print(&output)?;
    // The console ends well whatever graphd has answered.
    ensure!(!output.lines().any(|line| line.starts_with("[ERROR (")), "the statement failed");
    Ok(())
}

async fn attach(pods: &Api<Pod>, name: &str, namespace: &str, access: &Access) -> Result<()> {
    if wait_past(pods, name, &["Pending"]).await? == "Running" {
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["attach", "--stdin", "--tty", "--namespace", namespace, name]);
        kubectl.args(access.context.iter().map(|context| format!("--context={context}")));
        kubectl.envs(access.kubeconfig.iter().map(|file| ("KUBECONFIG", file)));
        let attached = tokio::task::spawn_blocking(move || kubectl.status()).await?;
        if attached.context("cannot run kubectl")?.success() {
            return Ok(());
        }
    }
    bail!("the console failed: {}", output(pods, name).await?.trim())
}

#[test]
fn an_error_between_the_lines_of_the_prompt_is_kept() {
    let log = "\x1b[2KPassword: \nno route\n\x1b[2KPassword: \n\x1b[2K\x1b[?25h> YIELD 1\n| 1 |\n";
    assert_eq!(without_prompt(log), "no route\n> YIELD 1\n| 1 |\n");
}
