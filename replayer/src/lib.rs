//! Re-executes a trace on a GPU, without the program.
//!
//! The [`supervisor`] runs each [`attempt`] in a child process and watches it through a shared [`board`].
//! [`replay`] decides which attempts to make, and what they prove.

pub mod attempt;
mod board;
mod chaos;
mod culprit;
pub mod minimize;
mod plan;
mod report;
mod runner;
mod sanitizer;
mod search;
mod supervisor;
mod timings;
mod verdict;

pub use chaos::{NUDGES, Nudge};
pub use culprit::{Culprit, Located};
pub use plan::Stop;
pub use report::{Finding, Readbacks, Report};
pub use runner::{Progress, Trial, trial};
pub use verdict::{Options, replay};
