//! ```text
//!  ✗ fault  got CUDA_ERROR_ILLEGAL_ADDRESS from cuCtxSynchronize (call 135)
//!  observed: launch 2 of attend holds a pointer that cuMemFree (call 133) had freed
//!  [1] cuGraphLaunch 134  [2] cuMemFree 133  [3] cuCtxSynchronize 135      d more
//! ```

use super::prose::{Piece, Prose, put, put_right, span, width};
use super::theme;
use crate::app::{App, Target};
use crate::{Finding, Spot};
use analysis::Outcome;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

const LABEL_WIDTH: usize = 16;

/// Draws as much as fits, and returns how many rows that took.
pub fn draw(app: &mut App, buffer: &mut Buffer, area: Rect) -> u16 {
    let area = Rect { x: area.x + 1, width: area.width - 1, ..area };
    let mut prose = opening(app);
    let findings = app.diagnosed().map_or(&[][..], |diagnosis| &diagnosis.findings);
    let has_findings = !findings.is_empty();
    let links = links(app);
    let has_footer = area.height > 2 && (has_findings || !links.is_empty());
    let room = usize::from(area.height - u16::from(has_footer));
    // The first finding shows even if it is cut. What follows shows only if it fits.
    let advice = findings.first().filter(|first| !first.advice.is_empty()).map(advice);
    let limits = app.diagnosed().into_iter().flat_map(|diagnosis| &diagnosis.limits).map(|text| limit(text));
    let paragraphs = findings.iter().take(1).map(message).chain(advice).chain(findings.iter().skip(1).map(message));
    let mut lines = prose.lines(area.width);
    for (position, paragraph) in paragraphs.chain(limits).take(room).enumerate() {
        prose.add(2, paragraph);
        let longer = prose.lines(area.width);
        if position > 0 && longer.len() > room {
            break;
        }
        lines = longer;
    }
    if lines.len() > room {
        lines[room - 1].0.push(span(" …", theme::FAINT));
    }
    let used = lines.len().min(room) as u16;
    area.rows().zip(lines).take(room).for_each(|(row, (line, _))| _ = put(buffer, row, line));
    app.screen.targets.push((Rect { height: used, ..area }, Target::Key('d')));
    if !has_footer {
        return used;
    }
    let mut row = Rect { y: area.y + used, height: 1, ..area };
    if has_findings {
        app.screen.targets.push((row, Target::Key('d')));
        row = put_right(buffer, row, vec![span(" d", theme::KEY), span(" more ", theme::FAINT)]);
    }
    for (pieces, spot) in links {
        if width(&pieces) > row.width.into() {
            break;
        }
        let covered = put(buffer, row, pieces);
        (row.x, row.width) = (covered.right(), row.width - covered.width);
        app.screen.targets.push((covered, Target::Link(spot)));
    }
    used + 1
}

pub fn in_full(app: &App) -> Prose {
    let mut prose = opening(app);
    let Some(diagnosis) = app.diagnosed() else { return prose };
    let links = links(app);
    for finding in &diagnosis.findings {
        prose.gap();
        prose.add(2, message(finding));
        for (label, lines) in &finding.evidence {
            for (position, line) in lines.iter().enumerate() {
                let label = format!("  {:1$} ", if position == 0 { label } else { "" }, LABEL_WIDTH - 3);
                prose.add(LABEL_WIDTH + 2, [span(label, theme::FAINT), span(line, theme::PLAIN)]);
            }
        }
        if !finding.advice.is_empty() {
            prose.add(2, advice(finding));
        }
        for (pieces, spot) in links.iter().filter(|(_, spot)| finding.calls.contains(spot)) {
            prose.add(2, [span("  ", theme::PLAIN)].into_iter().chain(pieces.clone())).link(Some(Target::Link(*spot)));
        }
    }
    prose.gap();
    diagnosis.limits.iter().for_each(|text| _ = prose.add(2, limit(text)));
    prose
}

/// The outcome, and whatever kept a trace from being read.
fn opening(app: &App) -> Prose {
    let mut prose = Prose::default();
    let badge = |text: &str, style: ratatui::style::Style| span(format!(" {text} "), style.bold().reversed());

    let (badge, headline) = match &app.diagnosis {
        None => (badge("…", theme::FAINT), "working out what happened; the keys work meanwhile"),
        Some(Err(error)) => (badge("no diagnosis", theme::WARNING), error.as_str()),
        Some(Ok(diagnosis)) => match diagnosis.outcome {
            _ if diagnosis.is_running => (badge("● running", theme::GOOD), "nothing has failed so far"),
            Outcome::Clean => (badge("✓ clean", theme::GOOD), diagnosis.headline.as_str()),
            outcome => (badge(&format!("✗ {outcome}"), theme::BAD), diagnosis.headline.as_str()),
        },
    };
    prose.add(2, [badge, span(format!(" {headline}"), theme::STRONG)]);
    for run in &app.runs {
        if let Some(problem) = &run.problem {
            prose.add(2, limit(&format!("{} {problem}; what could be read is shown", run.path.display())));
        }
    }
    prose
}

fn message(finding: &Finding) -> Vec<Piece> {
    let certainty =
        if finding.observed { span("observed: ", theme::BAD) } else { span("suspected: ", theme::WARNING.bold()) };
    vec![certainty, span(&finding.message, theme::PLAIN)]
}

fn advice(finding: &Finding) -> Vec<Piece> {
    vec![span("advice: ", theme::GOOD.bold()), span(&finding.advice, theme::PLAIN)]
}

fn limit(text: &str) -> Vec<Piece> {
    vec![span("note: ", theme::WARNING.bold()), span(text, theme::PLAIN)]
}

/// `[1] cuMemFree 133`, for each call that a digit leads to.
fn links(app: &App) -> Vec<(Vec<Piece>, Spot)> {
    let link = |(key, spot): (usize, Spot)| {
        let run = &app.runs[spot.run];
        let name = run.index().slot(spot.call).map_or("call", |slot| run.index().label(slot).row.short_name());
        let rank = if app.runs.len() > 1 { format!("{} ", run.tag(spot.run)) } else { String::new() };
        let name = span(format!(" {rank}{name}"), if spot == app.selected { theme::STRONG } else { theme::PLAIN });
        (vec![span(format!("[{key}]"), theme::KEY), name, span(format!(" {}  ", spot.call), theme::FAINT)], spot)
    };
    (1..).zip(app.cited()).map(link).collect()
}
