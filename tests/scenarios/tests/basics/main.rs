//! The operator's main work, with no fault in the way.

mod costs;
mod lifecycle;
mod links;
mod manual;
mod overshoot;
mod scaling;
mod settled;
mod surroundings;
