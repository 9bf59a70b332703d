//! Sends one member's checkpoints to the store.

use std::{collections::HashMap, fs, os::unix::fs::FileExt, path::PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::{
    Cause, Problem, Result, Store, blocking,
    checkpoints::{scan, source_of},
    format::{Digest, File, encode_list},
};

/// Asking whether the store has a piece takes no memory, so more of that goes on at once.
const LOOKUPS_AT_ONCE: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Uploaded {
    pub bytes: u64,
    /// Those of them that the store lacked.
    pub sent: u64,
}

/// One piece of a file on the volume.
struct Piece {
    source: PathBuf,
    offset: u64,
    length: u64,
    /// Its checksum, if an earlier backup has read this very file.
    known: Option<Digest>,
}

impl Store {
    /// Sends the pieces that the store lacks, and then the member's list. `volume` tells its
    /// volumes from any others, such as those that it had before a rebuild.
    pub async fn upload(
        &self,
        backup: &str,
        member: &str,
        volume: &str,
        data_paths: &[PathBuf],
    ) -> Result<Uploaded> {
        let list = self.list_path(backup, member);
        // An earlier run was killed after it had sent everything, perhaps with the checkpoint gone.
        if let Some((files, _)) = self.read_list(&list).await? {
            return Ok(Uploaded { bytes: files.iter().map(|file| file.size).sum(), sent: 0 });
        }
        let mut files = scan(data_paths, backup, volume)?;
        self.reuse_checksums(member, &mut files).await?;
        let bytes = files.iter().map(|file| file.size).sum();
        self.progress.expect(bytes);

        let pieces = files.iter().flat_map(|file| {
            file.ranges().enumerate().map(move |(index, (offset, length))| Piece {
                source: source_of(data_paths, backup, file),
                offset,
                length,
                known: file.pieces.get(index).copied(),
            })
        });
        let memory = Semaphore::new(self.concurrency);
        let sends = stream::iter(pieces).map(|piece| self.send(piece, &memory));
        let outcomes: Vec<_> = sends.buffered(LOOKUPS_AT_ONCE).try_collect().await?;

        let mut digests = outcomes.iter().map(|(digest, _)| *digest);
        for file in &mut files {
            file.pieces = digests.by_ref().take(file.ranges().count()).collect();
        }
        self.put(&list, encode_list(&files)).await?;
        Ok(Uploaded { bytes, sent: outcomes.iter().map(|(_, sent)| sent).sum() })
    }

    /// Takes the checksums of unchanged files from the newest backup, so that they are not read
    /// again. A file's name says nothing: RocksDB numbers its files from the start on every volume.
    async fn reuse_checksums(&self, member: &str, files: &mut [File]) -> Result<()> {
        let earlier = async {
            let contents = self.find(super::LATEST).await?;
            match contents.members.iter().find(|it| it.name == member) {
                Some(member) => self.files_of(&contents.name, member).await,
                None => Ok(Vec::new()),
            }
        };
        let earlier = match earlier.await {
            Err(problem) if problem.cause == Cause::StoreUnreachable => return Err(problem),
            // With no backup, or a damaged one, every file is read.
            earlier => earlier.unwrap_or_default(),
        };
        let mut earlier: HashMap<_, _> =
            earlier.into_iter().map(|it| ((it.path, it.size, it.stamp), it.pieces)).collect();
        for file in files {
            let identity = (file.path.clone(), file.size, file.stamp.clone());
            file.pieces = earlier.remove(&identity).unwrap_or_default();
        }
        Ok(())
    }

    /// Returns the piece's checksum, and how many bytes were sent.
    async fn send(&self, piece: Piece, memory: &Semaphore) -> Result<(Digest, u64)> {
        let Piece { source, offset, length, known } = piece;
        let is_stored = async |digest| {
            Ok::<_, Problem>(self.size_of(&self.piece_path(digest)).await? == Some(length))
        };
        let outcome = match known {
            Some(digest) if is_stored(digest).await? => (digest, 0),
            _ => {
                let _turn = memory.acquire().await;
                // Allocated on this thread, because the allocator keeps freed memory for each one.
                let mut bytes = vec![0; length as usize];
                let (digest, bytes) = blocking(move || {
                    let read =
                        fs::File::open(&source).and_then(|it| it.read_exact_at(&mut bytes, offset));
                    read.map_err(|error| Problem::on_volume(&source, error))?;
                    Ok((Digest::of(&bytes), bytes))
                })
                .await?;
                if is_stored(digest).await? {
                    (digest, 0)
                } else {
                    self.put(&self.piece_path(digest), bytes).await?;
                    (digest, length)
                }
            }
        };
        self.progress.finish(length);
        Ok(outcome)
    }
}
