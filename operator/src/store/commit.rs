//! Turns the members' lists into a backup, once everything that they name is there.

use std::collections::HashMap;

use futures::TryStreamExt;

use super::{
    Cause, Contents, Result, Store,
    format::{DRAFT, MANIFEST, damaged},
};

impl Store {
    pub async fn write_draft(&self, contents: &Contents) -> Result<()> {
        self.put(&self.path(["backups", &contents.name, DRAFT]), contents.encode()).await
    }

    pub async fn commit(&self, backup: &str) -> Result<Contents> {
        let draft = self.path(["backups", backup, DRAFT]);
        let contents = match self.read_contents(backup, MANIFEST).await? {
            Some(committed_before) => committed_before,
            None => {
                let contents = self.read_contents(backup, DRAFT).await?;
                let mut contents = contents.ok_or_else(|| damaged(&draft, "it is missing"))?;
                self.complete(&mut contents).await?;
                self.put(&self.path(["backups", backup, MANIFEST]), contents.encode()).await?;
                contents
            }
        };
        // A draft that stays does no harm, and the keys may lack the right to delete.
        self.delete(&draft).await.ok();
        Ok(contents)
    }

    /// Adds each member's size and list to a draft.
    async fn complete(&self, contents: &mut Contents) -> Result<()> {
        let mut needed = HashMap::new();
        for member in &mut contents.members {
            let path = self.list_path(&contents.name, &member.name);
            let list = self.read_list(&path).await?;
            let (files, digest) = list.ok_or_else(|| damaged(&path, "it is missing"))?;
            for space in &member.spaces {
                let database = format!("nebula/{space}/data/CURRENT");
                if !files.iter().any(|file| file.path == database) {
                    return Err(Cause::CheckpointMissing.because(format_args!(
                        "{} has lost its checkpoint of space {space}, because the space was dropped \
                         or the volume replaced; take another backup",
                        member.name
                    )));
                }
            }
            for file in &files {
                needed.extend(file.pieces.iter().copied().zip(file.ranges().map(|(_, size)| size)));
            }
            (member.bytes, member.list) = (files.iter().map(|file| file.size).sum(), Some(digest));
        }

        let mut stored = self.objects.list(Some(&self.path(["pieces"])));
        while let Some(object) = stored.try_next().await? {
            if let Some(digest) = self.piece_at(&object.location)
                && needed.get(&digest) == Some(&object.size)
            {
                needed.remove(&digest);
            }
        }
        match needed.into_keys().min() {
            Some(digest) => Err(damaged(&self.piece_path(digest), "it has gone since it was sent")),
            None => Ok(()),
        }
    }
}
