//! The Jobs of backups and restores: what one is asked, the program in it, and how it is followed.
//!
//! A Job runs the operator's own image, and gets its task as an argument. It prints its progress
//! each second, and leaves its outcome as the container's termination message. It needs no right in
//! Kubernetes, and only Jobs ever see a store's keys.

mod follow;
mod mounts;
pub mod program;
mod render;
mod task;

pub use follow::{JobState, Jobs, Phase};
pub use mounts::{DataMounts, PodSecurity};
pub use render::{Blueprint, Runner, operator_image};
pub use task::{Checkpoint, Daemon, Report, Task, TlsFiles, Work};
