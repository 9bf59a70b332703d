//! What backups, restores and schedules have in common.
//!
//! Each has a controller of its own. A pass reads the object and what it needs, hands that to a
//! pure `decide`, and then writes. A pass that moves the ledger to another stage writes nothing
//! else. So every write follows from a ledger that is stored already, and a pass may end anywhere.

mod object;
pub mod saved_spec;
mod status;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
pub use object::{FINALIZER, Object, path_of};
pub use status::{Activity, StatusWriter};

use crate::{
    job::{JobState, Phase},
    live::{
        Shared,
        api::{ApiError, cluster_path},
        cache::Key,
        fold::ClusterObject,
    },
    names::is_object_name,
    store::{Cause, Problem},
};

/// Work that gets no further for this long fails, so that it does not hold a cluster for good.
pub const LONGEST_STANDSTILL: Duration = Duration::from_mins(30);
/// The time between passes while Jobs run.
pub const POLL: Duration = Duration::from_secs(1);
/// The same while something is awaited that takes a person, or long.
pub const SLOW_POLL: Duration = Duration::from_secs(5);

pub struct Context {
    pub shared: Arc<Shared>,
    /// The image of the Jobs.
    pub image: String,
    /// The value of `--nebula-object-selector`.
    pub selector: String,
}

impl Context {
    /// A cluster as the API server has it now. `None` if there is none that we may read.
    pub async fn cluster(
        &self,
        (namespace, name): &Key,
    ) -> Result<Option<ClusterObject>, ApiError> {
        if !is_object_name(namespace) || !is_object_name(name) {
            return Ok(None);
        }
        match self.shared.api.get(&cluster_path(namespace, name)).await {
            Err(ApiError { code: 403 | 404, .. }) => Ok(None),
            answer => Ok(Some(ClusterObject::of(answer?.parse()?))),
        }
    }
}

/// Why some Jobs get no further, if that is known.
pub fn obstacle<'a>(jobs: impl IntoIterator<Item = (&'a String, &'a JobState)>) -> Option<String> {
    jobs.into_iter().find_map(|(step, job)| match &job.phase {
        Phase::Starting(Some(cause)) => Some(format!("its Job for `{step}` waits: {cause}")),
        Phase::Silent => Some(format!("its Job for `{step}` is silent, or its log cannot be read")),
        _ => None,
    })
}

/// The failure of work whose last progress was at `since`, if that is too long ago.
pub fn standstill(since: Timestamp, now: Timestamp, last_message: &str) -> Option<Problem> {
    let minutes = LONGEST_STANDSTILL.as_secs() / 60;
    (now.duration_since(since).as_secs() > LONGEST_STANDSTILL.as_secs().cast_signed()).then(|| {
        Cause::Stalled.because(format_args!("no progress for {minutes} minutes: {last_message}"))
    })
}
