//! A trace as a model of allocations, streams and happens-before, and what can be concluded from it without a GPU.
#![forbid(unsafe_code)]

mod allocations;
mod model;
mod recorded;

pub use allocations::{Allocation, Allocations};
pub use model::{KernelRun, Model, Step};
pub use recorded::{Failure, Outcome, Recorded};
