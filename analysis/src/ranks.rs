//! Compares the ranks of one job: which failed first, and which stands apart from the others.

use crate::finding::Bearing;
use crate::recorded::died_by_itself;
use crate::run::Run;
use crate::{Failure, Finding, Recorded, diff, words};
use format::{Call, Ending, Error, Trace, text};

/// The clocks of two hosts may disagree by about this much.
const CLOCK_ERROR_NS: u64 = 100_000_000;
const MAX_RANKS: usize = 16;

/// A rank that waits for a failed one may have begun to wait before the other learnt of its failure,
/// and a launcher kills the rest once one has failed. So neither can come first by its time alone.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Failed,
    Hung,
    Killed,
    Passed,
}

pub(crate) struct Rank<'a> {
    pub position: usize,
    pub recorded: Recorded,
    trace: &'a Trace,
    name: String,
    /// How it ended, without what differs between ranks that do the same.
    state: String,
    /// The same, in full.
    ending: String,
    /// When, by the wall clock.
    ended_ns: u64,
}

impl<'a> Rank<'a> {
    pub fn new(position: usize, trace: &'a Trace, run: &Run) -> Rank<'a> {
        let kernel = run
            .failing()
            .and_then(|call| run.in_flight(call).into_iter().flat_map(|queued| queued.kernels.last()).last());
        let kernel = kernel.map_or_default(|kernel| format!(", after {}", words::launch(trace, kernel)));
        let state = match (&run.recorded.failure, trace.end) {
            (Some(Failure::Fault(call, status) | Failure::Error(call, status)), _) => {
                format!("got {status} from {}", call.row.short_name())
            }
            (Some(Failure::Crash(call, signal)), _) => {
                format!("died of {} in {}", words::signal(*signal), call.row.short_name())
            }
            (Some(Failure::Hang(call, _)), _) => format!("hung in {}", call.row.short_name()),
            (_, Some((_, Ending::Exited(code)))) => format!("exited with status {code}"),
            (_, Some((_, Ending::Signalled(signal)))) => format!("was killed by {}", words::signal(signal)),
            (_, Some((_, Ending::Vanished))) => "was killed".into(),
            _ => "was still running".into(),
        };
        let call = run.failing().map_or_default(|call| format!(" (call {})", call.index));
        let since_start = run.failing().map(Call::last_seen_ns).or(trace.end.map(|(at_ns, _)| at_ns));
        let started_ns = trace.started_ns().unwrap_or(0);
        Rank {
            position,
            recorded: run.recorded.clone(),
            trace,
            name: words::process(trace),
            ending: format!("{state}{call}{kernel}"),
            state: state + &kernel,
            ended_ns: started_ns.saturating_add(since_start.unwrap_or(u64::MAX)),
        }
    }

    fn hangs(&self) -> bool {
        self.fate() == Fate::Hung
    }

    fn fate(&self) -> Fate {
        match &self.recorded.failure {
            Some(Failure::Fault(..) | Failure::Error(..) | Failure::Crash(..)) => Fate::Failed,
            Some(Failure::Killed) if died_by_itself(self.trace).is_some() => Fate::Failed,
            Some(Failure::Killed) => Fate::Killed,
            Some(Failure::Hang(..)) => Fate::Hung,
            None => Fate::Passed,
        }
    }
}

pub(crate) fn first_to_fail<'a, 'b>(ranks: &'a [Rank<'b>]) -> Option<&'a Rank<'b>> {
    ranks.iter().filter(|rank| rank.recorded.failure.is_some()).min_by_key(|rank| (rank.fate(), rank.ended_ns))
}

/// Ranks that all end well may differ as they like.
pub(crate) fn compare(ranks: &[Rank]) -> Result<Option<Finding>, Error> {
    let Some(first) = first_to_fail(ranks).filter(|_| ranks.len() > 1) else { return Ok(None) };
    let groups = groups(ranks);
    let has_failed = first.fate() == Fate::Failed;
    let is_apart = groups[0].len() < groups[groups.len() - 1].len() || (first.hangs() && !groups[0][0].hangs());
    let subject = if has_failed || !is_apart { first } else { groups[0][0] };
    let others = groups.iter().rev().filter_map(|group| {
        let others: Vec<&Rank> = group.iter().copied().filter(|rank| rank.position != subject.position).collect();
        let who = if others.len() > 4 {
            format!("{} others", others.len())
        } else {
            words::list(others.iter().map(|rank| rank.name.clone()))
        };
        Some(format!("{who} {}", others.first()?.state))
    });
    let others = words::at_most(3, others).join("; ");
    let (message, advice) = match (has_failed, is_apart) {
        (true, _) => (
            format!("{} failed first: it {}; {others}", subject.name, subject.ending),
            "Start with that rank. Those that hang or are killed after it are probably waiting for it.",
        ),
        (_, true) => (
            format!("{} differs from the rest: it {}; {others}", subject.name, subject.ending),
            "Start with that rank. The others are probably waiting for a step that it skipped or never reached.",
        ),
        _ => (
            format!("no rank stands out. {} was the first: it {}; {others}", subject.name, subject.ending),
            "Check that every rank's trace is here: the one that the others wait for may be missing.",
        ),
    };
    let is_close = |other: &Rank| {
        other.fate() == Fate::Failed
            && other.trace.context.get("host") != subject.trace.context.get("host")
            && other.ended_ns.abs_diff(subject.ended_ns) < CLOCK_ERROR_NS
    };
    let doubt = has_failed && ranks.iter().any(is_close);
    let peer = groups.iter().rev().flatten().find(|rank| rank.state != subject.state && !has_failed);
    let difference = peer.map(|peer| diff::compare([peer.trace, subject.trace], diff::Depth::Names)).transpose()?;
    let divergence = difference.and_then(|difference| difference.divergence);
    let divergence = peer.zip(divergence).map(|(peer, at)| {
        let lines =
            [(subject, &at.bad), (peer, &at.good)].map(|(rank, side)| format!("{}: {}", rank.name, side.summary));
        (at.bad.call.map(|call| call.index), lines)
    });
    let (diverging, lines) = divergence.unzip();
    let finding = Finding::observed("ranks", Bearing::Cause, message)
        .harmless()
        .doubted(doubt)
        .naming(subject.recorded.failure.as_ref().and_then(Failure::call).map(|call| call.index))
        .naming(diverging.flatten())
        .show("ranks", timeline(ranks, subject))
        .show("diverges at", lines.into_iter().flatten())
        .show(
            "doubt",
            doubt.then(|| "a rank on another host failed so soon after that their clocks may not tell".into()),
        );
    Ok(Some(Finding { trace: subject.position, ..finding.advise(advice) }))
}

/// How and when each rank ended, beside the one that the finding is about.
fn timeline(ranks: &[Rank], subject: &Rank) -> Vec<String> {
    let mut timeline: Vec<&Rank> = ranks.iter().collect();
    timeline.sort_by_key(|rank| (rank.position != subject.position, rank.ended_ns));
    let lines = timeline.into_iter().map(|rank| {
        let gap = text::duration(rank.ended_ns.abs_diff(subject.ended_ns));
        let when = match rank.ended_ns {
            _ if rank.position == subject.position => String::new(),
            u64::MAX => String::new(),
            own => format!(", {gap} {}", if own < subject.ended_ns { "earlier" } else { "later" }),
        };
        format!("{} on {} {}{when}", rank.name, rank.trace.context.get("host").map_or("?", String::as_str), rank.ending)
    });
    words::at_most(MAX_RANKS, lines)
}

/// The ranks that ended alike, the smallest group first.
fn groups<'a, 'b>(ranks: &'a [Rank<'b>]) -> Vec<Vec<&'a Rank<'b>>> {
    let mut groups: Vec<Vec<&Rank>> = Vec::new();
    for rank in ranks {
        match groups.iter_mut().find(|group| group[0].state == rank.state) {
            Some(group) => group.push(rank),
            None => groups.push(vec![rank]),
        }
    }
    groups.sort_by_key(|group| (group.len(), group[0].hangs(), group[0].ended_ns));
    groups
}
