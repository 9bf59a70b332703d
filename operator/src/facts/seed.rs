//! The two Jobs that copy the catalogue to the volume of a new metad.

use std::net::IpAddr;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SeedJobs {
    /// It runs beside the first metad, and offers that one's files.
    pub sender: Option<SeedJob>,
    /// It runs where the new metad may, and fetches them.
    pub receiver: Option<SeedJob>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SeedJob {
    /// Its pod does not run, for this reason if one is known.
    Starting(Option<String>),
    Running(IpAddr),
    Done,
    Failed(String),
    BeingDeleted,
}
