//! Keeps a cleanup away from the Jobs that write or read, in whichever Kubernetes cluster they run.
//!
//! An upload counts on pieces that it finds in the store, which no list may name any longer. So a
//! cleanup must not run beside it. Each side first writes its own lock and then lists the other's.
//! A store shows every finished write in a list, so at least one of the two sees the other. A
//! cleanup then gives way, and the other side waits for it.
//!
//! A lock is written again every minute, and is ignored once the store's own clock says that it is
//! ten minutes old. A Job that could not write its lock for five minutes stops.

use std::time::Duration;

use object_store::path::Path;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Cause, Problem, Result, Store};

const RENEW_EVERY: Duration = Duration::from_mins(1);
const STOP_AFTER: Duration = Duration::from_mins(5);
const EXPIRES_AFTER_SECONDS: i64 = 600;
const LOOK_EVERY: Duration = Duration::from_secs(2);
const CLEANUP: &str = "cleanup-";
const USE: &str = "use-";

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// It goes on without a lock if it cannot write one, since a restore may have read-only keys.
    /// Deleting its backup then fails the restore, and does no other harm.
    Read,
    Write,
    /// Several cleanups may run together: each deletes only pieces that no list names.
    Cleanup,
}

impl Store {
    /// Shows that the store can be written and listed.
    pub async fn probe(&self, owner: &str) -> Result<()> {
        let path = self.path(["locks", &format!("{USE}{owner}-probe")]);
        self.put(&path, "").await?;
        self.list(&self.path(["locks"])).await?;
        // Keys that may not delete are enough for backups, and the lock then expires.
        self.delete(&path).await.ok();
        Ok(())
    }

    /// Does `work` under a lock. A Job that is run again has the same `owner` and `step`, and so
    /// takes over the lock that it left.
    pub async fn locked<T>(
        &self,
        access: Access,
        (owner, step): (&str, &str),
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let kind = if access == Access::Cleanup { CLEANUP } else { USE };
        let path = self.path(["locks", &format!("{kind}{owner}-{step}")]);
        let written = loop {
            let written = Instant::now();
            match self.put(&path, "").await {
                Err(_) if access == Access::Read => return work.await,
                outcome => outcome?,
            }
            if !self.is_opposed(access, owner, &path).await? {
                break written;
            }
            if access == Access::Cleanup {
                self.delete(&path).await?;
            }
            sleep(LOOK_EVERY).await;
        };
        // The lock comes first, so that a process that was frozen sends nothing more.
        let outcome = tokio::select! {
            biased;
            lost = self.keep(&path, written) => Err(lost),
            outcome = work => outcome,
        };
        self.delete(&path).await.ok();
        outcome
    }

    /// Whether someone holds a lock of the other kind. A cleanup removes those that have expired,
    /// and those of its own backup, whose Jobs have been deleted.
    async fn is_opposed(&self, access: Access, owner: &str, own: &Path) -> Result<bool> {
        let locks = self.list(&self.path(["locks"])).await?;
        let Some(now) = locks.iter().find(|it| it.location == *own).map(|it| it.last_modified)
        else {
            return Err(Cause::StoreUnreachable.because(
                "the store does not list an object that was just written, so backups in it are not safe",
            ));
        };
        let mut is_opposed = false;
        for lock in locks.iter().filter(|lock| lock.location != *own) {
            let name = lock.location.filename().unwrap_or_default();
            let has_expired = (now - lock.last_modified).num_seconds() > EXPIRES_AFTER_SECONDS;
            match access {
                Access::Cleanup if has_expired || name.starts_with(&format!("{USE}{owner}-")) => {
                    self.delete(&lock.location).await?;
                }
                Access::Cleanup => is_opposed |= name.starts_with(USE),
                _ => is_opposed |= name.starts_with(CLEANUP) && !has_expired,
            }
        }
        Ok(is_opposed)
    }

    /// Returns only when the lock can no longer be counted on.
    async fn keep(&self, path: &Path, mut written: Instant) -> Problem {
        loop {
            sleep(RENEW_EVERY).await;
            let (asked, deadline) = (Instant::now(), written + STOP_AFTER);
            if asked >= deadline {
                break;
            }
            match timeout_at(deadline, self.put(path, "")).await {
                Ok(Ok(())) => written = asked,
                Ok(Err(_)) => {}
                Err(_) => break,
            }
        }
        Cause::Interrupted.because("the Job could not renew its lock in the store for five minutes")
    }
}
