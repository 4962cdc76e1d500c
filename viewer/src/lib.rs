//! The timeline viewer.
//!
//! A [`Run`] holds a trace and its index. The [`App`] holds what the user has chosen, and the panels draw both.
#![forbid(unsafe_code)]

mod app;
mod arguments;
mod diagnosis;
mod history;
mod index;
mod job;
mod panels;
mod query;
mod run;
mod source;
mod terminal;
mod window;

pub use app::App;
pub use diagnosis::{Diagnose, Diagnosis, Finding, Spot};
pub use run::Run;
pub use terminal::show;
