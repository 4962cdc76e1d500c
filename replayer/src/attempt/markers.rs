//! Has each stream write to the board as it starts and finishes each piece of work. That orders nothing across streams.

use super::Shared;
use crate::board::{MAX_LANES, marker};
use calls::CallIndex;
use calls::cuda::id;
use calls::order::Lane;
use parking_lot::Mutex;

#[derive(Default)]
pub struct Markers {
    /// Where the GPU sees the board's markers.
    base: Mutex<Option<u64>>,
}

impl Markers {
    /// A marker that cannot be written is left out, and the culprit is then found by other means.
    pub(super) fn write(&self, shared: &Shared, call: CallIndex, lane: Lane, stream: u64, running: bool) {
        let mut base = self.base.lock();
        *base = base.or_else(|| register(shared));
        let Some(address) = base.map(|base| base + 4 * (lane.0 as usize % MAX_LANES) as u64) else { return };
        drop(base);
        if !shared.driver.tell(id::cuStreamWriteValue32_v2, &[stream, address, marker(call, running).into(), 0]).is_ok()
        {
            // The context that registered the board may have been reset.
            *self.base.lock() = None;
        }
    }
}

fn register(shared: &Shared) -> Option<u64> {
    const PORTABLE_AND_MAPPED: u64 = 3;
    let markers = &shared.board.markers;
    driver::arena::outside(|| {
        shared.driver.tell(
            id::cuMemHostRegister_v2,
            &[markers.as_ptr() as u64, size_of_val(markers) as u64, PORTABLE_AND_MAPPED],
        );
        shared.driver.ask(id::cuMemHostGetDevicePointer_v2, &[markers.as_ptr() as u64, 0]).ok()
    })
}
