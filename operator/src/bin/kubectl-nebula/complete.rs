//! Completion by kubectl's protocol for plugins, which serves every shell that kubectl completes in.

use std::path::Path;

use anyhow::Result;
use clap::{Arg, CommandFactory};
use nebula_crds::Component;

use crate::{
    Cli,
    kubernetes::{Access, Kubernetes, object_name},
    text::print,
};

/// kubectl runs the program of this name with the words typed so far.
const PROGRAM: &str = "kubectl_complete-nebula";
const OFFER_FILES: &str = ":0";
const NO_FILES: &str = ":4";

pub(crate) fn is_asked_for() -> bool {
    std::env::args_os().next().is_some_and(|path| Path::new(&path).ends_with(PROGRAM))
}

fn is_spelt(argument: &Arg, word: &str) -> bool {
    argument.get_long().is_some_and(|long| word.strip_prefix("--") == Some(long))
        || argument.get_short().is_some_and(|short| word == format!("-{short}"))
}

pub(crate) async fn run() -> Result<()> {
    let mut words: Vec<_> =
        std::env::args_os().skip(1).map(|w| w.to_string_lossy().into_owned()).collect();
    let typed = words.pop().unwrap_or_default();
    let mut root = Cli::command();
    root.build();
    let command = words.iter().find_map(|word| root.find_subcommand(word));
    let arguments = || command.unwrap_or(&root).get_arguments();
    let takes_value =
        |word: &String| arguments().find(|a| is_spelt(a, word) && a.get_action().takes_values());

    let mut ending = NO_FILES;
    let candidates: Vec<String> = if let Some(flag) = words.last().and_then(takes_value) {
        if flag.get_value_names().is_some_and(|names| names[0] == "FILE") {
            ending = OFFER_FILES;
        }
        flag.get_possible_values().iter().map(|value| value.get_name().into()).collect()
    } else if typed.starts_with('-') {
        arguments().filter_map(Arg::get_long).map(|long| format!("--{long}")).collect()
    } else if let Some(command) = command.filter(|command| command.has_subcommands()) {
        command.get_subcommands().map(|command| command.get_name().into()).collect()
    } else if let Some(command) = command {
        names(command.get_name(), &words).await.unwrap_or_default()
    } else {
        root.get_subcommands().map(|command| command.get_name().into()).collect()
    };
    let lines: String = candidates
        .iter()
        .filter(|one| one.starts_with(&typed))
        .map(|one| format!("{one}\n"))
        .collect();
    print(&format!("{lines}{ending}\n"))
}

/// The clusters or pods that a command takes.
async fn names(command: &str, words: &[String]) -> Result<Vec<String>> {
    let words: Vec<_> = words.iter().flat_map(|word| word.splitn(2, '=')).collect();
    let value =
        |flags: &[&str]| words.windows(2).find(|pair| flags.contains(&pair[0])).map(|pair| pair[1]);
    let access = Access {
        namespace: value(&["-n", "--namespace"]).and_then(|name| object_name(name).ok()),
        context: value(&["--context"]).map(Into::into),
        kubeconfig: value(&["--kubeconfig"]).map(Into::into),
    };
    let mut names = Vec::new();
    for cluster in Kubernetes::connect(&access).await?.list(false).await? {
        let components = match command {
            "replace" => &[Component::Metad, Component::Storaged][..],
            "restart" => &Component::ALL,
            _ => &[],
        };
        names.extend((command != "replace").then(|| cluster.names.cluster.clone()));
        for component in components {
            let workload = cluster.read.status.component(*component).workload.as_ref();
            let pods = 0..workload.map_or(0, |workload| workload.replicas.unsigned_abs());
            names.extend(pods.map(|ordinal| cluster.names.pod(*component, ordinal)));
        }
    }
    Ok(names)
}
