//! What the shim adds to the bare calls. These types are part of the trace format: only append variants.

use crate::content::{Content, Digest};
use crate::{Handle, KernelId, Region};
use serde::{Deserialize, Serialize};

/// Names an earlier call that carries [`Note::Issued`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ticket(pub u64);

/// Something that the shim saw at one call.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Note {
    /// What host memory held when the call could first read it.
    Upload { region: Region, content: Content },
    /// Host memory changed while earlier work could still read it.
    LateWrite(LateWrite),
    /// What a download had delivered when the call returned. `issued` is `None` if this call made the download.
    Download { region: Region, digest: Digest, issued: Option<Ticket> },
    /// The call queued work on host memory, and later notes may refer to it.
    Issued(Ticket),
    /// The primary context of a device, which the program got through a private interface.
    PrimaryContext { context: Handle, device: i32 },
    /// A function that the program got through a private interface.
    Function { function: Handle, module: Handle, name: String },
    /// The GPU may read this host memory, and the shim is not following every write to it.
    Unwatched(Region),
    /// The call handed the driver a host function. Each run of that function is a call with this ticket.
    Callback(Ticket),
    /// The function of a library's kernel, which the program got from a graph's node or a private interface.
    KernelFunction { function: Handle, kernel: Handle },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LateWrite {
    pub region: Region,
    pub content: Content,
    /// The oldest unfinished work that could read the region.
    pub pending: Ticket,
    /// What the region held before, if a kernel may have been the writer rather than the host.
    pub before: Option<Content>,
    /// The change came while the call was waiting, not before it.
    pub during: bool,
}

/// A kernel as launches see it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Kernel {
    /// The symbol, still mangled.
    pub name: String,
    /// Offset and size of each parameter. `None` if neither the driver nor the image told.
    pub params: Option<Vec<(u32, u32)>>,
}

/// Something that the shim says once, apart from any call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    Kernel(KernelId, Kernel),
    /// A property of the process, the driver or a device. `docs/format.md` lists the keys.
    Context {
        key: String,
        value: String,
    },
    /// The program was given an entry point that is newer than the table, so its calls are missing.
    UnknownEntryPoint(String),
}
