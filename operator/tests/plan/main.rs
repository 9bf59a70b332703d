//! The planner and the renderer, on facts that are built by hand. No cluster runs.

mod accounts;
mod budgets;
mod cluster;
mod notices;
mod platforms;
mod pods;
mod restarts;
mod rules;
mod spaces;
mod suspend;
mod volumes;
mod waits;
