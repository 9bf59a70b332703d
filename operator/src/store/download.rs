//! Reads a backup back, and checks every piece on the way.

use std::{
    fs,
    num::NonZeroU64,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use rustix::fs::{Advice, fadvise};

use super::{
    Cause, Contents, Problem, Result, Store, blocking,
    format::{Digest, File, damaged},
};

impl Store {
    /// Writes a member's files under `data_paths`, over whatever an earlier try has left.
    pub async fn download(
        &self,
        backup: &str,
        member: &str,
        data_paths: &[PathBuf],
    ) -> Result<u64> {
        let contents = self.find(backup).await?;
        let list = self.list_path(&contents.name, member);
        let found = contents.members.iter().find(|it| it.name == member);
        let member = found.ok_or_else(|| damaged(&list, "the manifest does not name it"))?;
        let files = self.files_of(&contents.name, member).await?;
        self.progress.expect(member.bytes);

        let mut targets = Vec::with_capacity(files.len());
        for file in &files {
            let data_path = data_paths.get(file.data_path);
            let data_path =
                data_path.ok_or_else(|| damaged(&list, "it has too many data paths"))?;
            let target = data_path.join(&file.path);
            create(&target).map_err(|error| Problem::on_volume(&target, error))?;
            targets.push(target);
        }
        self.fetch(&member.name, &files, |index| Some(targets[index].clone())).await?;

        // The cluster starts next, and a node that lost power then must not bring up half a file.
        for data_path in data_paths.iter().filter(|path| path.exists()) {
            let synced = fs::File::open(data_path).and_then(|it| Ok(rustix::fs::syncfs(it)?));
            synced.map_err(|error| Problem::on_volume(data_path, error))?;
        }
        Ok(member.bytes)
    }

    /// Reads all of a backup, and writes nothing.
    pub async fn verify(&self, backup: &str) -> Result<Contents> {
        let contents = self.find(backup).await?;
        self.progress.expect(contents.bytes());
        for member in &contents.members {
            let files = self.files_of(&contents.name, member).await?;
            self.fetch(&member.name, &files, |_| None).await?;
        }
        Ok(contents)
    }

    /// `target` gives the place of the file with that index, if it is to be written.
    async fn fetch(
        &self,
        member: &str,
        files: &[File],
        target: impl Fn(usize) -> Option<PathBuf>,
    ) -> Result<()> {
        let pieces = files.iter().enumerate().flat_map(|(index, file)| {
            file.pieces
                .iter()
                .zip(file.ranges())
                .map(move |(digest, range)| (index, *digest, range))
        });
        let fetch_one = async |(index, digest, (offset, length)): (usize, Digest, (u64, u64))| {
            let (path, target) = (self.piece_path(digest), target(index));
            let fault = |fault: &str| {
                Cause::Damaged.because(format_args!(
                    "the file {} of {member} is damaged: its piece {path} {fault}; use another backup",
                    files[index].path
                ))
            };
            let bytes = match self.get(&path, length).await {
                Err(problem) if problem.cause == Cause::Damaged => {
                    return Err(fault("has been altered"));
                }
                found => found?.ok_or_else(|| fault("is missing"))?,
            };
            if (bytes.len() as u64) < length {
                return Err(fault("is cut short"));
            }
            if !blocking(move || write_if_intact(&bytes, digest, target, offset)).await? {
                return Err(fault("has been altered"));
            }
            self.progress.finish(length);
            Ok(())
        };
        stream::iter(pieces).map(fetch_one).buffer_unordered(self.concurrency).try_collect().await
    }
}

fn create(file: &Path) -> std::io::Result<()> {
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::File::create(file).map(drop)
}

/// Returns whether the piece has that checksum.
fn write_if_intact(
    bytes: &Bytes,
    digest: Digest,
    target: Option<PathBuf>,
    offset: u64,
) -> Result<bool> {
    let is_intact = Digest::of(bytes) == digest;
    if let Some(target) = target.filter(|_| is_intact) {
        let file = fs::File::options().write(true).open(&target);
        let written = file.and_then(|file| {
            file.write_all_at(bytes, offset)?;
            // The advice starts the writing to disk, which leaves little for the sync at the end.
            fadvise(&file, offset, NonZeroU64::new(bytes.len() as u64), Advice::DontNeed).ok();
            Ok(())
        });
        written.map_err(|error| Problem::on_volume(&target, error))?;
    }
    Ok(is_intact)
}
