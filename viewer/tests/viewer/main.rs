//! The viewer as a user meets it: keys in, screens out.

mod harness;
mod large;
#[path = "../../../tests/e2e/hostile/mangle.rs"]
mod mangle;
mod navigation;
mod rough;
mod screens;
mod synthetic;
