//! The path from a recorded process to its recorder: a [`handshake`] over a socket, then [`Shared`] memory.
//!
//! After the handshake the process needs no descriptor, so it may close them all.
#![allow(unsafe_code)]

pub mod handshake;
mod record;
mod ring;
mod shared;

pub use record::{Header, Kind, Location, Module};
pub use ring::{Receiver, Sender};
pub use shared::{Board, PULSE, Payload, Shared, Shortcut, Side};

/// The environment variables that carry options from `offtrace record`, or from the user, to the shim.
pub mod variable {
    pub const OUTPUT: &str = "OFFTRACE_OUTPUT";
    pub const HANG_AFTER: &str = "OFFTRACE_HANG_AFTER";
    pub const KILL_ON_HANG: &str = "OFFTRACE_KILL_ON_HANG";
    pub const LOCATE: &str = "OFFTRACE_LOCATE";
    pub const NO_DATA: &str = "OFFTRACE_NO_DATA";
    pub const MAX_SIZE: &str = "OFFTRACE_MAX_SIZE";
    /// Those of the above that the recorder acts on.
    pub const FOR_RECORDER: [&str; 5] = [OUTPUT, HANG_AFTER, KILL_ON_HANG, NO_DATA, MAX_SIZE];
    /// The abstract socket on which `offtrace record` starts recorders.
    pub const SOCKET: &str = "OFFTRACE_SOCKET";

    /// Where launchers put a job's id and a process's rank. The first that is set counts.
    pub const JOB: [&str; 4] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"];
    pub const RANK: [&str; 6] =
        ["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID"];
    /// Where they put the number of ranks.
    pub const RANKS: [&str; 5] =
        ["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];

    /// The value of a variable that is on or off.
    pub fn parse_switch(text: &str) -> Result<bool, String> {
        match text.trim().to_lowercase().as_str() {
            "1" | "true" | "yes" | "on" => Ok(true),
            "0" | "false" | "no" | "off" => Ok(false),
            _ => Err("expected 1 or 0".into()),
        }
    }
}

/// The context key by which the shim tells the recorder where the driver would write a core dump. It is not stored.
pub const CORE_DUMP: &str = "core";
