//! The part of a replay's report that shows the work at fault.

use crate::describe;
use crate::page::Page;
use analysis::words;
use calls::omp::{Map, Variable, map};
use calls::op::Work;
use format::{Trace, text};
use replayer::Culprit;

const MAX_ARGUMENTS: usize = 12;

/// `launch 7 of scatter(float*, long)`, or the call if the work is no kernel.
pub fn name(trace: &Trace, culprit: &Culprit) -> String {
    let Some(run) = &culprit.kernel else { return format!("the work of {}", words::call(&culprit.call)) };
    let noun = if culprit.construct.is_some() { "run" } else { "launch" };
    format!("{noun} {} of {}", run.launch, words::kernel(trace, run.kernel))
}

pub fn show(page: &mut Page, trace: &Trace, culprit: &Culprit) {
    match culprit.line() {
        Some(source) => page.line(&format!("  --> {}:{}", source.file, source.line)),
        None if culprit.kernel.is_some() => {
            page.line("  --> the source line is unknown; nvcc records it with -lineinfo")
        }
        None => {}
    }
    page.line("");
    page.field("exception", culprit.exception.clone());
    let (call, node) = (&culprit.call, culprit.kernel.as_ref().and_then(|run| run.node.as_deref()));
    let shape = match node.unwrap_or(call).view().op().work() {
        Some(Work::Kernel(launch)) => {
            format!(", grid {}, block {}", dimensions(launch.grid()), dimensions(launch.block()))
        }
        _ => String::new(),
    };
    let made = format!("{} on thread {}{shape}", words::call(call), call.thread);
    let doubt = culprit.ambiguous.then(|| "or a later launch with the same arguments".to_owned());
    page.field("queued by", [made].into_iter().chain(doubt).chain(words::stack(trace, call)));
    if let Some(node) = node {
        page.field("put in graph", [words::call(node)].into_iter().chain(words::stack(trace, node)));
    }
    if let Some(construct) = culprit.construct.as_ref().and_then(|(call, _)| call.view().construct()) {
        let source = construct.source();
        page.field("region", source.map(|source| format!("{}:{}, in {}", source.file, source.line, source.function)));
        let parameters = construct.parameters().zip(&culprit.variables);
        page.field("arguments", parameters.map(|(own, variable)| mapped(trace, own, variable.as_ref())));
    } else {
        let arguments = culprit.arguments(trace).into_iter().enumerate().take(MAX_ARGUMENTS);
        page.field("arguments", arguments.flat_map(|(position, bytes)| argument(trace, culprit, position, bytes)));
    }
}

/// A region's argument as the program names it.
fn mapped(trace: &Trace, own: &Map, variable: Option<&Variable>) -> String {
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
        None if own.has(map::LITERAL) && own.size == 4 => format!("{name} = {}", own.base.0 as i32),
        None if own.has(map::LITERAL) => format!("{name} = {} ({})", own.base.0 as i64, own.base),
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
            let freed =
                allocation.freed_by.map_or_default(|call| format!(", FREED by {}", describe::call_at(trace, call)));
            let (offset, size) = (pointer.0 - allocation.range.start, text::size(allocation.bytes()));
            format!("{pointer}: byte {offset} of {size} from {}{freed}", describe::call_at(trace, allocation.made_by))
        },
    );
    let number = analysis::arguments::number(bytes);
    let value = match bytes.len() {
        8 => pointers.next().unwrap_or_else(|| format!("{} ({number:#x})", number as i64)),
        4 => format!("{} ({number:#x})", number as i32),
        ..8 => number.to_string(),
        len => format!("a struct of {len} bytes"),
    };
    [format!("{position}: {value}")].into_iter().chain(pointers.map(|pointer| format!("   holds {pointer}"))).collect()
}
