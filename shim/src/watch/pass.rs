//! Lets work go by the model when that would learn nothing from it.
//!
//! Any call that the model follows changes its version. So work that comes straight after other work in the same stream
//! has no event or wait between, and the earlier work can stand for both. Kernels get pointers to host memory more often
//! than programs mean them to: PyTorch's parameters have uninitialised bytes, which hold whatever was on the stack.

use super::{State, Watch};
use calls::op::Stream;
use calls::order::Stamp;
use std::sync::atomic::Ordering::Relaxed;

/// What a thread keeps of its latest work that went through the model.
#[derive(Clone, Copy)]
pub struct Pass {
    version: u64,
    stream: Stream,
    /// That work, if there are windows that every launch looks at.
    looked: Option<Stamp>,
}

impl State {
    /// For work that has just been queued.
    pub(super) fn pass(&self, stream: Stream, stamp: Stamp) -> Option<Pass> {
        let looked = self.windows.are_always_looked_at().then_some(stamp);
        (self.windows.are_settled() && !self.order.is_capturing()).then_some(Pass {
            version: self.version,
            stream,
            looked,
        })
    }
}

impl Watch {
    /// Whether work that does not point to host memory can go by.
    #[inline(always)]
    pub fn lets_pass(&self, pass: &Option<Pass>, stream: impl FnOnce() -> Stream) -> bool {
        let version = self.engaged.load(Relaxed);
        version == 0 || self.honours(pass, version, stream)
    }

    #[cold]
    #[inline(never)]
    fn honours(&self, pass: &Option<Pass>, version: u64, stream: impl FnOnce() -> Stream) -> bool {
        let pass = pass.filter(|pass| pass.version == version && pass.stream == stream());
        pass.is_some_and(|pass| pass.looked.is_none_or(|work| self.state.lock().windows.are_unchanged_since(work)))
    }

    /// Whether a launch that [`lets_pass`](Self::lets_pass) allows can go by with these parameters.
    #[cold]
    #[inline(never)]
    pub fn lets_point(&self, pass: &Option<Pass>, params: &[u8]) -> bool {
        let reaches = self.blocks.pointed_into_by(params);
        let Some(Pass { version, looked: Some(_), .. }) = *pass else { return reaches.is_empty() };
        reaches.is_empty() || {
            let state = self.state.lock();
            state.version == version && reaches.iter().all(|reach| state.windows.is_plainly_exposed(reach))
        }
    }
}
