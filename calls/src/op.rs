//! What a call does, in terms that do not depend on which of its many variants the program used.

use crate::cuda::{Kind, STREAM_LEGACY, STREAM_PER_THREAD};
use crate::omp::Action;
use crate::shape::Role;
use crate::{Address, Handle, KernelId, Region, Value, View};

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

macro_rules! verbs {
    ($($word:literal $verb:ident $(($($arg:expr),*): ($($ty:ty),*))?,)* ; $($alias:literal => $value:expr,)*) => {
        /// The verbs of `table.txt`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Verb { $($verb $(($($ty),*))?,)* }

        impl Verb {
            pub(crate) fn parse(word: &str) -> Verb {
                match word {
                    $($word => Verb::$verb $(($($arg),*))?,)*
                    $($alias => $value,)*
                    _ => panic!("unknown verb {word}"),
                }
            }
        }
    };
}
verbs! {
    "" None, "init" Init, "share" Share, "offload-region" Offload(Action::Region): (Action), "host-function" HostFunction,
    "retain-primary" RetainPrimary, "release-primary" ReleasePrimary, "reset-primary" ResetPrimary,
    "create-context" CreateContext, "destroy-context" DestroyContext,
    "set-context" SetContext, "push-context" PushContext, "pop-context" PopContext,
    "load" Load, "unload" Unload, "get-function" GetFunction,
    "alloc-device" Alloc(Space::Device): (Space), "free" Free, "unmap" Unmap, "unreserve" Unreserve,
    "launch" Launch, "launch-graph" LaunchGraph, "callback" Callback, "fill" Fill, "work" Work,
    "copy" Copy(Declared::Unified, Declared::Unified): (Declared, Declared), "copy-batch" CopyBatch,
    "described-work" DescribedWork,
    "create-stream" CreateStream, "destroy-stream" DestroyStream, "destroy-event" DestroyEvent,
    "record" Record, "record-context" RecordContext, "hold-stream" HoldStream, "hold-context" HoldContext,
    "wait-context" WaitContext, "wait-stream" WaitStream, "wait-event" WaitEvent,
    "poll-stream" PollStream, "poll-event" PollEvent,
    "begin-capture" BeginCapture, "end-capture" EndCapture, "capture-info" CaptureInfo,
    "clone-graph" CloneGraph, "update-graph" UpdateGraph, "destroy-graph" DestroyGraph, "child-graph" ChildGraph,
    "add-node" AddNode, "add-free-node" AddFreeNode, "set-node" SetNode, "enable-node" EnableNode, "list-nodes" ListNodes, "find-node" FindNode,
    ;
    "offload-register" => Verb::Offload(Action::Register),
    "offload-enter" => Verb::Offload(Action::Enter),
    "offload-exit" => Verb::Offload(Action::Exit),
    "offload-update" => Verb::Offload(Action::Update),
    "offload-routine" => Verb::Offload(Action::Routine),
    "offload-outline" => Verb::Offload(Action::Outline),
    "alloc-pool" => Verb::Alloc(Space::Pool),
    "alloc-managed" => Verb::Alloc(Space::Managed),
    "alloc-pinned" => Verb::Alloc(Space::Pinned),
    "alloc-registered" => Verb::Alloc(Space::Registered),
    "alloc-reserved" => Verb::Alloc(Space::Reserved),
    "alloc-mapped" => Verb::Alloc(Space::Mapped),
    "alloc-global" => Verb::Alloc(Space::Global),
    "alloc-managed-global" => Verb::Alloc(Space::ManagedGlobal),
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

    /// Whether a report may want to say where in the program the call was made.
    pub fn wants_stack(self) -> bool {
        use Verb::*;
        self.is_work()
            || matches!(self, Init | RetainPrimary | CreateContext | Load | Alloc(_) | Free | Unmap | Unreserve)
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
}

impl<'a> Launch<'a> {
    /// `holder` has the parameters, and `config` the grid.
    fn new(holder: Value<'a>, params: Value<'a>, config: Value<'a>) -> Launch<'a> {
        let (kernel, params) = params.params().or_else(|| holder.field("extra").params()).unwrap_or_default();
        Launch { kernel, params, config }
    }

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

impl<'a> View<'a> {
    /// The stream that the call names, or the default stream that it would use.
    pub fn stream(self) -> Stream {
        let arg = self.row.stream.map_or(Value::NONE, |field| self.field(&self.row.args.fields()[field]));
        let handle = if let Role::Handle(_) = arg.shape.role { arg } else { arg.target().field("hStream") };
        Stream::of(handle.number(), self.row.per_thread)
    }

    pub fn op(self) -> Op<'a> {
        let number = |position| self.number(position).unwrap_or(0);
        let handle = |position| Handle(number(position));
        let region = || Region::linear(Address(number(0)), number(1).saturating_mul(self.number(2).unwrap_or(1)));
        match self.row.verb {
            Verb::None | Verb::Init | Verb::Share | Verb::HostFunction | Verb::Offload(_) => Op::None,
            Verb::RetainPrimary => Op::RetainPrimary { context: handle(0), device: number(1) as i32 },
            Verb::ReleasePrimary => Op::ReleasePrimary { device: number(0) as i32, reset: false },
            Verb::ResetPrimary => Op::ReleasePrimary { device: number(0) as i32, reset: true },
            Verb::CreateContext => Op::CreateContext { context: handle(0), device: number(1) as i32 },
            Verb::DestroyContext => Op::DestroyContext(handle(0)),
            Verb::SetContext => Op::SetContext(handle(0)),
            Verb::PushContext => Op::PushContext(handle(0)),
            Verb::PopContext => Op::PopContext,
            Verb::Load => Op::Load { module: handle(0), image: self.operand(1) },
            Verb::Unload => Op::Unload(handle(0)),
            Verb::GetFunction => Op::GetFunction { function: handle(0), module: handle(1), name: self.operand(2) },
            Verb::Alloc(space) => Op::Alloc { space, region: region() },
            Verb::Free => Op::Free(Address(number(0))),
            Verb::Unmap => Op::Release { space: Space::Mapped, region: region() },
            Verb::Unreserve => Op::Release { space: Space::Reserved, region: region() },
            Verb::CreateStream => Op::CreateStream { stream: handle(0), blocking: number(1) & 1 == 0 },
            Verb::DestroyStream => Op::DestroyStream,
            Verb::DestroyEvent => Op::DestroyEvent(handle(0)),
            Verb::Record => Op::Record { event: handle(0), context: None },
            Verb::RecordContext => Op::Record { event: handle(1), context: Some(handle(0)) },
            Verb::HoldStream => Op::Hold { event: handle(0), context: None },
            Verb::HoldContext => Op::Hold { event: handle(1), context: Some(handle(0)) },
            Verb::WaitContext => Op::Wait(Scope::Context(Some(handle(0)).filter(|context| context.0 != 0))),
            Verb::WaitStream | Verb::PollStream => Op::Wait(Scope::Stream),
            Verb::WaitEvent | Verb::PollEvent => Op::Wait(Scope::Event(handle(0))),
            verb if verb.is_work() => Op::Enqueue(self.work()),
            _ => Op::Graph(self.graph_op()),
        }
    }

    fn work(self) -> Work<'a> {
        let number = |position| self.number(position).unwrap_or(0);
        match self.row.verb {
            Verb::Launch => {
                let first = self.field(&self.row.args.fields()[0]);
                let config = if let Role::Pointer { .. } = first.shape.role { first.target() } else { self.inputs() };
                Work::Kernel(Launch::new(self.inputs(), self.operand(1), config))
            }
            Verb::LaunchGraph => Work::Graph(Handle(number(0))),
            Verb::Callback => Work::Callback,
            Verb::Copy(to, from) => {
                let side = |position, declared| linear_side(self.operand(position), declared, number(2));
                Work::Copy(vec![Transfer { to: side(0, to), from: side(1, from) }])
            }
            Verb::CopyBatch => {
                let copies = self.operand(0).items().zip(self.operand(1).items()).zip(self.operand(2).items());
                let side = |pointer, size: Value| linear_side(pointer, Declared::Unified, size.number());
                Work::Copy(
                    copies.map(|((to, from), size)| Transfer { to: side(to, size), from: side(from, size) }).collect(),
                )
            }
            Verb::Fill => {
                let line = Region::linear(Address(number(0)), number(1).saturating_mul(number(2)));
                Work::Fill(Region { rows: self.number(3).unwrap_or(1), row_pitch: number(4), ..line })
            }
            _ => described(self.operand(0), Value::NONE),
        }
    }

    fn graph_op(self) -> GraphOp<'a> {
        let handle = |position| Handle(self.number(position).unwrap_or(0));
        let optional = |position| Some(handle(position)).filter(|handle| handle.0 != 0);
        let work = || described(self.operand(2), self.outputs().field("nodeParams").target());
        match self.row.verb {
            Verb::BeginCapture => GraphOp::BeginCapture { into: optional(0) },
            Verb::EndCapture => GraphOp::EndCapture { graph: handle(0) },
            Verb::CaptureInfo => GraphOp::CaptureInfo {
                graph: handle(0),
                last: self.operand(1).target().items().map(Value::handle).collect(),
            },
            Verb::CloneGraph | Verb::UpdateGraph => GraphOp::Copy { to: handle(0), from: handle(1) },
            Verb::AddFreeNode => GraphOp::AddNode { graph: handle(0), node: handle(1), work: Work::Free },
            Verb::AddNode => GraphOp::AddNode { graph: handle(0), node: handle(1), work: work() },
            Verb::SetNode => GraphOp::SetNode { exec: optional(0), node: handle(1), work: work() },
            Verb::EnableNode => GraphOp::EnableNode { exec: optional(0), node: handle(1), enabled: handle(2).0 != 0 },
            Verb::ListNodes => {
                GraphOp::ListNodes { graph: handle(0), nodes: self.operand(1).items().map(Value::handle).collect() }
            }
            Verb::FindNode => GraphOp::FindNode { graph: handle(0), node: handle(1), original: handle(2) },
            Verb::ChildGraph => GraphOp::ChildGraph { node: handle(0), graph: handle(1) },
            _ => GraphOp::Destroy(handle(0)),
        }
    }
}

fn linear_side(pointer: Value, declared: Declared, bytes: u64) -> Option<Side> {
    let side = Side {
        region: Region::linear(pointer.address(), bytes),
        declared,
        slot: pointer.at,
        pointer: pointer.address(),
    };
    matches!(pointer.shape.role, Role::Address).then_some(side)
}

/// The work that an argument describes by its type. `after` is the same struct as the driver left it.
fn described<'a>(arg: Value<'a>, after: Value<'a>) -> Work<'a> {
    let value = arg.target();
    let number = |name| value.field(name).number();
    let name = value.struct_name();
    match name.rsplit_once("_v").map_or(name, |(name, _)| name) {
        "CUgraphNodeParams" => match value.fields().nth(1) {
            Some((field, inner)) => described(inner, after.field(field.name)),
            None => Work::Other,
        },
        "CUDA_KERNEL_NODE_PARAMS" => Work::Kernel(Launch::new(value, value.field("kernelParams"), value)),
        "CUDA_MEMCPY_NODE_PARAMS" => described(value.field("copyParams"), after),
        "CUDA_MEMCPY2D" | "CUDA_MEMCPY3D" | "CUDA_MEMCPY3D_PEER" => {
            Work::Copy(vec![Transfer { to: pitched_side(value, "dst"), from: pitched_side(value, "src") }])
        }
        "CUDA_MEMCPY3D_BATCH_OP" => Work::Copy(
            arg.items().map(|copy| Transfer { to: batch_side(copy, "dst"), from: batch_side(copy, "src") }).collect(),
        ),
        "CUDA_MEMSET_NODE_PARAMS" => {
            let line = Region::linear(Address(number("dst")), number("width").saturating_mul(number("elementSize")));
            Work::Fill(Region { rows: number("height"), row_pitch: number("pitch"), ..line })
        }
        "CUDA_HOST_NODE_PARAMS" => Work::Callback,
        "CUDA_MEM_FREE_NODE_PARAMS" => Work::Free,
        "CUDA_CHILD_GRAPH_NODE_PARAMS" => Work::Graph(Handle(number("graph"))),
        "CUDA_CONDITIONAL_NODE_PARAMS" => Work::Bodies(after.field("phGraph_out").items().map(Value::handle).collect()),
        "CUDA_MEM_ALLOC_NODE_PARAMS" => Work::Alloc(Region::linear(after.field("dptr").address(), number("bytesize"))),
        "CUDA_BATCH_MEM_OP_NODE_PARAMS" => described(value.field("paramArray"), after),
        "CUstreamBatchMemOpParams" => {
            let operations = arg.items().filter_map(|operation| operation.fields().nth(1));
            Work::Words(operations.map(|(_, operation)| operation.field("address").address()).collect())
        }
        _ => match value.shape.role {
            Role::Address => Work::Words(vec![value.address()]),
            Role::Handle(Kind::CUgraph) => Work::Graph(value.handle()),
            _ => Work::Other,
        },
    }
}

/// One side of a `CUDA_MEMCPY2D` or `CUDA_MEMCPY3D`, whose fields for it start with `prefix`.
fn pitched_side(copy: Value, prefix: &str) -> Option<Side> {
    let own = |suffix| {
        copy.fields().find(|(field, _)| field.name.strip_prefix(prefix) == Some(suffix)).map(|(_, value)| value)
    };
    let number = |suffix| own(suffix).map_or(0, Value::number);
    let (pointer, declared) = match number("MemoryType") {
        1 => (own("Host")?, Declared::Host),
        2 => (own("Device")?, Declared::Device),
        _ => (own("Device")?, Declared::Unified),
    };
    let (width, rows) = (copy.field("WidthInBytes").number(), copy.field("Height").number());
    // The driver takes a pitch or height of 0 to mean "just enough".
    let or_enough =
        |given: u64, offset: u64, extent: u64| if given == 0 { offset.saturating_add(extent) } else { given };
    let row_pitch = or_enough(number("Pitch"), number("XInBytes"), width);
    let layer_pitch = row_pitch.saturating_mul(or_enough(number("Height"), number("Y"), rows));
    let start = pointer.address().offset(number("XInBytes")).offset(number("Y").saturating_mul(row_pitch));
    let start = start.offset(number("Z").saturating_mul(layer_pitch));
    let layers = if copy.struct_name() == "CUDA_MEMCPY2D" { 1 } else { copy.field("Depth").number() };
    let region = Region { start, width, rows, row_pitch, layers, layer_pitch };
    Some(Side { region, declared, slot: pointer.at, pointer: pointer.address() })
}

/// One side of a `CUDA_MEMCPY3D_BATCH_OP`. Between two pointers, an element is one byte.
fn batch_side(copy: Value, name: &str) -> Option<Side> {
    let (operand, extent) = (copy.field(name), copy.field("extent"));
    let [width, rows, layers] = ["width", "height", "depth"].map(|name| extent.field(name).number());
    let or_extent = |name, extent| Some(operand.field(name).number()).filter(|&given| given != 0).unwrap_or(extent);
    let row_pitch = or_extent("op.ptr.rowLength", width);
    let layer_pitch = row_pitch.saturating_mul(or_extent("op.ptr.layerHeight", rows));
    let side = linear_side(operand.field("op.ptr.ptr"), Declared::Unified, width)?;
    Some(Side { region: Region { rows, row_pitch, layers, layer_pitch, ..side.region }, ..side })
}
