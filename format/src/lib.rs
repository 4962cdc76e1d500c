//! The `.trace` file, and the typed events that everything downstream sees. `docs/format.md` specifies the bytes.
#![forbid(unsafe_code)]

mod batch;
mod container;
mod events;
mod reader;
pub mod text;
mod timings;
mod writer;

pub use batch::Batch;
pub use events::*;
pub use reader::{Block, Calls, Trace};
pub use timings::Timings;
pub use writer::{Checkpoint, Reserve, Writer};

/// The version that this build writes, and the newest that it reads.
pub const VERSION: u32 = 1;

/// Why a trace cannot be read. Each message completes a sentence that starts with the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("does not exist")]
    Missing,
    #[error("cannot be read: {0}")]
    Io(std::io::Error),
    #[error("is not a regular file")]
    NotAFile,
    #[error("is empty")]
    Empty,
    #[error("is not an offtrace trace")]
    Foreign,
    #[error("was written by a newer offtrace (format {0}; this one reads up to {VERSION}), so upgrade to read it")]
    Newer(u32),
    #[error("has a record at byte {0} that is intact but unknown to this offtrace, so upgrade to read it")]
    Unknown(u64),
    #[error("is damaged at byte {offset}: {what}")]
    Damaged { offset: u64, what: &'static str },
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        if error.kind() == std::io::ErrorKind::NotFound { Error::Missing } else { Error::Io(error) }
    }
}
