//! A `libcuda.so.1` that needs no GPU. Each stream is a thread, and kernels are PTX that it interprets.
//!
//! It shares no code with offtrace, so that a wrong belief about CUDA has to be held twice to pass a test.
//! [`knobs`] lists the environment variables that make it another machine, or a broken one. It writes no core dumps.
#![allow(unsafe_code)]

#[macro_use]
mod entry;

mod contexts;
mod copies;
mod devices;
mod events;
mod graphs;
mod handles;
mod knobs;
mod launches;
mod lookup;
mod memory;
mod modules;
mod ptx;
mod queue;
mod space;
mod streams;
mod virtual_memory;
