//! The short path of the usual launch. The dispatcher builds its arguments as they will lie on the worker's bench, and
//! the worker only copies them there and translates the handles.
#![allow(unsafe_code)]

use super::Shared;
use super::arguments::Arguments;
use super::handles::Recent;
use super::job::Job;
use crate::plan::Probe;
use calls::cuda::Kind;
use calls::op::Verb;
use calls::{Class, Handle, Status};
use std::ops::Range;

/// A launch with more words of arguments takes the long path.
const BENCH_WORDS: usize = 512;

pub struct Launch {
    entry: usize,
    /// How many of its words the entry point takes. Those point to the rest.
    arity: usize,
    /// Where its words are among those of its handful of jobs.
    pub words: Range<usize>,
    /// Which of them are the function and the stream.
    handles: [Option<(u16, Kind)>; 2],
}

/// Where a worker makes its launches from. It never moves.
pub struct Bench(Box<[u64; BENCH_WORDS]>);

impl Launch {
    /// Adds the job's arguments to `words`, if it is a launch for which `Worker::perform` would only make the call.
    pub(super) fn draft(
        shared: &'static Shared,
        job: &Job,
        arguments: &mut Arguments,
        bench: u64,
        words: &mut Vec<u64>,
    ) -> Option<Launch> {
        let (call, row) = (&job.call, job.call.row);
        let is_usual = row.verb == Verb::Launch && row.class == Class::Replayed && !row.has_outputs;
        let is_undisturbed =
            shared.plan.probe == Probe::None && shared.plan.nudges.is_empty() && !shared.host.has_relocated();
        if !(is_usual && is_undisturbed && call.succeeded() && !job.is_failure && call.body.notes.is_empty()) {
            return None;
        }
        let (drafted, listed) = arguments.draft(shared, call, bench).ok()?;
        let (entry, start) = (shared.driver.entry(row.id)?, words.len());
        let handles = [0, 1].map(|position| listed.get(position).map(|&(at, kind)| ((at / 8) as u16, kind)));
        (drafted.len() <= BENCH_WORDS && listed.len() <= handles.len()).then(|| {
            words.extend_from_slice(drafted);
            Launch { entry, arity: row.args.size / 8, words: start..words.len(), handles }
        })
    }
}

impl Bench {
    pub fn new() -> Bench {
        Bench(Box::new([0; BENCH_WORDS]))
    }

    pub fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }

    /// Lays out a launch in its turn. `None` if it has to take the long path after all.
    pub(super) fn lay_out(
        &mut self,
        shared: &Shared,
        launch: &Launch,
        words: &[u64],
        recent: &mut Recent,
    ) -> Option<()> {
        // Memory may have moved since the parameters were drafted.
        if shared.host.has_relocated() {
            return None;
        }
        let words = &words[launch.words.clone()];
        self.0[..words.len()].copy_from_slice(words);
        for (word, kind) in launch.handles.into_iter().flatten() {
            let word = usize::from(word);
            self.0[word] = recent.get(&shared.handles, kind, Handle(words[word]))?.0;
        }
        Some(())
    }

    /// Makes the launch that has been laid out.
    pub fn call(&self, launch: &Launch) -> Status {
        // SAFETY: a draft's pointers lead into the bench, and `lay_out` has put the driver's handles in.
        unsafe { driver::invoke(launch.entry, &self.0[..launch.arity]) }
    }
}
