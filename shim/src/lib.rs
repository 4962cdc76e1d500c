//! `libofftrace.so`: the part of offtrace that lives inside the recorded program.
//!
//! The rules for being there:
//! - The program behaves as it would without us. No GPU work, no synchronisation, no module loaded early.
//! - No lock is held across a driver call.
//! - A call's entry is in shared memory before the driver sees the call.
//! - If recording fails, the program goes on, after one warning.
//! - Nothing happens until the first GPU call. A process without one only has its `dlsym` and its exit passed on.
//! - Cancellation is put off, except in the driver call of a short path.
//! - No descriptor stays open, and no signal reaches the program because of us.
#![allow(unsafe_code)]

/// The section for the code that programs run in their inner loops. It lies side by side, since each page of code that
/// the program comes back to only now and then costs a miss in the TLB, up to a microsecond in a virtual machine.
macro_rules! hot {
    () => {
        ".text.hot.offtrace"
    };
}

mod callbacks;
mod context;
mod counted;
mod doors;
mod files;
mod handles;
mod heap;
mod hook;
mod kernels;
mod launch;
mod live;
mod omp;
mod params;
mod pieces;
mod plain;
mod plan;
mod reuse;
mod session;
mod spawn;
mod stacks;
mod thread;
mod unwind;
mod watch;
