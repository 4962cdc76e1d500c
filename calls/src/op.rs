//! What a call does, in terms that do not depend on which of its many variants the program used.

mod decode;

use crate::cuda::{STREAM_LEGACY, STREAM_PER_THREAD};
use crate::omp::Action;
use crate::{Address, Handle, KernelId, Region, Value};

/// Where an allocation lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Device,
    /// From a stream-ordered pool, or a graph's own memory.
    Pool,
    Managed,
    Pinned,
    /// The program's own memory, pinned with `cuMemHostRegister`.
    Registered,
    /// Addresses without memory, from `cuMemAddressReserve`.
    Reserved,
    /// Memory within reserved addresses, from `cuMemMap`.
    Mapped,
    /// A variable of a module.
    Global,
    ManagedGlobal,
}

impl Space {
    /// Whether the host and the GPU can both read and write it.
    pub fn is_shared(self) -> bool {
        self.is_managed() || matches!(self, Space::Pinned | Space::Registered)
    }

    pub fn is_managed(self) -> bool {
        matches!(self, Space::Managed | Space::ManagedGlobal)
    }
}

/// How a call's type declares one side of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declared {
    Host,
    Device,
    /// Either: the driver tells from the address.
    Unified,
}

/// Declares the verbs without operands from their words. After the `;` come the words for the others.
macro_rules! verbs {
    ($($word:literal $verb:ident,)* ; $($other:literal => $value:expr,)*) => {
        /// The verbs of `table.txt`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Verb {
            $($verb,)*
            Offload(Action),
            Alloc(Space),
            /// Its destination, then its source.
            Copy(Declared, Declared),
        }

        impl Verb {
            pub(crate) fn parse(word: &str) -> Verb {
                match word {
                    $($word => Verb::$verb,)*
                    $($other => $value,)*
                    _ => panic!("unknown verb {word}"),
                }
            }
        }
    };
}
verbs! {
    "" None, "init" Init, "share" Share, "destroy" Destroy, "host-function" HostFunction,
    "retain-primary" RetainPrimary, "release-primary" ReleasePrimary, "reset-primary" ResetPrimary,
    "create-context" CreateContext, "destroy-context" DestroyContext,
    "set-context" SetContext, "push-context" PushContext, "pop-context" PopContext,
    "load" Load, "unload" Unload, "get-function" GetFunction,
    "free" Free, "unmap" Unmap, "unreserve" Unreserve,
    "launch" Launch, "launch-graph" LaunchGraph, "callback" Callback, "fill" Fill, "work" Work,
    "copy-batch" CopyBatch, "described-work" DescribedWork,
    "create-stream" CreateStream, "destroy-stream" DestroyStream, "destroy-event" DestroyEvent,
    "record" Record, "record-context" RecordContext, "hold-stream" HoldStream, "hold-context" HoldContext,
    "wait-context" WaitContext, "wait-stream" WaitStream, "wait-event" WaitEvent,
    "poll-stream" PollStream, "poll-event" PollEvent,
    "begin-capture" BeginCapture, "end-capture" EndCapture, "capture-info" CaptureInfo,
    "clone-graph" CloneGraph, "update-graph" UpdateGraph, "destroy-graph" DestroyGraph, "child-graph" ChildGraph,
    "add-node" AddNode, "add-free-node" AddFreeNode, "set-node" SetNode, "enable-node" EnableNode,
    "destroy-node" DestroyNode, "list-nodes" ListNodes, "find-node" FindNode,
    ;
    "offload-register" => Verb::Offload(Action::Register),
    "offload-region" => Verb::Offload(Action::Region),
    "offload-enter" => Verb::Offload(Action::Enter),
    "offload-exit" => Verb::Offload(Action::Exit),
    "offload-update" => Verb::Offload(Action::Update),
    "offload-routine" => Verb::Offload(Action::Routine),
    "offload-outline" => Verb::Offload(Action::Outline),
    "alloc-device" => Verb::Alloc(Space::Device),
    "alloc-pool" => Verb::Alloc(Space::Pool),
    "alloc-managed" => Verb::Alloc(Space::Managed),
    "alloc-pinned" => Verb::Alloc(Space::Pinned),
    "alloc-registered" => Verb::Alloc(Space::Registered),
    "alloc-reserved" => Verb::Alloc(Space::Reserved),
    "alloc-mapped" => Verb::Alloc(Space::Mapped),
    "alloc-global" => Verb::Alloc(Space::Global),
    "alloc-managed-global" => Verb::Alloc(Space::ManagedGlobal),
    "copy" => Verb::Copy(Declared::Unified, Declared::Unified),
    "copy-from-host" => Verb::Copy(Declared::Device, Declared::Host),
    "copy-to-host" => Verb::Copy(Declared::Host, Declared::Device),
    "copy-on-device" => Verb::Copy(Declared::Device, Declared::Device),
}

impl Verb {
    pub fn is_poll(self) -> bool {
        matches!(self, Verb::PollStream | Verb::PollEvent)
    }

    /// Whether the call's only purpose is to learn that earlier work has finished.
    pub fn is_wait(self) -> bool {
        self.is_poll() || matches!(self, Verb::WaitContext | Verb::WaitStream | Verb::WaitEvent)
    }

    /// Whether the call gives the GPU something to do.
    pub fn is_work(self) -> bool {
        use Verb::*;
        matches!(self, Launch | LaunchGraph | Callback | Fill | Work | Copy(..) | CopyBatch | DescribedWork)
    }

    pub fn ends_memory(self) -> bool {
        matches!(self, Verb::Free | Verb::Unmap | Verb::Unreserve)
    }

    /// Whether the call may unload code, whose functions' handles can then come back as others.
    pub fn ends_functions(self) -> bool {
        matches!(self, Verb::Unload | Verb::DestroyContext | Verb::ReleasePrimary | Verb::ResetPrimary)
    }

    /// Whether the call ends a handle that is not one of code.
    pub fn ends_handle(self) -> bool {
        use Verb::*;
        matches!(self, Destroy | DestroyStream | DestroyEvent | DestroyGraph | DestroyNode)
    }

    /// Whether a report may want to say where in the program the call was made.
    pub fn wants_stack(self) -> bool {
        use Verb::*;
        self.is_work()
            || self.ends_memory()
            || matches!(self, Init | RetainPrimary | CreateContext | Load | Alloc(_))
            || matches!(self, WaitContext | WaitStream | WaitEvent | AddNode | SetNode)
    }
}

/// The stream that a call names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stream {
    Legacy,
    PerThread,
    Created(Handle),
}

impl Stream {
    /// The stream that a handle means to an entry point. To a `per_thread` one, null is the thread's own stream.
    #[inline]
    pub fn of(handle: u64, per_thread: bool) -> Stream {
        match handle {
            0 if per_thread => Stream::PerThread,
            0 | STREAM_LEGACY => Stream::Legacy,
            STREAM_PER_THREAD => Stream::PerThread,
            handle => Stream::Created(Handle(handle)),
        }
    }

    /// The handle that means this stream to every entry point.
    pub fn handle(self) -> Handle {
        match self {
            Stream::Legacy => Handle(STREAM_LEGACY),
            Stream::PerThread => Handle(STREAM_PER_THREAD),
            Stream::Created(handle) => handle,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub kernel: KernelId,
    pub params: &'a [u8],
    config: Value<'a>,
}

/// The linear memory on one side of a copy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Side {
    pub region: Region,
    pub declared: Declared,
    /// Where the pointer lies in the call's arguments, and its value. The region may start further on.
    pub slot: usize,
    pub pointer: Address,
}

/// A side is `None` if it is a CUDA array.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub to: Option<Side>,
    pub from: Option<Side>,
}

/// What a stream or a graph node runs.
#[derive(Clone)]
pub enum Work<'a> {
    Kernel(Launch<'a>),
    Copy(Vec<Transfer>),
    Fill(Region),
    /// Stream memory operations, which wait for or write these words.
    Words(Vec<Address>),
    Callback,
    /// An executable graph on a stream, or a child graph in a node.
    Graph(Handle),
    /// The graphs that a conditional node may run.
    Bodies(Vec<Handle>),
    /// A node that allocates.
    Alloc(Region),
    /// A node that frees.
    Free,
    Other,
}

/// What a wait or poll covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// `None` is the current context.
    Context(Option<Handle>),
    Stream,
    Event(Handle),
}

/// A call's meaning. Handles and addresses that it produces are 0 unless it has succeeded.
#[derive(Clone)]
pub enum Op<'a> {
    None,
    RetainPrimary {
        context: Handle,
        device: i32,
    },
    ReleasePrimary {
        device: i32,
        reset: bool,
    },
    CreateContext {
        context: Handle,
        device: i32,
    },
    DestroyContext(Handle),
    SetContext(Handle),
    PushContext(Handle),
    PopContext,
    Load {
        module: Handle,
        image: Value<'a>,
    },
    Unload(Handle),
    GetFunction {
        function: Handle,
        module: Handle,
        name: Value<'a>,
    },
    Alloc {
        space: Space,
        region: Region,
    },
    Free(Address),
    /// Takes back addresses of this space: `Mapped` or `Reserved`.
    Release {
        space: Space,
        region: Region,
    },
    Enqueue(Work<'a>),
    CreateStream {
        stream: Handle,
        blocking: bool,
    },
    DestroyStream,
    DestroyEvent(Handle),
    /// Records an event after the call's stream, or after all the streams of a context.
    Record {
        event: Handle,
        context: Option<Handle>,
    },
    /// Makes the call's stream, or all the streams of a context, wait for an event.
    Hold {
        event: Handle,
        context: Option<Handle>,
    },
    /// The host waits, or polls.
    Wait(Scope),
    Graph(GraphOp<'a>),
}

/// `exec` is `None` where a call changes a node in its own graph.
#[derive(Clone)]
pub enum GraphOp<'a> {
    BeginCapture {
        into: Option<Handle>,
    },
    EndCapture {
        graph: Handle,
    },
    CaptureInfo {
        graph: Handle,
        last: Vec<Handle>,
    },
    /// Clones, instantiates or updates.
    Copy {
        to: Handle,
        from: Handle,
    },
    Destroy(Handle),
    AddNode {
        graph: Handle,
        node: Handle,
        work: Work<'a>,
    },
    SetNode {
        exec: Option<Handle>,
        node: Handle,
        work: Work<'a>,
    },
    EnableNode {
        exec: Option<Handle>,
        node: Handle,
        enabled: bool,
    },
    ListNodes {
        graph: Handle,
        nodes: Vec<Handle>,
    },
    FindNode {
        graph: Handle,
        node: Handle,
        original: Handle,
    },
    ChildGraph {
        node: Handle,
        graph: Handle,
    },
}

impl<'a> Op<'a> {
    /// The work that the call queues, or puts in a graph node.
    pub fn work(&self) -> Option<&Work<'a>> {
        match self {
            Op::Enqueue(work) | Op::Graph(GraphOp::AddNode { work, .. } | GraphOp::SetNode { work, .. }) => Some(work),
            _ => None,
        }
    }

    /// Each source and destination of the copies that the call makes, unless it is a CUDA array.
    pub fn sides(&self) -> impl Iterator<Item = Side> {
        let transfers = if let Some(Work::Copy(transfers)) = self.work() { &transfers[..] } else { &[] };
        transfers.iter().flat_map(|transfer| [transfer.from, transfer.to]).flatten()
    }
}

impl<'a> Launch<'a> {
    pub fn grid(&self) -> [u64; 3] {
        ["gridDimX", "gridDimY", "gridDimZ"].map(|name| self.config.field(name).number())
    }

    pub fn block(&self) -> [u64; 3] {
        ["blockDimX", "blockDimY", "blockDimZ"].map(|name| self.config.field(name).number())
    }

    /// Every aligned word of the parameters. Pointers hide among them, inside structs too.
    pub fn words(&self) -> impl Iterator<Item = u64> + use<'a> {
        self.params.as_chunks().0.iter().copied().map(u64::from_le_bytes)
    }
}
