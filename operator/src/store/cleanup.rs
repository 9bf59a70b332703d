//! Deletes a backup, and then the pieces that no other needs. It runs under the cleanup lock.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, future, stream};

use super::{
    Cause, Result, Store, check_name,
    format::{Digest, LIST_ENDING, MANIFEST},
};

/// A backup with no manifest that has not been written to for this long has lost its operator.
const ABANDONED_AFTER_SECONDS: i64 = 7 * 24 * 3600;

impl Store {
    /// Returns the bytes that were freed. It can be run again after any failure.
    pub async fn delete_backup(&self, backup: &str) -> Result<u64> {
        check_name(backup)?;
        // The manifest goes first, so that the backup never exists with a part missing.
        self.delete(&self.path(["backups", backup, MANIFEST])).await?;
        for object in self.list(&self.path(["backups", backup])).await? {
            self.delete(&object.location).await?;
        }

        let needed = self.needed_pieces().await?;
        let stored = self.objects.list(Some(&self.path(["pieces"])));
        let unneeded = stored.try_filter(|object| {
            future::ready(self.piece_at(&object.location).is_some_and(|it| !needed.contains(&it)))
        });
        let unneeded: Vec<_> = unneeded.map_ok(|it| (it.location, it.size)).try_collect().await?;
        let deletions = stream::iter(&unneeded).map(|(path, _)| self.delete(path));
        deletions.buffer_unordered(32).try_collect::<()>().await?;
        Ok(unneeded.iter().map(|(_, size)| size).sum())
    }

    /// The pieces in any list. The lists of unfinished backups count too: between its uploads and
    /// its commit a backup holds no lock.
    async fn needed_pieces(&self) -> Result<HashSet<Digest>> {
        let locks = self.list(&self.path(["locks"])).await?;
        let now = locks.iter().map(|lock| lock.last_modified).max();
        let mut needed = HashSet::new();
        for backup in self.names().await? {
            let objects = self.list(&self.path(["backups", &backup])).await?;
            let is_abandoned = objects.iter().all(|object| {
                let age = now.map_or(0, |now| (now - object.last_modified).num_seconds());
                object.location.filename() != Some(MANIFEST) && age > ABANDONED_AFTER_SECONDS
            });
            for path in objects.iter().map(|object| &object.location) {
                if is_abandoned {
                    self.delete(path).await?;
                } else if path.as_ref().ends_with(LIST_ENDING) {
                    let list = self.read_list(path).await.map_err(|problem| match problem.cause {
                        Cause::Damaged => Cause::Damaged.because(format_args!(
                            "no piece is deleted while {path} cannot be read; delete that backup too"
                        )),
                        _ => problem,
                    })?;
                    needed.extend(
                        list.into_iter().flat_map(|(files, _)| files).flat_map(|it| it.pieces),
                    );
                }
            }
        }
        Ok(needed)
    }
}
