//! Makes nonsense of a real trace, and keeps its checksums right. The viewer's tests use it too.

use calls::content::Digest;
use calls::notes::{Fact, Note};
use calls::{CallId, CallIndex, Status};
use format::{Batch, Call, Entry, Timings, Trace, Writer};
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

/// Samples that between them have faults, hangs, graphs, pinned memory, OpenMP, and images that `explain` reads.
pub const SAMPLES: [&str; 10] = [
    "wild_write",
    "stale_graph",
    "pinned_reuse",
    "missing_event",
    "lost_signal-hang",
    "free_deadlock",
    "region_overrun",
    "host_pointer",
    "wrong_architecture",
    "old_ptx",
];

struct Dice(u64);

/// Copies a trace with some of its calls, images and facts changed, and gives every third copy timings.
pub fn mangle(from: &Path, to: &Path, seed: u64) -> std::io::Result<()> {
    let (trace, mut dice) = (Trace::open(from).expect("the sample opens"), Dice(seed));
    let (mut writer, mut batch, mut renamed) = (Writer::new(File::create(to)?)?, Batch::default(), Vec::new());
    for digest in trace.digests() {
        let mut piece = trace.piece(digest).ok().flatten().unwrap_or_default();
        // Most of what is parsed lies in the headers.
        for reach in [128, 1024, usize::MAX] {
            let len = piece.len().min(reach);
            dice.damage(&mut piece[..len]);
        }
        writer.piece(Digest::of(&piece), &piece, false)?;
        renamed.push((digest, Digest::of(&piece)));
    }
    for mut call in trace.calls().flatten() {
        let input = &mut Arc::make_mut(&mut call.body).input;
        for (old, new) in &renamed {
            if let Some(at) = input.windows(16).position(|bytes| bytes == old.0) {
                input[at..at + 16].copy_from_slice(&new.0);
            }
        }
        dice.change_call(&mut call);
        batch.push(call.index, call.thread, call.start_ns, call.end_ns, &call.body);
    }
    writer.batch(&batch)?;
    for mut entry in trace.entries() {
        if dice.below(6) == 0 {
            dice.change_entry(&mut entry);
        }
        writer.entry(entry);
    }
    writer.finish()?;
    if seed.is_multiple_of(3) {
        let spans = (0..trace.call_count()).map(|call| (CallIndex(call), dice.extreme(), dice.extreme())).collect();
        Timings { spans }.write(&Trace::open(to).expect("the copy opens"), File::create(Timings::path(to))?)?;
    }
    Ok(())
}

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 24) as usize % bound.max(1)
    }

    fn extreme(&mut self) -> u64 {
        [0, 1, 1 << 31, u64::MAX >> 1, u64::MAX - 4096, u64::MAX][self.below(6)]
    }

    /// Flips a bit, or makes a word extreme.
    fn damage(&mut self, bytes: &mut [u8]) {
        let (at, flips) = (self.below(bytes.len()), self.below(2) == 0);
        match bytes.get_mut(at) {
            Some(byte) if flips => *byte ^= 1 << self.below(8),
            _ => bytes[at / 8 * 8..].iter_mut().zip(self.extreme().to_le_bytes()).for_each(|(old, new)| *old = new),
        }
    }

    fn damage_text(&mut self, text: &mut String) {
        let mut bytes = std::mem::take(text).into_bytes();
        self.damage(&mut bytes);
        *text = String::from_utf8_lossy_owned(bytes);
    }

    /// Changes about one call in six.
    fn change_call(&mut self, call: &mut Call) {
        let body = Arc::make_mut(&mut call.body);
        match self.below(48) {
            0 => self.damage(&mut body.output),
            1..4 => self.damage(&mut body.input),
            4 => body.call = CallId(self.below(calls::cuda::COUNT) as u16),
            5 => (call.end_ns, body.result) = (None, None),
            6 => (call.thread.0, body.depth) = (self.below(4) as u32, self.below(256) as u8),
            7 => body.result = Some(Status([1, 2, 101, 209, 600, -1][self.below(6)])),
            _ => {}
        }
        for note in &mut body.notes {
            let region = match note {
                Note::Upload { region, .. } | Note::Download { region, .. } => region,
                Note::LateWrite(write) => &mut write.region,
                _ => continue,
            };
            let fields = [&mut region.start.0, &mut region.width, &mut region.rows, &mut region.row_pitch];
            fields.into_iter().nth(self.below(12)).into_iter().for_each(|field| *field = self.extreme());
        }
    }

    fn change_entry(&mut self, entry: &mut Entry) {
        match entry {
            Entry::Fact(Fact::Context { value, .. }) => *value = self.extreme().to_string(),
            Entry::Fact(Fact::Kernel(_, kernel)) => {
                self.damage_text(&mut kernel.name);
                kernel.params.get_or_insert_default().push((self.extreme() as u32, self.extreme() as u32));
            }
            Entry::Frame(_, frame) => frame.symbols.iter_mut().for_each(|own| self.damage_text(&mut own.function)),
            Entry::End { at_ns, .. } => *at_ns = self.extreme(),
            _ => {}
        }
    }
}
