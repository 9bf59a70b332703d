//! What a user does to a running cluster besides scaling.
//!
//! A stage is costly, so each test plays several stories on one, mostly side by side on clusters
//! of their own.

mod accounts;
mod admission;
mod bad_templates;
mod budgets;
mod checker;
mod config;
mod drains;
mod lost_members;
mod members;
mod overlaps;
mod platforms;
mod refusals;
mod restarts;
mod roll;
mod setup;
mod suspend;
mod user;
mod volumes;

/// Plays stories side by side and to their ends, then fails with the name of each that failed.
macro_rules! play {
    ($($story:expr),+ $(,)?) => {{
        use futures::FutureExt;
        let stories = [$($story.map(|end| (stringify!($story), end)).boxed_local()),+];
        let ends = futures::future::join_all(stories).await.into_iter();
        let failures: Vec<_> =
            ends.filter_map(|(story, end)| Some(format!("{story}: {:#}", end.err()?))).collect();
        if failures.is_empty() { Ok(()) } else { Err(anyhow::anyhow!(failures.join("\n\n"))) }
    }};
}
use play;
