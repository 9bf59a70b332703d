//! Scaling storage through faults, refusals and changes of mind.
//!
//! Each test plays several stories side by side on one stage, each in a namespace of its own.

/// Plays the stories at once, and fails with the name and the error of each that fails.
macro_rules! play {
    ($($story:expr),+ $(,)?) => {{
        use futures::FutureExt;
        crate::scene::play(vec![$((stringify!($story), $story.boxed_local())),+]).await
    }};
}

mod change_of_mind;
mod jobs;
mod leaving;
mod metad;
mod pending;
mod refusals;
mod scene;
mod settings;
mod strangers;
