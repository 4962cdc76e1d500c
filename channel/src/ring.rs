//! One thread's ring. A record becomes visible whole or not at all, so a killed sender leaves nothing torn.
//!
//! Each side reads the other's index seldom: a cache line that goes back and forth costs more than a record does.

use crate::shared::Slot;
use crate::{Board, Header, Kind, Shared};
use ringbuf::storage::Array;
use ringbuf::traits::{Consumer, Observer, Producer, Raw};
use ringbuf::{Cons, Prod, SharedRb};
use rustix::thread::Timespec;
use std::mem::MaybeUninit;
use zerocopy::{IntoBytes, TryFromBytes};

const RING_BYTES: usize = 4 << 20;
const MAX_PART: usize = RING_BYTES / 4;
/// The receiver gives room back after this many bytes.
const STEP: usize = 64 << 10;
/// A sender fetches so many bytes ahead, which is room for most records, and so many lines at a time.
const AHEAD: usize = 1 << 10;
const FETCH: usize = 4;
const HEADER: usize = size_of::<Header>();

/// A sender whose ring is full checks this often, and gives up after this many checks without a heartbeat.
const RETRY: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000 };
const PATIENCE: u32 = 30_000;

/// Of words, so that every record is aligned.
pub(crate) type Ring = SharedRb<Array<u64, { RING_BYTES / 8 }>>;

#[repr(C)]
pub struct Sender {
    /// Where the next record goes.
    cursor: *mut u64,
    /// Where the cursor would be if the write index were 0.
    origin: usize,
    /// Where the ring wraps, or would be half full.
    limit: usize,
    ring: Prod<&'static Ring>,
    pub board: &'static Board,
    shared: Shared,
}

// SAFETY: the cursor points into the ring, whose vacant part only this sender writes.
unsafe impl Send for Sender {}

pub struct Receiver {
    pub board: &'static Board,
    ring: Cons<&'static Ring>,
    /// The parts so far of a long record, or a record that wraps around the ring's end.
    joined: Vec<u8>,
}

fn as_bytes(words: &mut [MaybeUninit<u64>]) -> &mut [MaybeUninit<u8>] {
    // SAFETY: it is the same memory, and neither type needs its bytes to be initialised.
    unsafe { words.align_to_mut().1 }
}

impl Sender {
    pub(crate) fn new(shared: Shared, slot: &'static Slot) -> Sender {
        let (cursor, ring) = (std::ptr::null_mut(), Prod::new(&slot.ring));
        Sender { cursor, origin: 0, limit: 0, ring, board: &slot.board, shared }
    }

    /// Room in the ring for the next record's bytes. `None` if that record has to go through [`send`](Self::send).
    #[inline(always)]
    pub fn reserve(&mut self, words: usize) -> Option<&mut [u64]> {
        let end = |cursor: *mut u64| cursor.addr() + HEADER + 8 * words;
        if end(self.cursor) >= self.limit {
            std::hint::cold_path();
            if self.find_room() <= end(self.cursor) {
                return None;
            }
        }
        // SAFETY: there is that much room.
        Some(unsafe { self.reserved(words) })
    }

    /// The first words of what was reserved.
    ///
    /// # Safety
    /// As for [`publish`](Self::publish).
    #[inline(always)]
    pub unsafe fn reserved(&mut self, words: usize) -> &mut [u64] {
        // SAFETY: the room is vacant, and shared memory starts out as zeros.
        unsafe { std::slice::from_raw_parts_mut(self.cursor.add(HEADER / 8), words) }
    }

    /// Sends the first `len` bytes that were reserved.
    ///
    /// # Safety
    /// They must lie within what [`reserve`](Self::reserve) gave last, after whatever has been published from that.
    #[inline(always)]
    pub unsafe fn publish(&mut self, header: Header, len: usize) {
        let words = (HEADER + len).div_ceil(8);
        // SAFETY: the caller vouches for the room, which ends before the index would have to wrap.
        unsafe {
            self.cursor.cast::<Header>().write(Header { len: len as u32, ..header });
            self.cursor = self.cursor.add(words);
            self.ring.set_write_index(self.cursor.addr().wrapping_sub(self.origin) / 8);
        }
    }

    /// Fetches the lines that a call with `len` bytes has brought near. The recorder has read them since we wrote them,
    /// and the driver's next fence would wait for each. Small calls all take one step, which the processor can predict.
    #[inline(always)]
    pub fn prefetch(&self, len: usize) {
        let (known, mut ahead) = (AHEAD.saturating_sub(len + 2 * HEADER), AHEAD);
        while ahead > known {
            ahead -= FETCH * arch::CACHE_LINE;
            arch::prefetch_to_write::<FETCH>(self.cursor.wrapping_byte_add(ahead).cast());
            arch::keep_rolled();
        }
    }

    /// Sends one record, whose bytes are `first` and then `second`. Returns false if the recorder has stopped reading.
    #[inline]
    pub fn send(&mut self, header: Header, first: &[u8], second: &[u8]) -> bool {
        let room =
            if second.is_empty() && first.len() <= MAX_PART { self.reserve(first.len().div_ceil(8)) } else { None };
        let Some(room) = room else { return self.send_anywhere(header, first, second) };
        room.as_mut_bytes()[..first.len()].copy_from_slice(first);
        // SAFETY: they have just been reserved.
        unsafe { self.publish(header, first.len()) };
        true
    }

    /// Around the ring's end too, and once there is room.
    #[inline(never)]
    fn send_anywhere(&mut self, header: Header, first: &[u8], second: &[u8]) -> bool {
        let len = first.len() + second.len();
        if len > MAX_PART {
            return self.send_in_parts(header, first, second);
        }
        let stored = (HEADER + len).next_multiple_of(8);
        if 8 * self.ring.vacant_len() < RING_BYTES / 2 && !self.wait_for_room(stored) {
            self.limit = 0;
            return false;
        }
        let header = Header { len: len as u32, ..header };
        let (room, wrapped) = self.ring.vacant_slices_mut();
        let (mut room, mut wrapped) = (as_bytes(room), as_bytes(wrapped));
        for mut bytes in [header.as_bytes(), first, second] {
            if bytes.len() > room.len() {
                let head = bytes.split_off(..room.len()).unwrap_or_default();
                room.write_copy_of_slice(head);
                room = std::mem::take(&mut wrapped);
            }
            room.split_off_mut(..bytes.len()).unwrap_or_default().write_copy_of_slice(bytes);
        }
        // SAFETY: that many bytes have just been written, but for padding.
        unsafe { self.ring.advance_write_index(stored / 8) };
        self.find_room();
        true
    }

    /// Takes up the room that the receiver has given back, and returns the new limit.
    #[cold]
    #[inline(never)]
    fn find_room(&mut self) -> usize {
        let index = self.ring.write_index();
        let (room, wrapped) = self.ring.vacant_slices_mut();
        let words = room.len().min((room.len() + wrapped.len()).saturating_sub(RING_BYTES / 16));
        self.cursor = room.as_mut_ptr().cast();
        (self.origin, self.limit) = (self.cursor.addr().wrapping_sub(8 * index), self.cursor.addr() + 8 * words);
        self.limit
    }

    #[cold]
    fn send_in_parts(&mut self, header: Header, first: &[u8], second: &[u8]) -> bool {
        let mut parts = first.chunks(MAX_PART).chain(second.chunks(MAX_PART));
        parts.all(|part| self.send(Header { kind: Kind::Part, ..header }, part, &[])) && self.send(header, &[], &[])
    }

    /// Wakes the recorder of a ring that is half full, and waits if it is too full.
    /// Patience is counted in checks, not in time, so that a job which was suspended as a whole carries on.
    #[cold]
    fn wait_for_room(&mut self, len: usize) -> bool {
        self.shared.wake_recorder();
        let (mut heartbeats, mut silent) = (self.shared.heartbeats(), 0);
        while 8 * self.ring.vacant_len() < len {
            let now = self.shared.heartbeats();
            silent = if now == heartbeats { silent + 1 } else { 0 };
            if silent > PATIENCE || self.shared.has_ended() {
                return false;
            }
            heartbeats = now;
            self.shared.wake_recorder();
            // Not libc's sleep, in which a thread can be cancelled.
            _ = rustix::thread::nanosleep(&RETRY);
        }
        true
    }
}

impl Receiver {
    pub(crate) fn new(slot: &'static Slot) -> Receiver {
        Receiver { board: &slot.board, ring: Cons::new(&slot.ring), joined: Vec::new() }
    }

    /// How many bytes the ring holds.
    pub fn waiting(&self) -> usize {
        8 * self.ring.occupied_len()
    }

    /// Takes the next records, until the ring is empty or `STEP` bytes have been taken. Returns their size.
    /// Returns `None` if the process has overwritten the ring with something else.
    pub fn step(&mut self, mut take: impl FnMut(Header, &[u8])) -> Option<usize> {
        let (front, back) = self.ring.as_slices();
        let mut unread = Unread(front.as_bytes(), back.as_bytes());
        let total = unread.len();
        while unread.len() > total.saturating_sub(STEP) {
            let (mut header, Unread(first, second)) = ([0; HEADER], unread.split_off(HEADER)?);
            match first.first_chunk() {
                Some(whole) => header = *whole,
                None => header.iter_mut().zip(first.iter().chain(second)).for_each(|(to, from)| *to = *from),
            }
            let header = Header::try_read_from_bytes(&header).ok()?;
            let len = header.len as usize;
            let Unread(first, second) = unread.split_off(len.next_multiple_of(8))?.split_off(len)?;
            if second.is_empty() && self.joined.is_empty() && header.kind != Kind::Part {
                take(header, first);
            } else {
                self.joined.extend_from_slice(first);
                self.joined.extend_from_slice(second);
                if header.kind != Kind::Part {
                    take(header, &std::mem::take(&mut self.joined));
                }
            }
        }
        let taken = total - unread.len();
        // SAFETY: these bytes were in the ring and are not looked at again. Bytes need no dropping.
        unsafe { self.ring.advance_read_index(taken / 8) };
        Some(taken)
    }
}

/// Bytes before the ring's end, and those that follow them from its start.
struct Unread<'a>(&'a [u8], &'a [u8]);

impl<'a> Unread<'a> {
    #[inline]
    fn len(&self) -> usize {
        self.0.len() + self.1.len()
    }

    #[inline(always)]
    fn split_off(&mut self, len: usize) -> Option<Unread<'a>> {
        if self.0.is_empty() {
            std::mem::swap(&mut self.0, &mut self.1);
        }
        let first = self.0.split_off(..len.min(self.0.len()))?;
        Some(Unread(first, self.1.split_off(..len - first.len())?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_every_size_arrive_whole_and_in_order() {
        let (recorder, memory) = Shared::create().unwrap();
        let mut sender = Shared::map(&memory).unwrap().new_sender().unwrap();
        let sizes = [0, 1, 4093, MAX_PART, MAX_PART + 1, 777_777, 3 * RING_BYTES, 5, 999_999, 1_000_001];
        let bytes = |number: usize| -> Vec<u8> {
            (0..sizes[number % sizes.len()]).map(|at| (at % 251 + number) as u8).collect()
        };
        let mut receiver = recorder.new_receivers(0).next().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                for number in 0..30 {
                    let bytes = bytes(number);
                    let (first, second) = bytes.split_at(bytes.len() / 3);
                    assert!(sender.send(
                        Header { ticks: number as u64, kind: Kind::Piece, ..Header::default() },
                        first,
                        second
                    ));
                }
            });
            let mut next = 0;
            while next < 30 {
                recorder.beat();
                let check = |header: Header, got: &[u8]| {
                    assert!(header.ticks == next as u64 && got == bytes(next), "record {next} differs");
                    next += 1;
                };
                receiver.step(check).unwrap();
            }
        });
    }

    #[test]
    fn records_written_in_place_arrive_whole_over_many_laps() {
        let (recorder, memory) = Shared::create().unwrap();
        let mut sender = Shared::map(&memory).unwrap().new_sender().unwrap();
        let mut receiver = recorder.new_receivers(0).next().unwrap();
        let words = |number: u64| vec![number; number as usize % 500];
        let (mut next, mut in_place) = (0, 0);
        for number in 0..10_000 {
            let (header, words) = (Header { ticks: number, ..Header::default() }, words(number));
            if let Some(room) = sender.reserve(words.len()) {
                room.copy_from_slice(&words);
                // SAFETY: they have just been reserved.
                unsafe { sender.publish(header, words.as_bytes().len()) };
                in_place += 1;
            } else {
                assert!(sender.send(header, words.as_bytes(), &[]));
            }
            while number % 100 == 99 && receiver.waiting() > 0 {
                receiver.step(|header, got| {
                    assert!(header.ticks == next && got == vec![next; next as usize % 500].as_bytes());
                    next += 1;
                });
            }
        }
        assert!(next == 10_000 && in_place > 9_900, "{next} arrived, {in_place} written in place");
    }
}
