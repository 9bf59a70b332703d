//! `backup`: takes a backup, lists those in a store, or verifies one.

mod inspect;
mod settings;
mod take;

use anyhow::Result;
use jiff::Timestamp;
use kube::api::DynamicObject;
use nebula_crds::{NebulaBackupSpec, NebulaBackupStatus, format_bytes};
use nebula_operator::{
    backup::{KIND, cluster_of},
    names::Names,
    transfer::{Object, path_of},
};
use serde::Serialize;

use crate::{
    Exit,
    kubernetes::Kubernetes,
    text::{ERASE_LINE, Format, bar, is_screen, print},
};

type Backup = Object<NebulaBackupSpec, NebulaBackupStatus>;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Default: take.
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    settings: settings::Arguments,
    /// Print the result for programs.
    #[arg(short, long, global = true, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Take a backup, and follow it to its end.
    Take,
    /// List the cluster's backups in the store. The cluster need not exist.
    List(inspect::Arguments),
    /// Read a backup whole and check every checksum. Restores nothing.
    Verify {
        /// The backup's name in the store, or `latest`.
        backup: String,
        #[command(flatten)]
        job: inspect::Arguments,
    },
}

pub(crate) async fn run(kubernetes: &Kubernetes, arguments: Arguments) -> Result<Exit> {
    let (spec, format) = (arguments.settings.resolve(kubernetes).await?, arguments.output);
    match arguments.command.unwrap_or(Command::Take) {
        Command::Take => take::run(kubernetes, &spec, format).await,
        Command::List(job) => inspect::list(kubernetes, &spec, &job, format).await,
        Command::Verify { backup, job } => {
            inspect::verify(kubernetes, &spec, &job, backup, format).await
        }
    }
}

/// What `status` shows of a cluster's backups.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Summary {
    /// When the newest good one began.
    pub(crate) last_good: Option<Timestamp>,
    /// The name of the newest one that has ended, if it failed.
    pub(crate) failed: Option<String>,
}

/// `None` if the cluster's namespace has no backup of it that the user may read.
pub(crate) async fn summary(kubernetes: &Kubernetes, names: &Names) -> Option<Summary> {
    let key = (names.namespace.clone(), names.cluster.clone());
    let mut backups = backups_in(kubernetes, &key.0).await;
    backups.retain(|backup| cluster_of(&backup.spec.config, &key.0) == key && !backup.is_deleted());
    let good = backups.iter().map(|backup| &backup.status.transfer).filter(|it| it.is_complete());
    let newest_ended = backups.iter().rfind(|backup| backup.status.transfer.is_finished());
    (!backups.is_empty()).then(|| Summary {
        last_good: good.filter_map(|status| Some(status.time_started.as_ref()?.0)).max(),
        failed: newest_ended.filter(|it| it.status.transfer.has_failed()).map(|it| it.key().1),
    })
}

/// Oldest first. The CRD may be missing, and the user may lack the right.
async fn backups_in(kubernetes: &Kubernetes, namespace: &str) -> Vec<Backup> {
    let all = kubernetes.api.list::<DynamicObject>(&path_of(KIND, namespace), &[]).await;
    let mut backups: Vec<_> = all.iter().flatten().map(|object| Backup::of(KIND, object)).collect();
    backups.sort_by_key(|backup| backup.metadata.creation_timestamp.clone());
    backups
}

/// Prints each new message once. On a screen, a bar is redrawn in place below.
struct Progress {
    /// With a format, only the result is printed.
    is_quiet: bool,
    message: String,
}

impl Progress {
    fn new(format: Option<Format>) -> Self {
        Self { is_quiet: format.is_some(), message: String::new() }
    }

    fn show(&mut self, message: &str, (done, total): (u64, u64)) -> Result<()> {
        if self.is_quiet {
            return Ok(());
        }
        let is_news = std::mem::replace(&mut self.message, message.into()) != message;
        let news = if is_news && !message.is_empty() {
            message.replace(char::is_control, " ") + "\n"
        } else {
            String::new()
        };
        if !is_screen() {
            return print(&news);
        }
        let meter = (total > 0).then(|| {
            let thousandths = (u128::from(done) * 1000 / u128::from(total)).min(1000) as u32;
            format!(
                "{} {} of {}",
                bar(thousandths, 1000, 30),
                format_bytes(done),
                format_bytes(total)
            )
        });
        print(&format!("{ERASE_LINE}{news}{}", meter.unwrap_or_default()))
    }

    fn end(&mut self) -> Result<()> {
        self.show("", (0, 0))
    }
}
