//! A replay's report for people: what failed, where and why, then the evidence, then what to do next.

use crate::describe;
use analysis::Outcome;
use calls::CallIndex;
use calls::op::Work;
use format::{Trace, text};
use replayer::{Culprit, Finding, Report, Stop};
use std::path::Path;

const MAX_FRAMES: usize = 6;
const MAX_ARGUMENTS: usize = 12;

struct Page<'a> {
    trace: &'a Trace,
    text: String,
}

pub fn report(path: &Path, trace: &Trace, report: &Report) -> String {
    let mut page = Page { trace, text: String::new() };
    page.line(&headline(trace, report));
    if let Some(located) = &report.located {
        page.culprit(&located.culprit);
        page.field("also running", located.others.iter().map(|other| name(trace, other)));
    }
    page.line("");
    page.evidence(report);
    page.field(
        "recorded",
        [format!("the program {}", describe::recorded(trace, &report.recorded)), describe::origin(trace)],
    );
    let sibling = describe::newer_sibling(path).map(|newer| format!("{} is a newer recording", newer.display()));
    page.field(
        "note",
        describe::limits(trace)
            .into_iter()
            .chain(describe::fallbacks(trace, &report.recorded))
            .chain(report.remarks.iter().cloned())
            .chain(sibling),
    );
    page.field("next", next(&text::shell_word(path), report));
    page.text
}

/// `launch 7 of scatter(float*, long)`, or the call if the work is no kernel.
fn name(trace: &Trace, culprit: &Culprit) -> String {
    let Some(run) = &culprit.kernel else { return format!("the work of {}", describe::call(&culprit.call)) };
    let full = trace.kernel_name(run.kernel);
    format!(
        "{} {} of {}",
        if culprit.construct.is_some() { "run" } else { "launch" },
        run.launch,
        if full.len() > 80 { text::brief(&full) } else { full }
    )
}

fn headline(trace: &Trace, report: &Report) -> String {
    let at = |call: CallIndex| describe::call_at(trace, call);
    let culprit = report.located.as_ref().map(|located| name(trace, &located.culprit));
    let suspected = if report.suspicion.is_some() { "suspected " } else { "" };
    match (&report.unable, &report.finding) {
        (Some((Some(call), reason)), _) => format!("cannot replay {}: {reason}", at(*call)),
        (Some((None, reason)), _) => format!("no verdict: {reason}"),
        (_, Finding::Failed(Stop::Fault { status, .. })) => {
            format!("{suspected}fault: {status} in {}", culprit.unwrap_or("work that could not be identified".into()))
        }
        (_, Finding::Failed(Stop::Hang { overdue, .. })) => match (culprit, overdue) {
            (Some(culprit), _) => format!("{suspected}hang: {culprit} does not finish"),
            (None, call) => format!("{suspected}hang: {} does not return", call.map_or("the final wait".into(), at)),
        },
        (_, Finding::Failed(Stop::Error { call, status })) => format!("error: {} fails with {status}", at(*call)),
        (_, Finding::Failed(Stop::Crash { call, signal })) => format!(
            "{suspected}fault: {} in {}",
            describe::signal(*signal),
            culprit.or(call.map(at)).unwrap_or("the driver".into())
        ),
        (_, Finding::Mismatch(call)) => {
            format!("mismatch: what {} delivers is not what it delivered when recorded", at(*call))
        }
        _ if report.outcome == Outcome::NotReproduced => {
            format!(
                "not reproduced: the recorded failure did not come back in {}",
                text::count(report.runs.into(), "run")
            )
        }
        _ => format!("clean: {} replayed without a failure", text::count(trace.call_count(), "call")),
    }
}

fn next(file: &str, report: &Report) -> Option<String> {
    let around =
        |call: CallIndex| format!("offtrace dump {file} --from {} --to {} --stacks", call.0.saturating_sub(10), call.0);
    Some(match (&report.located, &report.finding, &report.unable) {
        _ if let Some(seed) = report.seed.filter(|_| report.failed > 0) => {
            format!("offtrace replay {file} --seed {seed}")
        }
        (Some(located), ..) => around(located.culprit.call.index),
        (_, Finding::Mismatch(call), _) | (_, _, Some((Some(call), _))) => around(*call),
        _ if report.outcome == Outcome::NotReproduced && report.unable.is_none() => {
            format!("offtrace replay {file} --runs {}", report.runs.max(20).saturating_mul(10))
        }
        _ if report.outcome == Outcome::Clean => return None,
        _ => format!("offtrace dump {file} --last 20 --stacks"),
    })
}

impl Page<'_> {
    fn line(&mut self, line: &str) {
        self.text += &text::safe(line);
        self.text.push('\n');
    }

    fn field(&mut self, mut label: &str, lines: impl IntoIterator<Item = String>) {
        for line in lines {
            self.line(&format!("  {:<12} {line}", std::mem::take(&mut label)));
        }
    }

    fn culprit(&mut self, culprit: &Culprit) {
        let trace = self.trace;
        match culprit.line() {
            Some(source) => self.line(&format!("  --> {}:{}", source.file, source.line)),
            None if culprit.kernel.is_some() => {
                self.line("  --> the source line is unknown; nvcc records it with -lineinfo")
            }
            None => {}
        }
        self.line("");
        self.field("exception", culprit.exception.clone());
        let node = culprit.kernel.as_ref().and_then(|run| run.node.as_deref());
        let shape = match node.unwrap_or(&culprit.call).view().op().work() {
            Some(Work::Kernel(launch)) => {
                format!(", grid {}, block {}", dimensions(launch.grid()), dimensions(launch.block()))
            }
            _ => String::new(),
        };
        let made = format!("{} on thread {}{shape}", describe::call(&culprit.call), culprit.call.thread);
        let doubt = culprit.ambiguous.then(|| "or a later launch with the same arguments".to_owned());
        self.field("queued by", [made].into_iter().chain(doubt).chain(self.stack(culprit.call.body.stack)));
        self.field(
            "put in graph",
            node.into_iter()
                .flat_map(|node| [describe::call(node)].into_iter().chain(self.stack(node.body.stack)))
                .collect::<Vec<_>>(),
        );
        if let Some(construct) = culprit.construct.as_ref().and_then(|(call, _)| call.view().construct()) {
            self.field(
                "region",
                construct.source().map(|source| format!("{}:{}, in {}", source.file, source.line, source.function)),
            );
            return self.field(
                "arguments",
                construct
                    .parameters()
                    .zip(&culprit.variables)
                    .map(|(own, variable)| mapped(trace, own, variable.as_ref())),
            );
        }
        self.field(
            "arguments",
            culprit
                .arguments(trace)
                .iter()
                .enumerate()
                .take(MAX_ARGUMENTS)
                .flat_map(|(position, bytes)| argument(trace, culprit, position, bytes)),
        );
    }

    fn stack(&self, stack: calls::StackId) -> Vec<String> {
        self.trace.describe_stack(stack).into_iter().take(MAX_FRAMES).map(|frame| format!("  in {frame}")).collect()
    }

    fn evidence(&mut self, report: &Report) {
        let trace = self.trace;
        match &report.finding {
            Finding::Failed(Stop::Fault { call: Some(call), .. }) => {
                self.field("reported by", [describe::call_at(trace, *call)])
            }
            Finding::Failed(Stop::Hang { waiting, .. }) => {
                let calls = waiting.iter().filter_map(|&index| trace.call(index).ok()?);
                self.field("waiting", calls.map(|call| format!("thread {} in {}", call.thread, describe::call(&call))));
            }
            _ => {}
        }
        self.field("cause", super::cause::sentence(trace, report));
        self.field("suspected", report.suspicion.iter().map(|why| format!("because {why}")));
        if report.unable.is_none() {
            let kinds = report
                .outcomes
                .iter()
                .map(|(outcome, runs)| format!("{runs} {outcome}"))
                .collect::<Vec<_>>()
                .join(", ");
            let chaos = if report.is_perturbed { " with chaos" } else { "" };
            let seed = report.seed.map(|seed| format!("; seed {seed}")).unwrap_or_default();
            let kinds = if report.outcomes.len() > 1 { format!(" ({kinds})") } else { String::new() };
            self.field(
                "replay",
                [format!("failed {} of {}{chaos}{kinds}{seed}", report.failed, text::count(report.runs.into(), "run"))],
            );
        }
        let (same, different) = (report.readbacks.same, report.readbacks.different);
        let summary = match report.first_difference {
            None => format!("{same} compared, all equal"),
            Some(call) => {
                format!("{different} of {} differ, first that of {}", same + different, describe::call_at(trace, call))
            }
        };
        let varies = (different > 0 && report.outcome == Outcome::Clean)
            .then(|| "it differs between replays too, as atomics and padding can make it".to_owned());
        self.field("downloads", (same + different > 0).then_some(summary).into_iter().chain(varies));
    }
}

/// A region's argument as the program names it.
fn mapped(trace: &Trace, own: &calls::omp::Map, variable: Option<&calls::omp::Variable>) -> String {
    let name = own.variable().unwrap_or("unnamed");
    match variable {
        Some(variable) => {
            let name = if variable.name.is_empty() { name } else { &variable.name };
            format!(
                "{name}: {} mapped by {}",
                text::size(variable.bytes()),
                describe::call_at(trace, variable.mapped_by)
            )
        }
        None if own.has(calls::omp::map::LITERAL) && own.size == 4 => format!("{name} = {}", own.base.0 as i32),
        None if own.has(calls::omp::map::LITERAL) => format!("{name} = {} ({})", own.base.0 as i64, own.base),
        None if own.size == 0 => format!("{name} = {}, a host pointer that is not mapped", own.begin),
        None => format!("{name}: {}, {}", text::size(own.size), own.clause()),
    }
}

fn dimensions(size: [u64; 3]) -> String {
    let used = size.iter().rposition(|&extent| extent != 1).unwrap_or(0) + 1;
    size[..used].iter().map(u64::to_string).collect::<Vec<_>>().join("x")
}

/// A line for an argument, and one for each pointer inside it if it is a struct.
fn argument(trace: &Trace, culprit: &Culprit, position: usize, bytes: &[u8]) -> Vec<String> {
    let mut pointers = culprit.pointers.iter().filter(|(own, ..)| *own == position).take(MAX_ARGUMENTS).map(
        |(_, pointer, allocation)| {
            let freed = allocation
                .freed_by
                .map(|call| format!(", FREED by {}", describe::call_at(trace, call)))
                .unwrap_or_default();
            let (offset, size) = (pointer.0 - allocation.range.start, text::size(allocation.bytes()));
            format!("{pointer}: byte {offset} of {size} from {}{freed}", describe::call_at(trace, allocation.made_by))
        },
    );
    let number = bytes.iter().rev().take(8).fold(0, |number, &byte| number << 8 | u64::from(byte));
    let value = match bytes.len() {
        8 => pointers.next().unwrap_or_else(|| format!("{} ({number:#x})", number as i64)),
        4 => format!("{} ({number:#x})", number as i32),
        ..8 => number.to_string(),
        len => format!("a struct of {len} bytes"),
    };
    [format!("{position}: {value}")].into_iter().chain(pointers.map(|pointer| format!("   holds {pointer}"))).collect()
}
