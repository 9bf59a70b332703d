//! The Jobs of backups, restores and new metads: their tasks, their program, and how they are followed.
//!
//! A Job runs the operator's own image, and gets its task as an argument. It prints its progress
//! each second, and leaves its outcome as the container's termination message. It needs no right in
//! Kubernetes, and only Jobs ever see a store's keys.

mod follow;
mod image;
mod mounts;
pub mod program;
mod render;
mod task;

pub use follow::{JobState, Jobs, Phase};
pub use image::{ImageSource, operator_image};
pub use mounts::{DataMounts, PodSecurity};
pub use render::{Blueprint, Runner};
pub use task::{Checkpoint, Daemon, Report, Task, TlsFiles, Work};
