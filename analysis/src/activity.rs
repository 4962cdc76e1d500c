//! What a call does, in the few words that fit on a timeline or in a table.

use crate::Model;
use crate::arguments::kernel_of;
use crate::words::file_name;
use calls::omp::Action;
use calls::op::{Op, Side, Space, Stream, Work};
use calls::order::{Lane, Order, Residence};
use calls::{KernelId, Row, Status, ThreadId};
use format::{Call, Trace, text};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Activity {
    Other,
    /// `shape` is the grid and the block.
    Kernel {
        kernel: KernelId,
        shape: Option<[[u64; 3]; 2]>,
    },
    Graph,
    /// A copy or fill, under nvprof's name for it.
    Transfer {
        route: &'static str,
        bytes: Option<u64>,
    },
    Alloc {
        space: &'static str,
        bytes: Option<u64>,
    },
    /// An OpenMP construct. `place` is its file and line, and a region has its kernel.
    Construct {
        directive: &'static str,
        place: Option<Arc<str>>,
        kernel: Option<KernelId>,
    },
}

impl Activity {
    pub fn of(call: &Call, op: &Op, model: &Model) -> Activity {
        match (op, op.work()) {
            (Op::Alloc { space, region }, _) => {
                Activity::Alloc { space: space_name(*space), bytes: Some(region.bytes()) }
            }
            (_, Some(Work::Kernel(launch))) => {
                Activity::Kernel { kernel: launch.kernel, shape: Some([launch.grid(), launch.block()]) }
            }
            (_, Some(Work::Graph(_))) => Activity::Graph,
            (_, Some(Work::Fill(region))) => Activity::Transfer { route: "memset", bytes: Some(region.bytes()) },
            (_, Some(Work::Copy(transfers))) => {
                let on_host = |side: Option<Side>| {
                    side.is_some_and(|side| {
                        matches!(model.residence(call, &side), Residence::Pinned | Residence::Pageable)
                    })
                };
                let mut routes =
                    transfers.iter().map(|transfer| match (on_host(transfer.from), on_host(transfer.to)) {
                        (true, true) => "memcpy HtoH",
                        (true, false) => "memcpy HtoD",
                        (false, true) => "memcpy DtoH",
                        (false, false) => "memcpy DtoD",
                    });
                let route = routes.next().filter(|&first| routes.all(|route| route == first)).unwrap_or("memcpy batch");
                let sides = transfers.iter().filter_map(|transfer| transfer.to.or(transfer.from));
                Activity::Transfer { route, bytes: sides.map(|side| side.region.bytes()).reduce(u64::saturating_add) }
            }
            _ => Activity::construct(call).unwrap_or(Activity::Other),
        }
    }

    fn construct(call: &Call) -> Option<Activity> {
        let construct = call.view().construct()?;
        let directive = match call.view().action()? {
            Action::Enter => "enter data",
            Action::Exit => "exit data",
            Action::Update => "update",
            _ => "target",
        };
        let place = construct.source().map(|at| format!("{}:{}", file_name(at.file), at.line).into());
        Some(Activity::Construct { directive, place, kernel: construct.region.map(|region| region.kernel) })
    }

    /// The kernel that a call launches or puts in a graph, without its sizes.
    pub fn kernel(call: &Call) -> Option<Activity> {
        kernel_of(call).map(|kernel| Activity::Kernel { kernel, shape: None })
    }

    /// The same without its sizes, of which a program can have any number.
    pub fn without_sizes(mut self) -> Activity {
        match &mut self {
            Activity::Kernel { shape, .. } => *shape = None,
            Activity::Transfer { bytes, .. } | Activity::Alloc { bytes, .. } => *bytes = None,
            _ => {}
        }
        self
    }

    /// The name of the work in full, if it has one apart from its call's.
    pub fn name(&self, trace: &Trace) -> Option<String> {
        match self {
            Activity::Kernel { kernel, .. } => Some(trace.kernel_name(*kernel)),
            Activity::Graph => Some("graph".into()),
            Activity::Transfer { route, .. } => Some((*route).into()),
            Activity::Construct { directive, place: Some(place), .. } => Some(format!("{directive} {place}")),
            Activity::Construct { kernel: Some(kernel), .. } => Some(trace.kernel_name(*kernel)),
            Activity::Construct { directive, .. } => Some((*directive).into()),
            Activity::Alloc { .. } | Activity::Other => None,
        }
    }

    /// `<<<(4,4),256>>>` or `32 MiB`.
    pub fn size(&self) -> Option<String> {
        let dimensions = |sizes: [u64; 3]| match sizes {
            [x, 1, 1] => x.to_string(),
            [x, y, 1] => format!("({x},{y})"),
            [x, y, z] => format!("({x},{y},{z})"),
        };
        match *self {
            Activity::Kernel { shape, .. } => {
                shape.map(|[grid, block]| format!("<<<{},{}>>>", dimensions(grid), dimensions(block)))
            }
            Activity::Transfer { bytes, .. } | Activity::Alloc { bytes, .. } => bytes.map(text::size),
            _ => None,
        }
    }
}

/// Whether a call failed or never returned. An error that only answers a library's question is no failure.
pub fn is_trouble(row: &Row, result: Option<Status>) -> bool {
    result.is_none_or(|result| result.is_fault() || !(result.is_answer() || crate::is_probe(row, result)))
}

/// Visits the calls that gave a launched graph its nodes. Any other operation has none.
pub fn visit_nodes(op: &Op, model: &Model, visitor: impl FnMut(&Arc<Call>)) {
    if let Op::Enqueue(Work::Graph(graph)) = op {
        model.graphs.visit(*graph, visitor);
    }
}

/// `at::native::fill<4>(int)` as `fill<…>`. Where there is little room, namespaces would take it all.
pub fn unqualified(name: &str) -> String {
    let brief = text::brief(name);
    let own = brief.split("::").filter(|part| !part.is_empty() && !part.starts_with(['{', '('])).last();
    own.unwrap_or(&brief).trim_start_matches("the target ").to_owned()
}

pub fn space_name(space: Space) -> &'static str {
    match space {
        Space::Device => "device",
        Space::Pool => "pool",
        Space::Managed => "managed",
        Space::Pinned => "pinned",
        Space::Registered => "registered",
        Space::Reserved => "reserved",
        Space::Mapped => "mapped",
        Space::Global => "global",
        Space::ManagedGlobal => "managed global",
    }
}

/// `stream 2`, or `stream 0 default`. Streams are numbered in order of appearance, since handles are used again.
pub fn stream_name(order: &Order, lane: Lane) -> String {
    let info = order.info(lane);
    match (info.stream, info.thread) {
        (Stream::Created(_), _) => format!("stream {}", lane.0),
        (_, Some(thread)) => format!("stream {} of t{thread}", lane.0),
        (_, None) => format!("stream {} default", lane.0),
    }
}

/// `t1 solver`.
pub fn thread_name(trace: &Trace, thread: ThreadId) -> String {
    trace.threads.get(&thread).map_or_else(|| format!("t{thread}"), |known| format!("t{thread} {}", known.name))
}

/// The name of the recorded program, without its folder.
pub fn program_name(trace: &Trace) -> &str {
    trace.context.get("program").map_or("a program", |path| file_name(path))
}
