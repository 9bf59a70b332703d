//! Why a backup or a restore failed. The cause becomes `status.reason`, and is kept for good.

use std::{fmt::Display, io, path::Path};

use serde::{Deserialize, Serialize};

use crate::live::chain;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub cause: Cause,
    pub message: String,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, strum::VariantNames,
)]
pub enum Cause {
    InvalidSpec,
    StoreUnreachable,
    StoreRefused,
    BucketNotFound,
    BackupNotFound,
    UnknownFormat,
    Damaged,
    VolumeError,
    CheckpointFailed,
    CheckpointMissing,
    /// The Job was killed, or stopped for so long that its lock may have expired.
    Interrupted,
    Stalled,
    Cancelled,
    UnsupportedCluster,
    ClusterChanged,
    AlreadyExists,
}

impl Cause {
    pub fn because(self, message: impl Display) -> Problem {
        Problem { cause: self, message: message.to_string() }
    }
}

impl Problem {
    pub fn on_volume(path: &Path, error: io::Error) -> Self {
        Cause::VolumeError.because(format_args!(
            "{}: {error}; check the volume's free space and permissions",
            path.display()
        ))
    }
}

impl From<object_store::Error> for Problem {
    fn from(error: object_store::Error) -> Self {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        let whole = chain(&error);
        // The service's answer can quote the access key, so only its error code is kept.
        let code = whole.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'));
        let code = code.map(|(code, _)| code);
        let detail = code.unwrap_or_else(|| whole.split('<').next().unwrap_or_default());
        match (&error, code) {
            (NotFound { .. }, _) | (_, Some("NoSuchBucket")) => {
                Cause::BucketNotFound.because(format_args!(
                    "the bucket does not exist ({detail}); create it, or correct `bucket`"
                ))
            }
            (PermissionDenied { .. } | Unauthenticated { .. }, _)
            | (_, Some("AccessDenied" | "InvalidAccessKeyId" | "SignatureDoesNotMatch")) => {
                Cause::StoreRefused.because(format_args!(
                    "the store refuses access ({detail}); correct the keys, or let them read, \
                     write, list and delete in the bucket"
                ))
            }
            _ => Cause::StoreUnreachable.because(format_args!(
                "the store cannot be used ({detail}); check its endpoint, region and certificate, \
                 or the volume's free space and permissions"
            )),
        }
    }
}
