//! One thread's copy of what is known of functions, so that a launch takes no lock.

use crate::handles::Handles;
use calls::{Handle, KernelId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// How to copy a launch's parameters.
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    pub id: KernelId,
    /// The offset and size of each.
    pub params: &'a [(u32, u32)],
    pub size: u32,
    /// Some parameter is so aligned that more than a word lies before it.
    pub has_wide_gaps: bool,
}

struct Cached {
    id: KernelId,
    params: Range<u32>,
    size: u32,
    has_wide_gaps: bool,
}

#[derive(Default)]
pub struct KernelCache {
    epoch: u64,
    layouts: FxHashMap<Handle, Cached>,
    /// Those of all kernels, side by side: a page that only one kernel's launches read would have left the TLB.
    params: Vec<(u32, u32)>,
    /// The contexts and functions that need no adopting.
    pub familiar: FxHashSet<Handle>,
}

impl KernelCache {
    pub fn refresh(&mut self, handles: &Handles) {
        let epoch = handles.epoch();
        if self.epoch != epoch {
            *self = KernelCache { epoch, ..KernelCache::default() };
        }
    }

    /// The layout of a function that this thread has launched before.
    #[inline(always)]
    pub fn cached(&self, handles: &Handles, function: Handle) -> Option<Layout<'_>> {
        self.find(function).filter(|_| self.epoch == handles.epoch())
    }

    pub fn get(&mut self, handles: &Handles, function: Handle) -> Option<Layout<'_>> {
        self.refresh(handles);
        if !self.layouts.contains_key(&function) {
            let (id, params) = handles.layout(function)?;
            let ends = || params.iter().map(|&(offset, size)| offset + size);
            let cleared = std::iter::once(0).chain(ends().map(|end| end + 8));
            let has_wide_gaps = params.iter().zip(cleared).any(|(&(offset, _), cleared)| offset > cleared);
            let (size, start) = (ends().max().unwrap_or(0), self.params.len() as u32);
            self.params.extend(params);
            self.layouts.insert(function, Cached { id, params: start..self.params.len() as u32, size, has_wide_gaps });
        }
        self.find(function)
    }

    #[inline(always)]
    fn find(&self, function: Handle) -> Option<Layout<'_>> {
        let &Cached { id, params: Range { start, end }, size, has_wide_gaps } = self.layouts.get(&function)?;
        Some(Layout { id, params: self.params.get(start as usize..end as usize)?, size, has_wide_gaps })
    }
}
