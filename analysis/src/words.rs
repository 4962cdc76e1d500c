//! The phrases that reports share. Whoever prints them passes them through `text::safe`.

use crate::{KernelRun, signals};
use calls::omp::Action;
use calls::op::Stream;
use calls::{KernelId, StackId};
use format::{Call, Trace, text};

const MAX_FRAMES: usize = 6;

/// `cuMemFree (call 31)`.
pub fn call(call: &Call) -> String {
    format!("{} (call {})", call.row.short_name(), call.index)
}

/// `rank 3`, or else `process 2588`.
pub fn process(trace: &Trace) -> String {
    let process = || format!("process {}", trace.context.get("pid").map_or("?", String::as_str));
    trace.context.get("rank").map_or_else(process, |rank| format!("rank {rank}"))
}

pub fn signal(number: i32) -> String {
    signals::name(number).map_or_else(|| format!("signal {number}"), str::to_owned)
}

/// `scatter(float*, long)`, without the parameters if they would fill the line.
pub fn kernel(trace: &Trace, kernel: KernelId) -> String {
    let full = trace.kernel_name(kernel);
    if full.len() > 80 { text::brief(&full) } else { full }
}

/// `launch 7 of scatter(float*, long)`, or `run 7 of the target region at line 12 of main`.
pub fn launch(trace: &Trace, run: &KernelRun) -> String {
    format!("{} {} of {}", launch_noun(trace, run.kernel, false), run.launch, kernel(trace, run.kernel))
}

/// A kernel has launches, and an OpenMP region has runs.
pub(crate) fn launch_noun(trace: &Trace, kernel: KernelId, is_plural: bool) -> &'static str {
    let is_region = trace.kernels.get(&kernel).is_some_and(|kernel| calls::omp::region_name(&kernel.name).is_some());
    match (is_region, is_plural) {
        (true, true) => "runs",
        (true, false) => "run",
        (false, true) => "launches",
        (false, false) => "launch",
    }
}

/// The first `most` characters, and an ellipsis if there are more.
pub fn cut(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// `the target data at solver.c:88`, if the call is an OpenMP construct's.
pub(crate) fn construct(call: &Call) -> Option<String> {
    let kind = match call.view().action()? {
        Action::Register => return Some("the registration of OpenMP's device code".into()),
        Action::Region => "target region",
        Action::Enter => "target data",
        Action::Exit => "end of the target data",
        _ => "target update",
    };
    let source = call.view().construct()?.source().map(|source| format!(" at {}:{}", source.file, source.line));
    Some(format!("the {kind}{}", source.unwrap_or_default()))
}

/// `run 7 of the target region at line 12 of main (solver.c:12)`.
pub(crate) fn region(trace: &Trace, call: &Call, run: u64) -> Option<String> {
    let construct = call.view().construct()?;
    let source = construct.source().map(|source| format!(" ({}:{})", source.file, source.line));
    Some(format!("run {run} of {}{}", kernel(trace, construct.region?.kernel), source.unwrap_or_default()))
}

/// The top of a call's stack, indented to stand under the call.
pub fn stack(trace: &Trace, call: &Call) -> Vec<String> {
    trace.describe_stack(call.body.stack).into_iter().take(MAX_FRAMES).map(|frame| format!("  in {frame}")).collect()
}

pub(crate) fn stream(stream: Stream) -> String {
    match stream {
        Stream::Legacy => "the default stream".into(),
        Stream::PerThread => "its thread's default stream".into(),
        Stream::Created(handle) => format!("stream {handle}"),
    }
}

/// `a`, `a and b`, `a, b and c`.
pub(crate) fn list(items: impl IntoIterator<Item = String>) -> String {
    let mut items: Vec<String> = items.into_iter().collect();
    match items.pop() {
        Some(last) if !items.is_empty() => format!("{} and {last}", items.join(", ")),
        last => last.unwrap_or_default(),
    }
}

/// The first `most` lines, and how many more there are.
pub(crate) fn at_most(most: usize, lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = lines.into_iter();
    let mut shown: Vec<String> = lines.by_ref().take(most).collect();
    shown.extend(Some(lines.count()).filter(|&more| more > 0).map(|more| format!("and {more} more")));
    shown
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// The program or library on whose behalf a call with this stack was made. The runtimes do not count.
pub(crate) fn library(trace: &Trace, stack: StackId) -> Option<&str> {
    libraries(trace, stack).next()
}

/// The program or library whose device code a call loads. OpenMP's runtimes have none of their own.
pub(crate) fn code_owner<'a>(trace: &'a Trace, call: &Call) -> &'a str {
    let is_runtime =
        |module: &&str| ["libomp", "libgomp", "libLLVMOffload"].iter().any(|name| file_name(module).starts_with(name));
    let program = trace.context.get("program").map_or("the program", String::as_str);
    libraries(trace, call.body.stack).find(|module| !is_runtime(module)).unwrap_or(program)
}

fn libraries(trace: &Trace, stack: StackId) -> impl Iterator<Item = &str> {
    let runtimes = ["libcudart.so", "libcuda.so", "libofftrace", "libc.so", "libc-", "libpthread", "ld-linux"];
    let modules = trace.stack(stack).map(|frame| frame.module.as_str());
    modules.filter(move |module| {
        !module.is_empty() && !runtimes.iter().any(|runtime| file_name(module).starts_with(runtime))
    })
}

/// The plain arguments of a call, as `flags=0, dev=1`.
pub(crate) fn arguments(trace: &Trace, call: &Call) -> Option<String> {
    let plain = |(name, value): (String, serde_json::Value)| match value {
        serde_json::Value::Number(number) => Some(format!("{name}={number}")),
        serde_json::Value::String(text) if text.len() <= 80 && !text.is_empty() => Some(format!("{name}={text}")),
        _ => None,
    };
    let arguments: Vec<String> = crate::arguments::to_json(trace, call).into_iter().filter_map(plain).collect();
    (!arguments.is_empty()).then(|| arguments.join(", "))
}
