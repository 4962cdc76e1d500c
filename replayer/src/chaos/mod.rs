//! Perturbations that CUDA's rules allow at any time, so that a program which fails under them has a bug.

mod races;

pub(crate) use races::overtaker;

use calls::CallIndex;
use format::{Error, Trace};
use races::Targets;
use serde::{Deserialize, Serialize};

/// The context key under which a trace carries nudges, as JSON.
pub(crate) const NUDGES: &str = "replay.nudges";

/// No nudge lasts longer, whatever a trace says.
const LONGEST_NS: u64 = 2_000_000_000;

/// How long a nudge lasts, and how many of that length one run may have.
const LENGTHS: [(u64, usize); 4] = [(3_000_000, 32), (15_000_000, 16), (60_000_000, 6), (250_000_000, 2)];

/// One perturbation, at one call.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Nudge {
    /// The call's stream spins before its work.
    Hold { call: CallIndex, ns: u64 },
    /// The call's thread sleeps, after other threads have been let go on.
    Starve { call: CallIndex, ns: u64 },
    /// Another stream occupies the multiprocessors.
    Contend { call: CallIndex, ns: u64 },
    /// The allocation's fresh memory holds this byte.
    Fill { call: CallIndex, byte: u8 },
}

impl Nudge {
    pub fn call(mut self) -> CallIndex {
        *self.call_mut()
    }

    pub fn call_mut(&mut self) -> &mut CallIndex {
        let (Nudge::Hold { call, .. }
        | Nudge::Starve { call, .. }
        | Nudge::Contend { call, .. }
        | Nudge::Fill { call, .. }) = self;
        call
    }

    pub fn delay_ns(self) -> u64 {
        match self {
            Nudge::Hold { ns, .. } | Nudge::Starve { ns, .. } | Nudge::Contend { ns, .. } => ns.min(LONGEST_NS),
            Nudge::Fill { .. } => 0,
        }
    }

    /// The nudges that a trace carries.
    pub fn carried(trace: &Trace) -> Vec<Nudge> {
        trace.context.get(NUDGES).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }
}

/// Turns seeds into nudges for one trace.
pub(crate) struct Planner(Targets);

/// SplitMix64. It is spelt out because a seed must mean the same in every release.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % limit.max(1) as u64) as usize
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> Option<T> {
        items.get(self.below(items.len())).copied()
    }
}

impl Planner {
    pub fn new(trace: &Trace) -> Result<Planner, Error> {
        Targets::find(trace).map(Planner)
    }

    /// Unordered work on the same memory comes first. The other kinds take their turns by the seed.
    pub fn nudges(&self, seed: u64) -> Vec<Nudge> {
        let (targets, mut random) = (&self.0, Random(seed));
        let (ns, most) = LENGTHS[(seed / 2 % 4) as usize];
        let mut nudges = Vec::new();
        if seed % 5 != 4 {
            for _ in 0..1 + random.below(most) {
                // Races on one address are likelier to matter than those that only share an allocation.
                let kinds =
                    if targets.exact.is_empty() || random.below(4) == 0 { &targets.near } else { &targets.exact };
                let Some(kind) = kinds.get(random.below(kinds.len())) else { continue };
                let Some((first, second)) = random.pick(kind) else { continue };
                let (call, other) = if random.below(5) == 0 { (second, first) } else { (first, second) };
                // Holding both sides of a race would leave its order as it was.
                if !nudges.contains(&Nudge::Hold { call: other, ns }) {
                    nudges.push(Nudge::Hold { call, ns });
                }
            }
        }
        if seed % 2 == 1 || nudges.is_empty() {
            let byte = random.pick(&[0xff, 0x7f, 0xa5]).unwrap_or(0xff);
            nudges.extend(targets.allocations.iter().map(|&call| Nudge::Fill { call, byte }));
        }
        for _ in 0..most.min(4) * usize::from(seed % 5 >= 3) {
            let Some(call) = random.pick(&targets.work) else { break };
            nudges.push(match random.below(3) {
                0 => Nudge::Contend { call, ns },
                1 if targets.has_threads => Nudge::Starve { call, ns },
                _ => Nudge::Hold { call, ns },
            });
        }
        nudges.sort_by_key(|nudge| nudge.call());
        nudges.dedup_by_key(|nudge| nudge.call());
        nudges
    }
}
