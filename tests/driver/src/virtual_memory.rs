//! Reserving addresses and mapping memory at them by hand.

use crate::entry::*;
use crate::handles::Handles;
use crate::space::{self, Block, Kind, Mapping, PAGE};
use crate::{devices, memory};
use parking_lot::Mutex;
use std::sync::Arc;

static RESERVATIONS: Mutex<Vec<Mapping>> = Mutex::new(Vec::new());
static MEMORIES: Handles<(Kind, Arc<Mapping>)> = Handles::new();

fn require_pages(len: u64) -> Result {
    require(len > 0 && len.is_multiple_of(PAGE), INVALID_VALUE)
}

entry_points! {
    fn cuMemGetAllocationGranularity(out: Pointer<u64>) {
        out.set(PAGE)
    }

    fn cuMemAddressReserve(out: Pointer<u64>, len: u64, _alignment: u64, hint: u64, _flags: u64) {
        require_pages(len)?;
        let reservation = Mapping::reserve(hint, len)?;
        out.set(reservation.start).map(|()| RESERVATIONS.lock().push(reservation))
    }

    fn cuMemAddressFree(start: u64, len: u64) {
        let is_named = |own: &mut Mapping| (own.start, own.len) == (start, len);
        RESERVATIONS.lock().extract_if(.., is_named).next().map(drop).ok_or(INVALID_VALUE)
    }

    fn cuMemCreate(out: Pointer<u64>, len: u64, properties: Pointer<i32>, _flags: u64) {
        const ON_DEVICE: i32 = 1;
        require_pages(len)?;
        let kind = if properties.get(2)? == ON_DEVICE {
            let device = devices::check(properties.get(3)?)?;
            memory::require_room(device, len)?;
            Kind::Device(device)
        } else {
            Kind::Pinned
        };
        out.set(MEMORIES.add((kind, Arc::new(Mapping::memory(len)?))))
    }

    fn cuMemRelease(memory: u64) {
        MEMORIES.remove(memory).map(drop)
    }

    fn cuMemMap(start: u64, len: u64, offset: u64, memory: u64, _flags: u64) {
        let (kind, memory) = (*MEMORIES.get(memory)?).clone();
        let is_reserved = RESERVATIONS.lock().iter().any(|own| own.start <= start && start + len <= own.start + own.len);
        require(is_reserved && offset == 0 && len == memory.len, INVALID_VALUE)?;
        let block = Block { len, kind, context: 0, bytes: memory.start, _keeps: vec![memory.clone()] };
        require(space::insert(start, block), INVALID_VALUE)?;
        if kind == Kind::Pinned { memory.show_at(start) } else { Ok(()) }
    }

    // Mapped memory is open to all from the start.
    fn cuMemSetAccess(start: u64, len: u64) {
        require(space::holds(start, len as usize), INVALID_VALUE)
    }

    fn cuMemUnmap(start: u64, len: u64) {
        let mut at = start;
        while at < start + len {
            let (_, block) = space::find(at).filter(|(own, block)| *own == at && block.context == 0).ok_or(INVALID_VALUE)?;
            space::remove(at);
            space::hide(at, block.len)?;
            at += block.len;
        }
        Ok(())
    }
}
