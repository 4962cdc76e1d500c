//! How to copy the parameters of each function that has been launched.

use calls::{Handle, KernelId};
use rustc_hash::FxHashMap;

/// Room for this many parameters is taken at a time.
const CHUNK: usize = 4096;

#[derive(Clone, Copy, Default)]
pub struct Layout {
    /// The offset and size of each.
    pub params: &'static [(u32, u32)],
    pub id: KernelId,
    pub size: u32,
    /// Some parameter is so aligned that more than a word lies before it.
    pub has_wide_gaps: bool,
}

/// A layout is never freed, so that threads can keep it without a lock. There is one for each distinct kernel.
#[derive(Default)]
pub struct Layouts {
    pub of_function: FxHashMap<Handle, Layout>,
    of_kernel: FxHashMap<KernelId, Layout>,
    /// They lie side by side: a page that only one kernel's launches read would have left the TLB.
    spare: &'static mut [(u32, u32)],
}

impl Layouts {
    pub fn add(&mut self, function: Handle, id: KernelId, params: &[(u32, u32)]) {
        let layout = self.of_kernel.entry(id).or_insert_with(|| {
            if self.spare.len() < params.len() {
                self.spare = vec![(0, 0); params.len().max(CHUNK)].leak();
            }
            let kept = self.spare.split_off_mut(..params.len()).unwrap_or_default();
            kept.copy_from_slice(params);
            let ends = || params.iter().map(|&(offset, size)| offset + size);
            let cleared = std::iter::once(0).chain(ends().map(|end| end + 8));
            let has_wide_gaps = params.iter().zip(cleared).any(|(&(offset, _), cleared)| offset > cleared);
            Layout { params: kept, id, size: ends().max().unwrap_or(0), has_wide_gaps }
        });
        self.of_function.insert(function, *layout);
    }
}
