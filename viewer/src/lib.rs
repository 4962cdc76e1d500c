//! The timeline viewer, and the words for what a call does, which `stats` and `export` share with it.
#![forbid(unsafe_code)]

pub mod activity;
