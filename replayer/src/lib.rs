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

/// The call as it was before it returned, which a model takes to have done what it was asked unless it was refused.
fn unreturned(mut call: format::Call) -> format::Call {
    call.end_ns = None;
    std::sync::Arc::make_mut(&mut call.body).result.take_if(|result| result.is_fault());
    call
}
