//! Reads a call's meaning from its arguments, as its verb directs.

use super::{Declared, GraphOp, Launch, Op, Scope, Side, Space, Stream, Transfer, Verb, Work};
use crate::cuda::Kind;
use crate::passed::Params;
use crate::shape::Role;
use crate::{Address, Handle, Region, Value, View};

impl<'a> View<'a> {
    /// The stream that the call names, or the default stream that it would use.
    pub fn stream(self) -> Stream {
        let arg = self.row.stream.map_or(Value::NONE, |field| self.field(&self.row.args.fields()[field]));
        let handle = if let Role::Handle(_) = arg.shape.role { arg } else { arg.target().field("hStream") };
        Stream::of(handle.number(), self.row.per_thread)
    }

    /// The handle that the call ends, if it is of a kind that no [`Op`] follows.
    pub fn destroyed(self) -> Option<Value<'a>> {
        (self.row.verb == Verb::Destroy).then(|| self.operand(0))
    }

    pub fn op(self) -> Op<'a> {
        let number = |position| self.number(position).unwrap_or(0);
        let handle = |position| Handle(number(position));
        let region = || Region::linear(Address(number(0)), number(1).saturating_mul(self.number(2).unwrap_or(1)));
        match self.row.verb {
            Verb::None | Verb::Init | Verb::Share | Verb::Destroy | Verb::HostFunction | Verb::Offload(_) => Op::None,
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
            // The program asked only for a variable's size.
            Verb::Alloc(Space::Global | Space::ManagedGlobal) if !self.output.is_empty() && number(0) == 0 => Op::None,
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
            Verb::DestroyNode => GraphOp::EnableNode { exec: None, node: handle(0), enabled: false },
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

impl<'a> Launch<'a> {
    /// `holder` has the parameters, and `config` the grid.
    fn new(holder: Value<'a>, params: Value<'a>, config: Value<'a>) -> Launch<'a> {
        let (kernel, params) = Params::of(params, holder).map_or_default(|own| (own.kernel, own.bytes));
        Launch { kernel, params, config }
    }
}
