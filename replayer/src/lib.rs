//! Re-executes a trace on a GPU, without the program.
//!
//! The [`supervisor`] runs each [`attempt`] in a child process and watches it through a shared [`board`].
//! [`replay`] decides which attempts to make, and what they prove.

pub mod attempt;
mod board;
mod culprit;
mod plan;
mod report;
mod supervisor;
mod timings;
mod verdict;

pub use culprit::{Culprit, Located};
pub use plan::Stop;
pub use report::{Finding, Readbacks, Report};
pub use verdict::{Options, Progress, replay};
