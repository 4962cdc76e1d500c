//! Sums up unfinished work by kernel, since thousands of launches can be in flight.

use crate::pending::Queued;
use crate::run::Run;
use crate::{Finding, KernelRun, arguments, words};
use calls::op::Work;
use format::text;
use rustc_hash::FxHashMap;

const MAX_KERNELS: usize = 8;

pub(crate) struct Flight<'a> {
    run: &'a Run<'a>,
    /// In the order in which they first appear.
    kernels: Vec<Launches<'a>>,
    others: Vec<&'a Queued>,
}

/// The unfinished launches of one kernel.
struct Launches<'a> {
    first: (&'a Queued, &'a KernelRun),
    last: (&'a Queued, &'a KernelRun),
}

impl<'a> Flight<'a> {
    pub fn new(run: &'a Run, mut work: Vec<&'a Queued>) -> Flight<'a> {
        let (mut kernels, mut positions) = (Vec::<Launches>::new(), FxHashMap::default());
        for launch in work.iter().flat_map(|&queued| queued.kernels.iter().map(move |run| (queued, run))) {
            let position = *positions.entry(launch.1.kernel).or_insert_with(|| {
                kernels.push(Launches { first: launch, last: launch });
                kernels.len() - 1
            });
            kernels[position].last = launch;
        }
        work.retain(|queued| queued.kernels.is_empty());
        Flight { run, kernels, others: work }
    }

    pub fn is_one_launch(&self) -> bool {
        matches!(&self.kernels[..], [only] if only.first.1.launch == only.last.1.launch)
    }

    /// The kernels in a phrase, or else the other work. `None` if there is no work.
    pub fn summary(&self) -> Option<String> {
        match &self.kernels[..] {
            [] => self.others(),
            few if few.len() <= 3 => Some(words::list(few.iter().map(|each| each.name(self.run)))),
            [first, rest @ ..] => Some(format!("{} and {} other kernels", first.name(self.run), rest.len())),
        }
    }

    /// Shows the work and names its calls. If there is but one suspect, it is shown with its stack.
    pub fn add_to(&self, finding: Finding) -> Finding {
        let kernels =
            self.kernels.iter().map(|each| each.name(self.run) + &each.crowding(self.run).unwrap_or_default());
        let only = match (&self.kernels[..], &self.others[..]) {
            ([only], _) => Some(only.last.0),
            ([], [only]) => Some(*only),
            _ => None,
        };
        let ends = self.kernels.iter().flat_map(|each| [each.first.0, each.last.0]).chain(self.others.first().copied());
        finding
            .show("in flight", words::at_most(MAX_KERNELS, kernels).into_iter().chain(self.others()))
            .cite("queued by", self.run.trace, only.map(|queued| &queued.call))
            .naming(ends.take(2 * MAX_KERNELS).map(|queued| queued.call.index))
    }

    fn others(&self) -> Option<String> {
        let (first, rest) = self.others.split_first()?;
        let more = (!rest.is_empty()).then(|| format!(" and {}", text::count(rest.len() as u64, "other call")));
        Some(words::call(&first.call) + &more.unwrap_or_default())
    }
}

impl Launches<'_> {
    fn name(&self, run: &Run) -> String {
        let ((from, first), (to, last)) = (self.first, self.last);
        let (from, to) = (from.call.index, to.call.index);
        let calls = if from == to { format!("call {from}") } else { format!("calls {from} to {to}") };
        if first.launch == last.launch {
            return format!("{} ({calls})", words::launch(run.trace, first));
        }
        let (noun, kernel) =
            (words::launch_noun(run.trace, first.kernel, true), words::kernel(run.trace, first.kernel));
        format!("{noun} {} to {} of {kernel} ({calls})", first.launch, last.launch)
    }

    /// Some bugs need two blocks on one multiprocessor.
    fn crowding(&self, run: &Run) -> Option<String> {
        let (queued, kernel) = self.last;
        let op = kernel.node.as_deref().unwrap_or(&queued.call).view().op();
        let Work::Kernel(launch) = op.work()? else { return None };
        let blocks = arguments::blocks(launch);
        let multiprocessors = run.machine().number(run.device(&queued.call), "multiprocessors")?;
        (blocks > multiprocessors).then(|| format!(", {blocks} blocks on {multiprocessors} multiprocessors"))
    }
}
