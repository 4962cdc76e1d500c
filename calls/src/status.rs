//! What a call returned.

use serde::{Deserialize, Serialize};
use std::fmt;

/// A `CUresult`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Status(pub i32);

macro_rules! results {
    ($($name:ident = $code:literal,)*) => {
        impl Status {
            $(pub const $name: Status = Status($code);)*

            fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($code => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}
include!("cuda/results.in");

impl Status {
    pub fn is_ok(self) -> bool {
        self == Status::CUDA_SUCCESS
    }

    /// Whether device work failed and ruined its context, so that every later call repeats the error.
    pub fn is_fault(self) -> bool {
        matches!(
            self,
            Status::CUDA_ERROR_ILLEGAL_ADDRESS
                | Status::CUDA_ERROR_LAUNCH_TIMEOUT
                | Status::CUDA_ERROR_ASSERT
                | Status::CUDA_ERROR_HARDWARE_STACK_ERROR
                | Status::CUDA_ERROR_ILLEGAL_INSTRUCTION
                | Status::CUDA_ERROR_MISALIGNED_ADDRESS
                | Status::CUDA_ERROR_INVALID_ADDRESS_SPACE
                | Status::CUDA_ERROR_INVALID_PC
                | Status::CUDA_ERROR_LAUNCH_FAILED
                | Status::CUDA_ERROR_TENSOR_MEMORY_LEAK
                | Status::CUDA_ERROR_CONTAINED
                | Status::CUDA_ERROR_ECC_UNCORRECTABLE
                | Status::CUDA_ERROR_NVLINK_UNCORRECTABLE
                | Status::CUDA_ERROR_EXTERNAL_DEVICE
                | Status::CUDA_ERROR_MPS_CLIENT_TERMINATED
        )
    }

    /// Whether this is an ordinary answer to a question ("not yet", "already done") rather than a failure.
    pub fn is_answer(self) -> bool {
        matches!(
            self,
            Status::CUDA_SUCCESS
                | Status::CUDA_ERROR_NOT_READY
                | Status::CUDA_ERROR_DEINITIALIZED
                | Status::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
        )
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "error {}", self.0),
        }
    }
}
