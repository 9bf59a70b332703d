//! `logs`: the daemons' output, from all of a component's pods together.

use anyhow::{Context, Result, ensure};
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ListParams, LogParams},
};
use nebula_crds::Component;
use nebula_operator::names::label;

use crate::{
    Exit,
    kubernetes::{Kubernetes, object_name},
    text::print,
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The cluster. Default: the only one in the namespace.
    #[arg(value_parser = object_name)]
    name: Option<String>,
    /// Only the pods of this component. Default: all three.
    #[arg(short, long, value_parser = Component::ALL.map(Component::name))]
    component: Option<String>,
    /// Go on printing new lines, of the pods that run now.
    #[arg(short, long)]
    follow: bool,
    /// How many of each pod's last lines to print.
    #[arg(long, value_name = "LINES", default_value_t = 100)]
    tail: u32,
    /// Only lines that are newer than this, such as 10m.
    #[arg(long, value_name = "DURATION")]
    since: Option<SignedDuration>,
    /// The output of each daemon's run before its last restart.
    #[arg(short, long, conflicts_with = "follow")]
    previous: bool,
}

pub(crate) async fn run(kubernetes: &Kubernetes, arguments: Arguments) -> Result<Exit> {
    let cluster = kubernetes.cluster(arguments.name.as_deref()).await?;
    let components = arguments.component.unwrap_or(Component::ALL.map(Component::name).join(","));
    let selector = format!("{},{} in ({components})", cluster.names.selector(), label::COMPONENT);
    let pods = Api::<Pod>::namespaced(kubernetes.client.clone(), &kubernetes.namespace);
    let listed = pods.list_metadata(&ListParams::default().labels(&selector)).await;
    let mut logs = Vec::new();
    for pod in listed.context("cannot list the pods")? {
        let request = LogParams {
            container: pod.labels().get(label::COMPONENT).cloned(),
            follow: arguments.follow,
            previous: arguments.previous,
            since_seconds: arguments.since.map(|since| since.as_secs()),
            tail_lines: Some(arguments.tail.into()),
            timestamps: true,
            ..LogParams::default()
        };
        let name = pod.name_any();
        match pods.log_stream(&name, &request).await {
            Ok(log) => logs.push(lines(log).map_ok(move |line| timed(&name, &line)).boxed_local()),
            Err(error) => eprintln!("Warning: no log of {name}: {error}"),
        }
    }
    ensure!(!logs.is_empty(), "{cluster} has no such pod with a log");
    let mut lines = stream::select_all(logs);
    let mut earlier = Vec::new();
    while let Some(line) = lines.try_next().await.context("a log was cut off")? {
        if arguments.follow { print(&line.1)? } else { earlier.push(line) }
    }
    earlier.sort_by_key(|(time, _)| *time);
    print(&earlier.into_iter().map(|(_, line)| line).collect::<String>()).map(|()| Exit::Done)
}

/// The daemons log raw keys, which are not always UTF-8.
fn lines(log: impl futures::AsyncBufRead) -> impl futures::Stream<Item = std::io::Result<String>> {
    stream::try_unfold(Box::pin(log), async |mut log| {
        let mut line = Vec::new();
        let length = log.read_until(b'\n', &mut line).await?;
        Ok((length > 0).then(|| (String::from_utf8_lossy(&line).into_owned(), log)))
    })
}

/// Splits off the time that the kubelet has put before a line, and puts the pod's name there.
fn timed(pod: &str, line: &str) -> (Option<Timestamp>, String) {
    let (time, text) = line.split_once(' ').unwrap_or((line, ""));
    (time.parse().ok(), format!("[{pod}] {}\n", text.trim_end()))
}
