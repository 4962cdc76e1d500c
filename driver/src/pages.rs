//! Backs reserved addresses with memory.

use crate::Driver;
use calls::Status;
use calls::cuda::id;
use std::ops::Range;

/// Memory is mapped in pages of this size.
pub const PAGE: u64 = 2 << 20;

/// Where memory physically is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Home {
    Device(i32),
    Host,
}

impl Home {
    /// As the two numbers of a `CUmemLocation`.
    fn location(self) -> [u32; 2] {
        const DEVICE: u32 = 1;
        const HOST_NUMA: u32 = 3;
        match self {
            Home::Device(ordinal) => [DEVICE, ordinal as u32],
            Home::Host => [HOST_NUMA, 0],
        }
    }
}

impl Driver {
    /// Maps new memory at reserved addresses, for `device` and for any other that can reach it. Unmapping frees it.
    pub fn map_pages(&self, pages: Range<u64>, home: Home, device: i32) -> Result<(), Status> {
        const PINNED: u32 = 1;
        const READ_WRITE: u32 = 3;
        let check = |status: Status| if status.is_ok() { Ok(()) } else { Err(status) };
        let ([kind, ordinal], len) = (home.location(), pages.end - pages.start);
        let properties: [u32; 8] = [PINNED, 0, kind, ordinal, 0, 0, 0, 0];
        let mut memory = 0u64;
        // SAFETY: the array is laid out as a `CUmemAllocationProp`.
        check(unsafe { self.call(id::cuMemCreate, &[&raw mut memory as u64, len, properties.as_ptr() as u64, 0]) })?;
        let mapped = self.tell(id::cuMemMap, &[pages.start, len, 0, memory, 0]);
        self.tell(id::cuMemRelease, &[memory]);
        check(mapped)?;
        let grant = |user: Home| {
            let [kind, ordinal] = user.location();
            let access = [kind, ordinal, READ_WRITE];
            // SAFETY: the array is laid out as one `CUmemAccessDesc`.
            check(unsafe { self.call(id::cuMemSetAccess, &[pages.start, len, access.as_ptr() as u64, 1]) })
        };
        let others = (0..self.ask::<i32>(id::cuDeviceGetCount, &[]).unwrap_or(0))
            .filter(|&other| other != device && self.is_primary_active(other));
        others.for_each(|other| _ = grant(Home::Device(other)));
        grant(Home::Device(device)).and_then(|()| if home == Home::Host { grant(home) } else { Ok(()) })
    }
}
