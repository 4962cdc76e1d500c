//! A run that has been walked to its end, from which the diagnoses conclude.

use crate::diagnoses::Diagnosis;
use crate::pending::Queued;
use crate::walk::Walk;
use crate::{Failure, Recorded, signals};
use calls::Handle;
use calls::order::Stamp;
use format::{Call, Ending, Error, Trace};

pub(crate) struct Run<'a> {
    walk: Walk<'a>,
    pub recorded: Recorded,
    /// The work that was not known to have finished when the run failed, oldest first.
    pub unfinished: Vec<Queued>,
}

impl<'a> std::ops::Deref for Run<'a> {
    type Target = Walk<'a>;

    fn deref(&self) -> &Walk<'a> {
        &self.walk
    }
}

impl<'a> Run<'a> {
    pub fn read(trace: &'a Trace, diagnoses: &mut [Box<dyn Diagnosis>]) -> Result<Run<'a>, Error> {
        let (walk, recorded, pending) = Walk::through(trace, diagnoses)?;
        let unfinished = if recorded.failure.is_some() { pending.read(trace)? } else { Vec::new() };
        Ok(Run { walk, recorded, unfinished })
    }

    /// The call at which the run failed.
    pub fn failing(&self) -> Option<&Call> {
        self.recorded.failure.as_ref()?.call()
    }

    /// The OpenMP construct in which the runtime aborted the program, as it does when offloading is mandatory.
    pub fn aborted_in(&self) -> Option<&Call> {
        let has_aborted = match self.trace.end {
            Some((_, Ending::Signalled(signal))) => signals::is_abort(signal),
            ending => matches!(ending, Some((_, Ending::Exited(1)))),
        };
        self.recorded.open.iter().rfind(|call| has_aborted && call.view().construct().is_some())
    }

    pub fn is_failure(&self, call: &Call) -> bool {
        self.failing().is_some_and(|failing| failing.index == call.index)
    }

    /// Whether the run ended in a failure that device work can cause.
    pub fn has_device_failure(&self) -> bool {
        matches!(self.recorded.failure, Some(Failure::Fault(..) | Failure::Hang(..)))
    }

    /// Whether the failure came at this call, or while its work may have been running.
    pub fn bears_on_failure(&self, call: &Call, stamp: Option<Stamp>) -> bool {
        let is_running = |stamp| self.has_device_failure() && !self.model.order.is_finished(stamp);
        self.is_failure(call) || stamp.is_some_and(is_running)
    }

    /// The unfinished work in the context that a call was made in. A fault ruins only its own context.
    pub fn in_flight(&self, at: &Call) -> Vec<&Queued> {
        let context = self.model.order.context(at.thread);
        let is_own = |queued: &&Queued| self.context_of(queued.stamp) == context;
        // A stream or an event can be waited for from any context.
        let is_known = self.unfinished.iter().any(|queued| is_own(&queued));
        self.unfinished.iter().filter(|queued| !is_known || is_own(queued)).collect()
    }

    fn context_of(&self, stamp: Stamp) -> Handle {
        self.model.order.info(stamp.lane).context
    }
}
