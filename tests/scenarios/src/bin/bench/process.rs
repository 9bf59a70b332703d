//! What the kernel says that a process has used.

use std::fs;

use anyhow::{Context, Result};

/// Of all its threads, past and present. The kernel counts in hundredths.
pub(crate) fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, fields) = stat.rsplit_once(')').context("unreadable stat")?;
    let user_and_system = fields.split_whitespace().skip(11).take(2).map(str::parse::<f64>);
    Ok(user_and_system.sum::<Result<f64, _>>()? / 100.0)
}

/// Of the calling thread.
pub(crate) fn own_thread_seconds() -> Result<f64> {
    let stat = fs::read_to_string("/proc/thread-self/schedstat")?;
    let nanoseconds = stat.split_whitespace().next().context("unreadable schedstat")?;
    Ok(nanoseconds.parse::<f64>()? / 1e9)
}

/// `VmRSS` is the resident memory, and `VmHWM` its peak.
pub(crate) fn mebibytes(pid: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find(|line| line.starts_with(field));
    let kibibytes = line.and_then(|line| line.split_whitespace().nth(1));
    Ok(kibibytes.context("the operator has ended")?.parse::<f64>()? / 1024.0)
}
