//! The viewer as a user meets it: keys in, screens out.

mod harness;
mod large;
mod navigation;
mod rough;
mod screens;
mod synthetic;
