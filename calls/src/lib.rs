//! What offtrace knows about each entry point.
//!
//! [`cuda`] holds the generated signatures and `table.txt` their meaning. Together they make one [`Row`] per call,
//! which drives the shim's [`capture`], the [`View`] that decodes and prints a call, and the replayer.
#![forbid(unsafe_code)]

pub mod capture;
pub mod content;
pub mod ctype;
pub mod cuda;
pub mod graphs;
mod ids;
pub mod near;
pub mod notes;
pub mod omp;
pub mod op;
pub mod order;
pub mod passed;
mod print;
mod region;
pub mod shape;
mod status;
mod table;
mod value;

pub use ids::{Address, CallId, CallIndex, Handle, KernelId, StackId, ThreadId};
pub use region::Region;
pub use status::Status;
pub use table::{Class, Row, fingerprint, rows};
pub use value::{Value, View};
