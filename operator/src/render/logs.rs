//! How much of a log volume the rotated log files take.

use crate::desired::text;
use nebula_crds::{Component, NebulaClusterSpec};

const USUAL_SIZE: u64 = 200 << 20;
/// A daemon keeps a file for each of INFO, WARNING and ERROR, and an error goes into all three.
const LEVELS: u64 = 3;

/// The settings of logrotate for one component.
#[derive(Debug, PartialEq)]
pub struct Rotation {
    /// How many old files are kept of each log.
    pub kept: u64,
    /// The size in bytes at which a file is rotated.
    pub size: u64,
}

impl Rotation {
    /// `None` without `spec.logRotate`.
    pub fn of(spec: &NebulaClusterSpec, component: Component) -> Option<Self> {
        let settings = spec.log_rotate.as_ref()?;
        let kept = settings.rotate.map_or(5, |count| count.try_into().unwrap_or(0));
        // Half of the volume stays free, for the copy that rotating makes and for what is written
        // between two runs.
        let volume = spec.daemon(component).log_volume_claim.as_ref().and_then(|it| it.bytes());
        let fitting = volume.map_or(USUAL_SIZE, |bytes| bytes / 2 / LEVELS / (kept + 1));
        let size = text(&settings.size).and_then(bytes).unwrap_or(fitting.clamp(1, USUAL_SIZE));
        Some(Self { kept, size })
    }

    /// The bytes that the INFO log alone comes to.
    pub fn bytes_kept(&self) -> u64 {
        self.size.saturating_mul(self.kept + 1)
    }
}

/// logrotate's units are powers of 1024.
fn bytes(size: &str) -> Option<u64> {
    let units = [("k", 10), ("M", 20), ("G", 30), ("", 0)];
    let (number, shift) =
        units.into_iter().find_map(|(unit, shift)| Some((size.strip_suffix(unit)?, shift)))?;
    Some(u64::from(number.parse::<u32>().ok()?) << shift)
}
