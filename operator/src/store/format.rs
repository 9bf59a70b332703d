//! Format 1, which every later release must read. All of it is outside input when it comes back.

use std::{collections::BTreeSet, fmt};

use jiff::Timestamp;
use nebula_crds::Component;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{Cause, Problem, Result, Store};

/// Files are cut into pieces of this size. A piece fits in memory and in one request, so it is read
/// once, and an upload that was killed loses no more than the pieces that were on their way.
pub const PIECE_BYTES: u64 = 8 << 20;
pub(super) const MANIFEST: &str = "manifest.json";
/// The manifest without the members' lists, from the checkpoint until the backup is complete.
pub(super) const DRAFT: &str = "draft.json";
pub(super) const LIST_ENDING: &str = ".jsonl";

const FORMAT: u32 = 1;
const MOST_MANIFEST_BYTES: u64 = 8 << 20;
/// Room for about 200,000 files on one host.
const MOST_LIST_BYTES: u64 = 48 << 20;

/// What a backup holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    pub name: String,
    pub taken_at: Timestamp,
    pub nebula_version: String,
    /// The fields of the NebulaCluster's spec that a restore brings back.
    pub spec: Value,
    /// What it does not bring back, for people.
    pub warnings: Vec<String>,
    pub spaces: Vec<SpaceInfo>,
    /// One metad, and every registered storaged.
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpaceInfo {
    pub id: i32,
    pub name: String,
    pub partitions: usize,
    pub replica_factor: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    /// `metad`, or such as `storaged-2`.
    pub name: String,
    /// Its name in the catalogue, as `host:port`.
    pub address: String,
    /// Set in zone mode.
    pub zone: Option<String>,
    /// The number of its data paths.
    pub data_paths: usize,
    /// The ids of the spaces that it has copies of. The catalogue is space 0.
    pub spaces: Vec<i32>,
    /// The size of its files.
    pub bytes: u64,
    /// The checksum of its list of files. A draft has none.
    pub list: Option<Digest>,
}

impl Member {
    pub fn name_of(component: Component, ordinal: u32) -> String {
        match component {
            Component::Storaged => format!("{component}-{ordinal}"),
            _ => component.to_string(),
        }
    }

    /// `None` for the metad.
    pub fn ordinal(&self) -> Option<u32> {
        crate::names::ordinal_after(Component::Storaged.name(), &self.name)
    }
}

impl Contents {
    pub fn bytes(&self) -> u64 {
        self.members.iter().fold(0, |sum, member| sum.saturating_add(member.bytes))
    }

    pub(super) fn encode(&self) -> String {
        let backup = json!(self).to_string();
        let digest = Digest::of(backup.as_bytes());
        format!("{{\"format\":{FORMAT},\"sha256\":\"{digest}\",\"backup\":{backup}}}\n")
    }

    fn decode(path: &Path, bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            format: u32,
            sha256: Option<Digest>,
            #[serde(borrow)]
            backup: Option<&'a RawValue>,
        }
        let envelope: Envelope<'_> =
            serde_json::from_slice(bytes).map_err(|it| damaged(path, it))?;
        if envelope.format != FORMAT {
            return Err(Cause::UnknownFormat.because(format_args!(
                "{path} has format {}, and this operator reads format {FORMAT}; upgrade it",
                envelope.format
            )));
        }
        let backup = envelope.backup.map(RawValue::get).unwrap_or_default();
        if envelope.sha256 != Some(Digest::of(backup.as_bytes())) {
            return Err(damaged(path, "its checksum does not match"));
        }
        let contents: Self = serde_json::from_str(backup).map_err(|it| damaged(path, it))?;
        let names: BTreeSet<_> = contents.members.iter().map(|member| &member.name).collect();
        let others: Vec<_> = contents.members.iter().filter(|it| it.ordinal().is_none()).collect();
        if names.len() < contents.members.len() || !others.iter().map(|it| &it.name).eq(["metad"]) {
            return Err(damaged(path, "it must list one metad, and each storaged once"));
        }
        Ok(contents)
    }
}

/// One line of a member's list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct File {
    /// The index of the data path that it is under.
    pub(super) data_path: usize,
    /// Its place there, such as `nebula/1/data/000012.sst`.
    pub(super) path: String,
    pub(super) size: u64,
    /// The volume, inode and time of change that it had. While they are the same, so is the file.
    pub(super) stamp: String,
    pub(super) pieces: Vec<Digest>,
}

impl File {
    /// The offset and length of each piece.
    pub(super) fn ranges(&self) -> impl Iterator<Item = (u64, u64)> + use<> {
        let size = self.size;
        (0..size.div_ceil(PIECE_BYTES))
            .map(move |index| (index * PIECE_BYTES, PIECE_BYTES.min(size - index * PIECE_BYTES)))
    }

    /// Whether the path has only plain names, under the folder of a space.
    pub(super) fn has_plain_path(&self) -> bool {
        let is_plain = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        let names: Vec<_> = self.path.split('/').collect();
        matches!(names[..], ["nebula", _, "data" | "wal", _, ..]) && names.into_iter().all(is_plain)
    }
}

pub(super) fn encode_list(files: &[File]) -> String {
    files.iter().map(|file| format!("{}\n", json!(file))).collect()
}

/// A SHA-256 checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest([u8; 32]);

impl Digest {
    pub(super) fn of(bytes: &[u8]) -> Self {
        let mut digest = [0; 32];
        digest.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref());
        Self(digest)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> std::result::Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

pub(super) fn damaged(path: &Path, fault: impl fmt::Display) -> Problem {
    Cause::Damaged.because(format_args!("{path} is damaged: {fault:.300}; use another backup"))
}

impl Store {
    pub(super) fn piece_path(&self, digest: Digest) -> Path {
        let name = digest.to_string();
        self.path(["pieces", &name[..2], &name])
    }

    /// The checksum of the piece at `path`. `None` for any other object.
    pub(super) fn piece_at(&self, path: &Path) -> Option<Digest> {
        let digest = Digest::try_from(path.filename()?.to_owned()).ok()?;
        (self.piece_path(digest) == *path).then_some(digest)
    }

    pub(super) fn list_path(&self, backup: &str, member: &str) -> Path {
        self.path(["backups", backup, &format!("{member}{LIST_ENDING}")])
    }

    /// Reads the manifest or the draft. `None` if the backup has none.
    pub(super) async fn read_contents(&self, backup: &str, file: &str) -> Result<Option<Contents>> {
        let path = self.path(["backups", backup, file]);
        let bytes = self.get(&path, MOST_MANIFEST_BYTES).await?;
        let contents = bytes.map(|bytes| Contents::decode(&path, &bytes)).transpose()?;
        // The name in the store is the one that counts, should someone have renamed the folder.
        Ok(contents.map(|contents| Contents { name: backup.into(), ..contents }))
    }

    /// A list and its checksum. `None` if there is none.
    pub(super) async fn read_list(&self, path: &Path) -> Result<Option<(Vec<File>, Digest)>> {
        let Some(bytes) = self.get(path, MOST_LIST_BYTES).await? else { return Ok(None) };
        let files = serde_json::Deserializer::from_slice(&bytes).into_iter::<File>();
        let files =
            files.collect::<std::result::Result<Vec<_>, _>>().map_err(|it| damaged(path, it))?;
        for file in &files {
            if !file.has_plain_path() || file.pieces.len() as u64 != file.size.div_ceil(PIECE_BYTES)
            {
                return Err(damaged(path, format!("{:?} cannot be a database's file", file.path)));
            }
        }
        Ok(Some((files, Digest::of(&bytes))))
    }

    /// The files of a member of a complete backup.
    pub(super) async fn files_of(&self, backup: &str, member: &Member) -> Result<Vec<File>> {
        let path = self.list_path(backup, &member.name);
        match self.read_list(&path).await? {
            Some((files, digest)) if member.list == Some(digest) => Ok(files),
            Some(_) => Err(damaged(&path, "its checksum does not match the manifest")),
            None => Err(damaged(&path, "it is missing")),
        }
    }
}
