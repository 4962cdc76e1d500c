//! Re-executes a trace on a GPU, without the program.
//!
//! From the inside out: an [`attempt`] makes the calls once, in a process of its own. The `supervisor` starts it with a
//! `plan` and watches it through a shared `board`. The `runner` repeats an attempt that failed for reasons of our own.
//! The `search` decides which runs to make, `chaos` how to perturb them, and the `verdict` what they prove.

pub mod attempt;
mod board;
mod chaos;
mod culprit;
mod doubt;
pub mod minimize;
mod options;
mod plan;
mod report;
mod runner;
mod sanitizer;
mod search;
mod supervisor;
mod timings;
mod verdict;

pub use chaos::Nudge;
pub use culprit::{Culprit, Located};
pub use options::Options;
pub use plan::Stop;
pub use report::{Finding, Readbacks, Report};
pub use runner::Progress;
pub use verdict::{replay, require_data};

/// The call as it was before it returned, which a model takes to have done what it was asked unless it was refused.
fn unreturned(mut call: format::Call) -> format::Call {
    call.end_ns = None;
    std::sync::Arc::make_mut(&mut call.body).result.take_if(|result| result.is_fault());
    call
}
