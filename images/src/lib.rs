//! Device code and what can be learnt from it, without a GPU.
#![forbid(unsafe_code)]

pub mod coredump;
mod extent;
mod lines;

pub use extent::{Window, extent};
pub use lines::SourceLine;
