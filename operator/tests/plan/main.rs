//! The planner and the renderer, on facts that are built by hand. No cluster runs.

mod budgets;
mod cluster;
mod notices;
mod platforms;
mod pods;
mod restarts;
mod rules;
mod suspend;
mod volumes;
mod waits;
