//! A replay's report for people: what failed, where and why, then the evidence, then what to do next.

use super::culprit::{self, name};
use crate::describe;
use crate::page::Page;
use analysis::{Outcome, words};
use calls::CallIndex;
use format::{Trace, text};
use replayer::{Finding, Report, Stop};
use std::path::Path;

pub fn report(path: &Path, trace: &Trace, report: &Report) -> Page {
    let mut page = Page::default();
    page.line(&headline(trace, report));
    if let Some(located) = &report.located {
        culprit::show(&mut page, trace, &located.culprit);
        page.field("also running", located.others.iter().map(|other| name(trace, other)));
    }
    page.line("");
    evidence(&mut page, trace, report);
    page.field("downloads", downloads(trace, report));
    page.field(
        "recorded",
        [format!("the program {}", describe::recorded(trace, &report.recorded)), describe::origin(trace)],
    );
    page.field("note", super::notes(trace, report).chain(describe::newer_sibling(path)));
    page.field("next", next(&text::shell_word(path), report));
    page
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
            words::signal(*signal),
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
    let around = |call| describe::dump_command(file, Some(call));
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
        _ => describe::dump_command(file, None),
    })
}

fn evidence(page: &mut Page, trace: &Trace, report: &Report) {
    match &report.finding {
        Finding::Failed(Stop::Fault { call: Some(call), .. }) => {
            page.field("reported by", [describe::call_at(trace, *call)])
        }
        Finding::Failed(Stop::Hang { waiting, .. }) => {
            let calls = waiting.iter().filter_map(|&index| trace.call(index).ok()?);
            page.field("waiting", calls.map(|call| format!("thread {} in {}", call.thread, words::call(&call))));
        }
        _ => {}
    }
    page.field("cause", super::cause::sentence(trace, report));
    page.field("suspected", report.suspicion.iter().map(|why| format!("because {why}")));
    if report.unable.is_none() {
        let kinds =
            report.outcomes.iter().map(|(outcome, runs)| format!("{runs} {outcome}")).collect::<Vec<_>>().join(", ");
        let chaos = if report.is_perturbed { " with chaos" } else { "" };
        let seed = report.seed.map_or_default(|seed| format!("; seed {seed}"));
        let kinds = if report.outcomes.len() > 1 { format!(" ({kinds})") } else { String::new() };
        page.field(
            "replay",
            [format!("failed {} of {}{chaos}{kinds}{seed}", report.failed, text::count(report.runs.into(), "run"))],
        );
    }
}

fn downloads(trace: &Trace, report: &Report) -> Vec<String> {
    let (same, different) = (report.readbacks.same, report.readbacks.different);
    let summary = match report.first_difference {
        None => format!("{same} compared, all equal"),
        Some(call) => {
            format!("{different} of {} differ, first that of {}", same + different, describe::call_at(trace, call))
        }
    };
    let varies = (different > 0 && report.outcome == Outcome::Clean)
        .then(|| "it differs between replays too, as atomics and padding can make it".to_owned());
    (same + different > 0).then_some(summary).into_iter().chain(varies).collect()
}
