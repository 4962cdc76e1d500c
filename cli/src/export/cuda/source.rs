//! Puts a program's statements between the prelude and the end of `main`.

use super::BUILD;
use super::program::{Program, RESERVATIONS};
use analysis::Failure;
use driver::arena::STEP;

/// The driver gets this long to start, before any waiting counts as a hang.
const START_UP_S: u64 = 5;

impl Program<'_> {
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
        // A line `//: NAME` starts a part that not every program needs.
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
