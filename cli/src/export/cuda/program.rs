//! Turns a trace's calls into the statements of one thread.

use super::arguments::Arguments;
use super::{BUILD, literal};
use analysis::{Failure, Model, Recorded};
use anyhow::{Context, Result, bail, ensure};
use calls::content::Content;
use calls::cuda::{Kind, id};
use calls::notes::Note;
use calls::op::{GraphOp, Op, Scope, Space, Stream, Verb, Work};
use calls::order::{Placement, Residence};
use calls::{Class, Handle, Region, ThreadId};
use driver::arena::STEP;
use format::{Call, Trace, text};
use replayer::Nudge;
use replayer::minimize::Holdings;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Nobody reads a longer program, and compilers choke on it.
const MAX_STATEMENTS: usize = 5000;
const PAGE: u64 = 2 << 20;
/// The driver gets this long to start, before any waiting counts as a hang.
const START_UP_S: u64 = 5;
/// The place for the reservations, which are known only at the end.
const RESERVATIONS: &str = "reserve";

pub struct Program<'t> {
    pub trace: &'t Trace,
    pub files: Vec<(Content, String)>,
    pub holdings: Holdings,
    pub handles: FxHashMap<(Kind, Handle), (Kind, String)>,
    /// Each module variable's recorded addresses, and the name for its new one.
    pub variables: Vec<(Range<u64>, String)>,
    recorded: Recorded,
    nudges: Vec<Nudge>,
    model: Model,
    statements: Vec<String>,
    counts: FxHashMap<String, u32>,
    /// The addresses to reserve, and how many pages are mapped in them.
    spans: Vec<Range<u64>>,
    pages: u64,
    /// Pool memory that has been freed, and in which stream.
    freed: Vec<(Range<u64>, Stream)>,
    context: Handle,
    /// Each context that gets work, and the name of its kernel for holding a stream back.
    contexts: Vec<(Handle, Option<String>)>,
    /// The thread that uses a stream of its own, and one whose call never returns.
    owner: Option<ThreadId>,
    stuck: Option<ThreadId>,
}

impl<'t> Program<'t> {
    pub fn of(trace: &'t Trace) -> Result<Program<'t>> {
        let mut program = Program {
            trace,
            recorded: Recorded::read(trace, |_| {})?,
            nudges: Nudge::carried(trace),
            files: Vec::new(),
            holdings: Holdings::default(),
            handles: FxHashMap::default(),
            variables: Vec::new(),
            model: Model::default(),
            statements: Vec::new(),
            counts: FxHashMap::default(),
            spans: Vec::new(),
            pages: 0,
            freed: Vec::new(),
            context: Handle(0),
            contexts: Vec::new(),
            owner: None,
            stuck: None,
        };
        let failed = program.recorded.failure.as_ref().and_then(Failure::call).map(|call| call.index);
        for (expected, call) in (0..).zip(trace.calls()) {
            let call = call?;
            ensure!(call.index.0 == expected, "cannot export it: call {expected} was dropped from the trace");
            let is_failure = failed == Some(call.index);
            let added = program.add(&call, is_failure);
            added.with_context(|| format!("cannot export {} (call {})", call.row.short_name(), call.index))?;
            if program.statements.len() > MAX_STATEMENTS {
                bail!(
                    "the program would have over {MAX_STATEMENTS} lines, so shrink the trace with `offtrace minimize` first"
                );
            }
            if is_failure && call.end_ns.is_some() {
                break;
            }
        }
        ensure!(!program.statements.is_empty(), "cannot export it: the trace has no calls to an NVIDIA driver");
        if failed.is_none() {
            for (context, _) in program.contexts.clone() {
                program.enter(context)?;
                program.check("cuCtxSynchronize()");
            }
        }
        Ok(program)
    }

    fn add(&mut self, call: &Call, is_failure: bool) -> Result<()> {
        let (view, verb) = (call.view(), call.row.verb);
        let context = self.model.order.context(call.thread);
        let step = self.model.step(call);
        // OpenMP is exported as the driver calls under it.
        if view.action().is_some() {
            return Ok(());
        }
        let was_made = call.body.result.is_none_or(|result| result.is_ok() || result.is_fault());
        ensure!(call.row.class != Class::Unsupported || !was_made, "{}", call.row.reason);
        self.notes(call, &step.op)?;
        // One thread makes all the calls, so it enters each context just before it needs it. None is ever released.
        let is_implied = matches!(verb, Verb::SetContext | Verb::PushContext | Verb::PopContext | Verb::ReleasePrimary)
            || call.row.id == id::cuCtxGetCurrent
            || matches!(step.op, Op::RetainPrimary { context, .. } if self.handle(Kind::CUcontext, context).is_ok());
        let acts = call.row.class == Class::Replayed && was_made && !is_implied;
        if !(acts || is_failure) {
            return Ok(());
        }
        ensure!(self.stuck.is_none(), "it runs while another thread waits, and the program has only one thread");
        self.stuck = call.end_ns.is_none().then_some(call.thread);
        if view.stream() == Stream::PerThread {
            ensure!(*self.owner.get_or_insert(call.thread) == call.thread, "several threads use streams of their own");
            ensure!(call.row.takes_stream() || !verb.is_work(), "it uses its thread's stream without naming it");
        }
        self.enter(context)?;

        let stream = self.handle(Kind::CUstream, view.stream().handle());
        let mut fills = Vec::new();
        for nudge in self.nudges.clone().into_iter().filter(|nudge| nudge.call() == call.index) {
            let ns = nudge.delay_ns();
            match nudge {
                Nudge::Hold { .. } => {
                    let spin = self.contexts.iter().find(|own| own.0 == self.context).and_then(|own| own.1.clone());
                    let (spin, stream) = spin.zip(stream.as_ref().ok()).context("it has no stream to hold back")?;
                    self.statements.push(format!("hold({spin}, {stream}, {ns});"));
                }
                Nudge::Starve { .. } => self.statements.push(format!("usleep({});", ns / 1000)),
                Nudge::Fill { byte, .. } => fills.push(byte),
                _ => bail!("it fails only when other work competes for the multiprocessors"),
            }
        }
        match step.op {
            Op::Alloc { .. } | Op::Free(_) if matches!(step.placement, Placement::Captured(_)) => {
                bail!("a graph's own memory cannot be kept at its address")
            }
            Op::Graph(GraphOp::AddNode { work: Work::Alloc(_), .. }) => {
                bail!("a graph's own memory cannot be kept at its address")
            }
            Op::Alloc { space, region } if call.succeeded() => self.allocate(call, space, region, &fills)?,
            Op::Free(address) if call.succeeded() => {
                match self.model.allocations.find(address).map(|own| own.range.clone()) {
                    Some(range) if call.row.takes_stream() => self.freed.push((range, view.stream())),
                    Some(Range { start, end }) => {
                        self.statements.push(format!("release({start:#x}, {});", end - start))
                    }
                    None => {}
                }
            }
            Op::Release { space: Space::Reserved, .. } => {}
            // The program went on only because its poll had succeeded.
            Op::Wait(Scope::Event(event)) if verb.is_poll() => {
                self.check(&format!("cuEventSynchronize({})", self.handle(Kind::CUevent, event)?))
            }
            Op::Wait(Scope::Stream) if verb.is_poll() => self.check(&format!("cuStreamSynchronize({})", stream?)),
            // Older headers lack the form that names a context.
            Op::Wait(Scope::Context(Some(own))) if own == self.context => self.check("cuCtxSynchronize()"),
            ref op => {
                let given = self.pageable(call, op)?;
                self.call(call, given)?;
            }
        }
        match verb {
            Verb::Init if !self.statements.iter().any(|own| own == RESERVATIONS) => {
                self.statements.push(RESERVATIONS.into())
            }
            Verb::CreateContext | Verb::DestroyContext => self.context = Handle(0),
            _ => {}
        }
        Ok(())
    }

    fn call(&mut self, call: &Call, given: Vec<(usize, String)>) -> Result<()> {
        if let Some(Work::Kernel(launch)) = call.view().op().work() {
            let name = text::brief(&self.trace.kernel_name(launch.kernel));
            self.statements.push(format!("// {}", literal(name.as_bytes())));
        }
        let arguments = Arguments { program: self, call, given }.list()?;
        let name = call.row.name.trim_end_matches("_ptsz").trim_end_matches("_ptds");
        self.check(&format!("{name}({arguments})"));
        Ok(())
    }

    fn check(&mut self, call: &str) {
        self.statements.push(format!("CHECK({call});"));
    }

    fn enter(&mut self, context: Handle) -> Result<()> {
        if context.0 != 0 && std::mem::replace(&mut self.context, context) != context {
            self.check(&format!("cuCtxSetCurrent({})", self.handle(Kind::CUcontext, context)?));
            if self.contexts.iter().all(|own| own.0 != context) {
                let spin = self.holds().then(|| self.name("spin"));
                self.statements.extend(spin.iter().map(|spin| format!("CUfunction {spin} = load_spin();")));
                self.contexts.push((context, spin));
            }
        }
        Ok(())
    }

    fn holds(&self) -> bool {
        self.nudges.iter().any(|nudge| matches!(nudge, Nudge::Hold { .. }))
    }

    fn allocate(&mut self, call: &Call, space: Space, region: Region, fills: &[u8]) -> Result<()> {
        let (span, start, bytes) = (region.span(), region.start, region.bytes());
        match space {
            Space::Registered => bail!("it pins the program's own memory, whose address cannot be kept"),
            Space::Mapped => self.call(call, Vec::new())?,
            Space::Global | Space::ManagedGlobal => {
                let name = self.declare("CUdeviceptr", "variable");
                self.call(call, vec![(0, format!("&{name}"))])?;
                self.variables.push((span, name));
                return Ok(());
            }
            Space::Reserved => self.spans.push(span),
            _ => {
                let is_foreign =
                    |(range, stream): &(Range<u64>, Stream)| region.overlaps(range) && *stream != call.view().stream();
                ensure!(!self.freed.iter().any(is_foreign), "it reuses pool memory that another stream has freed");
                let home = if space.is_shared() { "HOST_NUMA" } else { "DEVICE" };
                self.statements.push(format!("allocate({start}, {bytes}, CU_MEM_LOCATION_TYPE_{home});"));
                self.pages = self.pages.saturating_add(bytes / PAGE + 2);
                self.spans.push(span);
            }
        }
        for byte in fills {
            self.statements.push("// New memory may hold anything.".into());
            self.check(&format!("cuMemsetD8({start}, {byte:#04x}, {bytes})"));
            self.check("cuStreamSynchronize(NULL)");
        }
        Ok(())
    }

    /// Makes what the program got through private interfaces, and its writes to memory that the GPU reads.
    fn notes(&mut self, call: &Call, op: &Op) -> Result<()> {
        for note in &call.body.notes {
            match note {
                &Note::PrimaryContext { context, device } => {
                    let name = self.declare_handle(Kind::CUcontext, context);
                    self.check(&format!("cuDevicePrimaryCtxRetain(&{name}, {device})"));
                }
                Note::Function { function, module, name } => {
                    let (module, own) =
                        (self.handle(Kind::CUmodule, *module)?, self.declare_handle(Kind::CUfunction, *function));
                    self.check(&format!("cuModuleGetFunction(&{own}, {module}, {})", literal(name.as_bytes())));
                }
                Note::Upload { region, .. } if self.pageable_sides(call, op).any(|side| side.region == *region) => {}
                Note::Upload { region, content } => self.write(*region, content)?,
                Note::LateWrite(late) if !late.during && late.before.is_none() => {
                    self.write(late.region, &late.content)?
                }
                Note::LateWrite(_) => bail!("host memory changes while the GPU uses it, at a moment that is not known"),
                Note::Unwatched(_) => bail!("the GPU can read host memory that is not in the trace"),
                _ => {}
            }
        }
        Ok(())
    }

    fn write(&mut self, region: Region, content: &Content) -> Result<()> {
        let block = self.model.allocations.find(region.start).filter(|block| block.freed_by.is_none());
        let is_mapped = block.is_some_and(|block| {
            matches!(block.space, Space::Pinned | Space::Managed) && region.span().end <= block.range.end
        });
        ensure!(is_mapped, "it reads host memory whose address cannot be kept");
        let data = self.data(region, content)?;
        self.statements.push(format!("memcpy((void *){}, {data}, {});", region.start, content.len()));
        Ok(())
    }

    fn data(&mut self, region: Region, content: &Content) -> Result<String> {
        let span = region.span();
        ensure!(span.end - span.start == content.len(), "it reads host memory that has gaps between its rows");
        Ok(format!("load({}, {})", self.file(content, false)?, content.len()))
    }

    fn pageable_sides(&self, call: &Call, op: &Op) -> impl Iterator<Item = calls::op::Side> + use<> {
        let transfers = if let Some(Work::Copy(transfers)) = op.work() { &transfers[..] } else { &[] };
        let sides = transfers.iter().flat_map(|transfer| [transfer.from, transfer.to]).flatten();
        sides.filter(|side| self.model.residence(call, side) == Residence::Pageable).collect::<Vec<_>>().into_iter()
    }

    /// Buffers of our own for the pageable sides of a copy.
    fn pageable(&mut self, call: &Call, op: &Op) -> Result<Vec<(usize, String)>> {
        let sides = self.pageable_sides(call, op);
        let buffer = |side: calls::op::Side| {
            let upload = call.body.notes.iter().find_map(|note| match note {
                Note::Upload { region, content } if *region == side.region => Some(content),
                _ => None,
            });
            ensure!(upload.is_none() || side.pointer == side.region.start, "it reads from the middle of a host array");
            let blank = format!("calloc({}, 1)", side.region.span().end.saturating_sub(side.pointer.0));
            Ok((side.slot, upload.map_or(Ok(blank), |content| self.data(side.region, content))?))
        };
        sides.map(buffer).collect()
    }

    /// The name of the file with this content, as a literal.
    pub fn file(&mut self, content: &Content, is_code: bool) -> Result<String> {
        let (stem, what) = if is_code { ("code", "device code") } else { ("data", "data") };
        ensure!(self.trace.holds(content), "its {what} is not in the trace");
        let known = self.files.iter().find(|(own, _)| own == content).map(|(_, name)| name.clone());
        let name = known.unwrap_or_else(|| {
            let name = self.name(stem) + ".bin";
            *if is_code { &mut self.holdings.code_bytes } else { &mut self.holdings.data_bytes } += content.len();
            self.files.push((content.clone(), name.clone()));
            name
        });
        Ok(literal(name.as_bytes()))
    }

    fn name(&mut self, stem: &str) -> String {
        let count = self.counts.entry(stem.into()).and_modify(|count| *count += 1).or_insert(1);
        format!("{stem}{count}")
    }

    pub fn declare(&mut self, type_name: &str, stem: &str) -> String {
        let name = self.name(stem);
        self.statements.push(format!("{type_name} {name};"));
        name
    }

    fn reservations(&self) -> Vec<String> {
        let mut spans: Vec<_> = self
            .spans
            .iter()
            .map(|span| span.start / STEP * STEP..span.end.div_ceil(STEP).saturating_mul(STEP))
            .collect();
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, last| {
            let joins = next.start <= last.end;
            last.end = if joins { last.end.max(next.end) } else { last.end };
            joins
        });
        spans.iter().map(|span| format!("reserve({:#x}, {:#x});", span.start, span.end - span.start)).collect()
    }

    pub fn source(&self) -> String {
        let outcome = match &self.recorded.failure {
            Some(Failure::Fault(_, status) | Failure::Error(_, status)) => format!("failed with {status}"),
            Some(Failure::Hang(..)) => "hung".into(),
            Some(Failure::Crash(..)) => "crashed".into(),
            _ => "showed no failure".into(),
        };
        let mut source = format!(
            "// Build and run it in this folder:  {BUILD}\n//\n// offtrace made this program from a trace that {outcome}.\n\
             // It exits with 1 if a call fails or hangs, with 2 if it cannot be set up, and otherwise with 0.\n\
             // The files beside it hold {}.\n",
            self.holdings.describe()
        );
        for part in include_str!("prelude.c").split("//: ") {
            match part.split_once('\n') {
                Some(("memory", _)) if self.spans.is_empty() => {}
                Some(("hold", _)) if !self.holds() => {}
                Some(("memory" | "hold", code)) => {
                    source += &format!("\n{}", code.replace("PAGES", &(self.pages + 1).to_string()))
                }
                _ => source += part,
            }
        }
        // The program may take as long as the recording did, and then as long as a hang is given.
        let delays = self.nudges.iter().map(|nudge| nudge.delay_ns());
        let hang_after_ns = self.trace.context.get("hang_after_ns").and_then(|limit| limit.parse().ok());
        let span_ns = self.trace.end.filter(|_| self.stuck.is_none()).map_or(0, |(at_ns, _)| at_ns);
        let limit_ns = delays.chain([span_ns, hang_after_ns.unwrap_or(0)]).fold(0, u64::saturating_add);
        source += &format!(
            "\nint main(void) {{\n  signal(SIGALRM, hung);\n  alarm({});\n",
            limit_ns / 1_000_000_000 + START_UP_S
        );
        for statement in &self.statements {
            let lines = if statement == RESERVATIONS { self.reservations() } else { vec![statement.clone()] };
            lines.iter().for_each(|line| source += &format!("  {line}\n"));
        }
        source + "  puts(\"no failure\");\n  return 0;\n}\n"
    }
}
