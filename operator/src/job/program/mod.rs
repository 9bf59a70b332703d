//! `nebula-operator job`, the program in each Job.

mod catalogue;
mod checkpoint;
mod seed;

use std::{io::Write, process::ExitCode, sync::Arc, time::Duration};

use anyhow::Context;
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::Mutex,
};

use super::task::{FINAL_FAILURE, Line, OUTCOME_FILE, Outcome, Report, Task, Work};
use crate::store::{Access, Cause, Listed, Patience, Progress, Store, remove_checkpoints};

/// A termination message has 4 KiB, and JSON may need six bytes for a character.
const LONGEST_MESSAGE: usize = 650;

pub fn main(task: &str) -> anyhow::Result<ExitCode> {
    let task: Task = serde_json::from_str(task).context("this is not a task of this version")?;
    // metad and storaged may be different users of one group, and share a store that is a volume.
    rustix::process::umask(rustix::fs::Mode::WOTH);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let mut outcome = runtime.block_on(supervise(&task))?;
    runtime.shutdown_background();

    let code = match &mut outcome {
        Ok(_) => 0,
        Err(problem) => {
            eprintln!("error: {problem}");
            problem.message.truncate(problem.message.floor_char_boundary(LONGEST_MESSAGE));
            let may_pass = problem.cause == Cause::Interrupted
                || (problem.cause == Cause::StoreUnreachable
                    && patience(&task) == Patience::Minutes);
            if may_pass { 1 } else { FINAL_FAILURE }
        }
    };
    std::fs::write(OUTCOME_FILE, json!(outcome).to_string()).context("cannot write the outcome")?;
    Ok(code.into())
}

/// Does the work while printing its progress, until it ends or the pod is told to stop.
async fn supervise(task: &Task) -> anyhow::Result<Outcome> {
    let (progress, writes_blocked) = (Arc::new(Progress::default()), Mutex::new(()));
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async {
        terminate.recv().await;
        writes_blocked.lock().await
    };
    // The operator also takes these lines as the sign that the Job is alive.
    let printer = progress.clone();
    tokio::spawn(async move {
        loop {
            let (done, total) = printer.read();
            print(&Line::Progress { done, total });
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    });
    Ok(tokio::select! {
        outcome = work(task, progress, &writes_blocked) => outcome,
        _unblocked = stop => Err(Cause::Interrupted.because("the Job's pod was told to stop")),
    })
}

fn print(line: &Line) {
    // Whoever needs a line that could not be written will say that it is missing.
    let _ = writeln!(std::io::stdout(), "{}", json!(line));
}

fn patience(task: &Task) -> Patience {
    match task.work {
        Work::Check | Work::Describe { .. } | Work::List => Patience::Seconds,
        _ => Patience::Minutes,
    }
}

async fn work(task: &Task, progress: Arc<Progress>, writes_blocked: &Mutex<()>) -> Outcome {
    let open = || Store::open(&task.location, patience(task), progress.clone());
    let (lock, paths) = ((&*task.owner, &*task.step), &task.data_paths);
    let mut report = Report::default();
    match &task.work {
        Work::Check => {
            let store = open()?;
            store.probe(&task.owner).await?;
            report.has_earlier = store.has_backups().await?;
        }
        Work::Checkpoint(order) => {
            let store = open()?;
            let (contents, blocked) = checkpoint::take(order, paths, writes_blocked).await?;
            store.write_draft(&contents).await?;
            report.blocked_milliseconds = blocked.as_millis().try_into().unwrap_or(u64::MAX);
            report.warnings = contents.warnings;
            report.warnings.retain(|warning| !order.warnings.contains(warning));
        }
        Work::Upload { backup, member, volume } => {
            let store = open()?;
            let upload = store.upload(backup, member, volume, paths);
            let uploaded = store.locked(Access::Write, lock, upload).await?;
            remove_checkpoints(paths, backup)?;
            (report.bytes, report.sent) = (uploaded.bytes, uploaded.sent);
        }
        Work::RemoveCheckpoints { backup } => remove_checkpoints(paths, backup)?,
        Work::Commit { backup } => {
            let store = open()?;
            report.bytes = store.locked(Access::Write, lock, store.commit(backup)).await?.bytes();
        }
        Work::Delete { backup } => {
            let store = open()?;
            report.bytes = store.locked(Access::Cleanup, lock, store.delete_backup(backup)).await?;
        }
        Work::Describe { backup } => print(&Line::Result(json!(open()?.find(backup).await?))),
        Work::Download { backup, member } => {
            let store = open()?;
            let download = store.download(backup, member, paths);
            report.bytes = store.locked(Access::Read, lock, download).await?;
        }
        Work::SendCatalogue { port, secret } => seed::send(paths, *port, secret).await?,
        Work::ReceiveCatalogue { from, secret } => {
            report.bytes = seed::receive(paths, *from, secret).await?;
        }
        Work::List => print(&Line::Result(json!(open()?.list_backups().await?))),
        Work::Verify { backup } => {
            // A person waits for this, so wrong settings should show within seconds.
            let quick = Store::open(&task.location, Patience::Seconds, progress.clone())?;
            let (name, store) = (quick.find(backup).await?.name, open()?);
            let contents = store.locked(Access::Read, lock, store.verify(&name)).await?;
            print(&Line::Result(json!(Listed::from(contents))));
        }
    }
    Ok(report)
}
