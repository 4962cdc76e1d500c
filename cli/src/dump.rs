//! `offtrace dump`: a line for each call.

use crate::{describe, say};
use analysis::Recorded;
use anyhow::Result;
use calls::KernelId;
use calls::op::Work;
use format::{Body, Call, Trace, text};
use serde_json::{Value as Json, json};
use std::collections::HashMap;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

/// Longer strings are cut in the text form. JSON has them whole.
const MAX_SHOWN: usize = 96;

#[derive(clap::Args)]
pub struct Arguments {
    /// The trace
    file: PathBuf,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Only calls whose name, or whose kernel's name, contains this, in any case
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// Only calls of this thread
    #[arg(long, value_name = "N")]
    thread: Option<u32>,
    /// Only calls that failed or never returned
    #[arg(long)]
    errors: bool,
    /// Start at this call
    #[arg(long, value_name = "INDEX")]
    from: Option<u64>,
    /// End with this call
    #[arg(long, value_name = "INDEX")]
    to: Option<u64>,
    /// Only the trace's last N calls
    #[arg(long, value_name = "N")]
    last: Option<u64>,
    /// Show where in the program each call was made
    #[arg(long)]
    stacks: bool,
}

struct Dumper<'a> {
    arguments: &'a Arguments,
    trace: &'a Trace,
    kernels: HashMap<KernelId, String>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    crate::with_trace(&arguments.file, |trace| {
        let end = trace.blocks().last().map_or(0, |block| block.indices().end);
        let from = arguments.from.unwrap_or(0).max(arguments.last.map_or(0, |last| end.saturating_sub(last)));
        let wanted = from..arguments.to.map_or(end, |to| to.saturating_add(1));
        let mut out = BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
        let mut dumper = Dumper { arguments: &arguments, trace, kernels: HashMap::new() };
        for block in trace
            .blocks()
            .iter()
            .filter(|block| block.indices().start < wanted.end && block.indices().end > wanted.start)
        {
            let calls = trace.read(block)?;
            // Calls that repeat share their body, and so most of their line.
            let mut lines: HashMap<*const Body, Option<String>> = HashMap::new();
            for call in calls.iter().filter(|call| {
                wanted.contains(&call.index.0) && arguments.thread.is_none_or(|thread| thread == call.thread.0)
            }) {
                if let Some(rest) = lines.entry(Arc::as_ptr(&call.body)).or_insert_with(|| dumper.body(call)) {
                    write_line(&mut out, call, rest, arguments.json)?;
                }
            }
        }
        out.flush()?;
        describe::limits(trace).iter().for_each(|limit| say(limit));
        if !arguments.json && wanted == (0..end) {
            let counted = trace.counted.values().fold(0u64, |total, &count| total.saturating_add(count));
            if counted > 0 {
                say(&format!("repeated queries and polls were counted, not logged: {counted}"));
            }
            say(&format!("the program {}", describe::recorded(trace, &Recorded::read(trace, |_| {})?)));
        }
        Ok(())
    })
}

fn write_line(out: &mut impl Write, call: &Call, rest: &str, json: bool) -> std::io::Result<()> {
    let (index, thread, start_ns) = (call.index.0, call.thread.0, call.start_ns);
    if json {
        return writeln!(
            out,
            r#"{{"index":{index},"thread":{thread},"start_ns":{start_ns},"end_ns":{},{}"#,
            json!(call.end_ns),
            &rest[1..]
        );
    }
    let duration = call.end_ns.map_or("open".into(), |end_ns| text::duration(end_ns - start_ns));
    writeln!(
        out,
        "{index:>7}  t{thread:<2} {:>4}.{:06} {duration:>8}  {rest}",
        start_ns / 1_000_000_000,
        start_ns / 1000 % 1_000_000
    )
}

impl Dumper<'_> {
    /// The part of a call's line that does not depend on its place or time. `None` if it is filtered out.
    fn body(&mut self, call: &Call) -> Option<String> {
        let (trace, body) = (self.trace, &call.body);
        let kernel = match call.view().op().work() {
            Some(Work::Kernel(launch)) => Some(launch.kernel),
            _ => call.view().construct().and_then(|construct| construct.region).map(|region| region.kernel),
        };
        let kernel = kernel.map(|kernel| &*self.kernels.entry(kernel).or_insert_with(|| trace.kernel_name(kernel)));
        let names = || [call.row.name].into_iter().chain(kernel.map(String::as_str));
        let is_named = self
            .arguments
            .name
            .as_ref()
            .is_none_or(|text| names().any(|name| name.to_lowercase().contains(&text.to_lowercase())));
        if !is_named
            || (self.arguments.errors && body.result.is_some_and(calls::Status::is_answer) && !call.view().fell_back())
        {
            return None;
        }
        let (args, result) = (call.view().to_json(), call.result_name());
        let notes: Vec<String> = body.notes.iter().filter_map(text::note).collect();
        let stack = self.arguments.stacks.then(|| trace.describe_stack(body.stack));
        if self.arguments.json {
            let mut object = json!({"name": call.row.name, "args": args, "result": result});
            let optional = [
                ("kernel", kernel.map(|kernel| json!(kernel))),
                ("notes", (!notes.is_empty()).then(|| json!(notes))),
                ("stack", stack.map(|stack| json!(stack))),
            ];
            optional.into_iter().for_each(|(key, value)| value.into_iter().for_each(|value| object[key] = value));
            return Some(text::safe_json(object.to_string()));
        }
        let kernel = kernel.map(|kernel| format!(" {} ", text::brief(kernel))).unwrap_or_default();
        let result = match result {
            None => " never returned".into(),
            Some(_) if call.view().fell_back() => " fell back to the host".into(),
            Some(_) if call.succeeded() => String::new(),
            Some(result) => format!(" = {result}"),
        };
        let notes = if notes.is_empty() { String::new() } else { format!("  [{}]", notes.join("; ")) };
        let line = format!(
            "{:depth$}{}{kernel}({}){result}{notes}",
            "",
            call.row.name,
            fields(&args),
            depth = 2 * usize::from(body.depth)
        );
        let frames = stack.into_iter().flatten().map(|frame| format!("\n{:38}{frame}", ""));
        Some([text::safe(&line).into_owned()].into_iter().chain(frames).collect())
    }
}

fn fields(fields: &serde_json::Map<String, Json>) -> String {
    let shown =
        fields.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| format!("{name}={}", plain(value)));
    shown.collect::<Vec<_>>().join(", ")
}

fn plain(value: &Json) -> String {
    match value {
        Json::String(text) if text.chars().count() > MAX_SHOWN => format!("{text:.MAX_SHOWN$}…"),
        Json::String(text) => text.clone(),
        Json::Array(items) => format!("[{}]", items.iter().map(plain).collect::<Vec<_>>().join(", ")),
        Json::Object(object) => format!("{{{}}}", fields(object)),
        other => other.to_string(),
    }
}
