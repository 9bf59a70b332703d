//! A Kubernetes operator for NebulaGraph.
//!
//! ```text
//! observe  ->  plan  ->  execute  ->  report
//!  facts       pure      API and      status, events,
//!              function  meta calls   metrics
//! ```
//!
//! A module imports only those that come before it here: `names`, `kind` and `words`, `desired`,
//! `facts`, `render`, `plan`, `report`, `pass`, `live`, `store`, `job`, `transfer`, `backup`,
//! `restore`, `schedule`, `autoscaler`, `load`, `controller`, `cli`.
//! The exception is `live`, which starts Jobs for a new metad.
//!
//! The library exists for this crate's two programs and the tests. It is not an API, and any
//! release may change it. Build on `nebula-crds` and `nebula-meta-client`, which stay compatible.

#![allow(missing_docs, reason = "nothing here is public beyond the workspace")]

#[doc(hidden)]
pub mod autoscaler;
#[doc(hidden)]
pub mod backup;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod controller;
#[doc(hidden)]
pub mod desired;
#[doc(hidden)]
pub mod facts;
#[doc(hidden)]
pub mod job;
#[doc(hidden)]
pub mod kind;
#[doc(hidden)]
pub mod live;
#[doc(hidden)]
pub mod load;
#[doc(hidden)]
pub mod names;
#[doc(hidden)]
pub mod pass;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod render;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod restore;
#[doc(hidden)]
pub mod schedule;
#[doc(hidden)]
pub mod store;
#[doc(hidden)]
pub mod transfer;
#[doc(hidden)]
pub mod words;
