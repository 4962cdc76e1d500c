//! Phrases about a trace that several commands use. Whoever prints them passes them through `text::safe`.

use analysis::words::{call, signal};
use analysis::{Failure, Recorded, activity, arguments};
use calls::CallIndex;
use format::{Ending, Mark, Trace, text};
use std::path::{Path, PathBuf};

pub fn call_at(trace: &Trace, index: CallIndex) -> String {
    trace.call(index).ok().flatten().map_or_else(|| format!("call {index}"), |found| call(&found))
}

/// How the recorded run ended, to follow "the program".
pub fn recorded(trace: &Trace, recorded: &Recorded) -> String {
    let within = recorded.open.last().map_or_default(|open| format!(" in {}", call(open)));
    match (&recorded.failure, trace.end.map(|(_, ending)| ending)) {
        (Some(Failure::Fault(_, status)), _) if let Some(kernel) = trace.context.get("fault.kernel") => {
            let source = trace.context.get("fault.file").zip(trace.context.get("fault.line"));
            let source = source.map_or_default(|(file, line)| format!(" at {file}:{line}"));
            format!("hit {status} in {}{source}, by the driver's core dump", text::brief(&text::demangle(kernel)))
        }
        (Some(Failure::Fault(at, status) | Failure::Error(at, status)), _) => format!("got {status} from {}", call(at)),
        (Some(Failure::Crash(at, number)), _) => format!("died of {} in {}", signal(*number), call(at)),
        (Some(Failure::Hang(at, waited_ns)), _) => {
            format!("hung in {} for {} or more", call(at), text::duration(*waited_ns))
        }
        (_, Some(Ending::Exited(0))) => "exited normally".into(),
        (_, Some(Ending::Exited(code))) => format!("exited with status {code}, though no GPU call had failed"),
        (_, Some(Ending::Executed)) => "went on to run another program".into(),
        (_, Some(Ending::Signalled(number))) => format!("was killed by {}{within}", signal(number)),
        (_, Some(Ending::Vanished)) => format!("was killed{within}"),
        (_, None) => format!("was still running{within} where the trace stops"),
    }
}

/// The OpenMP regions that ran on the host without a word from the runtime.
pub fn fallbacks(trace: &Trace, recorded: &Recorded) -> Option<String> {
    let (first, count) = recorded.fallbacks.as_ref()?;
    let construct = first.view().construct()?;
    let source = construct.source().map_or_default(|source| format!(" ({}:{})", source.file, source.line));
    let name = trace.kernel_name(construct.region?.kernel);
    Some(format!(
        "{} of target regions fell back to the host, first {name}{source} at call {}",
        text::count(*count, "run"),
        first.index
    ))
}

/// What the trace lacks.
pub fn limits(trace: &Trace) -> Vec<String> {
    let marks = trace.marks.iter().filter_map(|mark| match mark {
        Mark::DataDropped { reason, .. } if arguments::is_blanked(trace) => {
            Some(format!("the trace has no data: {reason}"))
        }
        Mark::DataDropped { from, reason } => {
            Some(format!("the trace has no data from about call {from} on: {reason}"))
        }
        Mark::CallsDropped { from, reason } => {
            Some(format!("the trace has only the latest calls after call {from}: {reason}"))
        }
        Mark::Stopped { reason } => Some(format!("the trace is incomplete, because recording stopped early: {reason}")),
        _ => None,
    });
    let calls = text::count(trace.call_count(), "call");
    let cut = trace.truncated.then(|| match trace.live {
        true => format!("the trace is still being written, and has {calls} so far"),
        false => format!("the trace is truncated, and is used as far as it goes: {calls}"),
    });
    let unknown = (!trace.unknown_entry_points.is_empty()).then(|| {
        format!(
            "calls of these entry points, which offtrace does not know, are missing: {}",
            trace.unknown_entry_points.join(", ")
        )
    });
    marks.chain(cut).chain(unknown).collect()
}

/// `solver on node12, 2027-01-02 09:15:07 UTC`.
pub fn origin(trace: &Trace) -> String {
    let started = trace.started_ns().and_then(|ns| jiff::Timestamp::from_nanosecond(ns.into()).ok());
    let time =
        started.map(|time| time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T %Z").to_string());
    let (program, host) = (activity::program_name(trace), trace.context.get("host").map_or("?", String::as_str));
    format!("{program} on {host}, {}", time.as_deref().unwrap_or("at an unknown time"))
}

/// The command that shows the calls up to this one, or else the last calls.
pub fn dump_command(file: &str, call: Option<CallIndex>) -> String {
    match call {
        Some(call) => format!("offtrace dump {file} --from {} --to {call} --stacks", call.0.saturating_sub(10)),
        None => format!("offtrace dump {file} --last 20 --stacks"),
    }
}

/// A trace is never overwritten, so the user's latest run may be in `run-2.trace` while they look at `run.trace`.
pub fn newer_sibling(path: &Path) -> Option<String> {
    let family = |path: &Path| {
        let stem = path.file_stem()?.to_string_lossy().into_owned();
        let base =
            stem.rsplit_once('-').filter(|(_, number)| number.parse::<u64>().is_ok()).map(|(base, _)| base.to_owned());
        Some((stem, base, path.extension().map(ToOwned::to_owned)))
    };
    let (stem, base, extension) = family(path)?;
    let modified = |path: &Path| std::fs::metadata(path).and_then(|file| file.modified()).ok();
    let folder = path.parent().filter(|folder| !folder.is_empty()).unwrap_or(Path::new("."));
    let siblings =
        std::fs::read_dir(folder).ok()?.filter_map(|entry| Some(path.with_file_name(entry.ok()?.file_name())));
    let is_sibling = |other: &PathBuf| {
        family(other)
            .is_some_and(|(_, own, kind)| kind == extension && own.is_some_and(|own| own == stem || Some(own) == base))
    };
    let newest = siblings.filter(is_sibling).max_by_key(|other| modified(other))?;
    (modified(&newest) > modified(path)).then(|| format!("{} is a newer recording", newest.display()))
}
