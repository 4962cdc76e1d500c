//! One thread's ring. A record becomes visible whole or not at all, so a killed sender leaves nothing torn.

use crate::shared::Slot;
use crate::{Board, Header, Kind, Shared};
use ringbuf::storage::Array;
use ringbuf::traits::{Consumer, Observer, Producer, Raw};
use ringbuf::{CachingCons, CachingProd, SharedRb};
use std::mem::MaybeUninit;
use std::time::Duration;
use twox_hash::XxHash3_64;
use zerocopy::{IntoBytes, TryFromBytes};

const RING_BYTES: usize = 4 << 20;
const MAX_PART: usize = RING_BYTES / 4;
const AHEAD: usize = 512;
/// Each side remembers this many calls' arguments, of these sizes. An entry's `result` says where, or is -1.
const REMEMBERED: usize = 4096;
const REMEMBERED_BYTES: std::ops::RangeInclusive<usize> = 160..=8192;
const HEADER: usize = size_of::<Header>();

/// A sender whose ring is full checks this often, and gives up after this many checks without a heartbeat.
const RETRY: Duration = Duration::from_micros(50);
const PATIENCE: u32 = 30_000;

/// Of words, so that every record is aligned.
pub(crate) type Ring = SharedRb<Array<u64, { RING_BYTES / 8 }>>;

pub struct Sender {
    shared: Shared,
    pub board: &'static Board,
    ring: CachingProd<&'static Ring>,
    /// The hashes of the arguments that the receiver remembers.
    sent: Box<[u64]>,
}

pub struct Receiver {
    pub board: &'static Board,
    ring: CachingCons<&'static Ring>,
    /// The parts so far of a long record, or a record that wraps around the ring's end.
    joined: Vec<u8>,
    remembered: std::collections::HashMap<i64, Vec<u8>>,
}

fn as_bytes(words: &mut [MaybeUninit<u64>]) -> &mut [MaybeUninit<u8>] {
    // SAFETY: it is the same memory, and neither type needs its bytes to be initialised.
    unsafe { words.align_to_mut().1 }
}

/// The recorder has read the lines ahead since we last wrote them, and the driver's next fence would wait for each.
#[inline(always)]
fn prefetch(record: *const u8, len: usize) {
    (AHEAD..AHEAD + len.min(AHEAD)).step_by(64).for_each(|offset| arch::prefetch_to_write(record.wrapping_add(offset)));
}

impl Sender {
    pub(crate) fn new(shared: Shared, slot: &'static Slot) -> Sender {
        Sender { shared, board: &slot.board, ring: CachingProd::new(&slot.ring), sent: vec![0; REMEMBERED].into() }
    }

    /// Sends one record, whose bytes are `first` and then `second`. Returns false if the recorder has stopped reading.
    #[inline(never)]
    pub fn send(&mut self, header: Header, first: &[u8], second: &[u8]) -> bool {
        let len = first.len() + second.len();
        if len > MAX_PART {
            return self.send_in_parts(header, first, second);
        }
        let stored = (HEADER + len).next_multiple_of(8);
        if 8 * self.ring.vacant_len() < RING_BYTES / 2 && !self.wait_for_room(stored) {
            return false;
        }
        let header = Header { len: len as u32, ..header };
        let (room, wrapped) = self.ring.vacant_slices_mut();
        let (mut room, mut wrapped) = (as_bytes(room), as_bytes(wrapped));
        prefetch(room.as_ptr().cast(), stored);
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
        true
    }

    /// Sends an [`Enter`](Kind::Enter), as only a header if the same arguments have been sent lately.
    /// Programs loop, and every line of the ring that is not written stays in the cache for the program.
    #[inline(always)]
    pub fn send_entry(&mut self, header: Header, arguments: &[u8]) -> bool {
        if !REMEMBERED_BYTES.contains(&arguments.len()) {
            return self.send_quickly(Header { result: -1, ..header }, arguments);
        }
        let hash = XxHash3_64::oneshot(arguments);
        let slot = hash as usize % REMEMBERED;
        let is_known = std::mem::replace(&mut self.sent[slot], hash) == hash;
        self.send_quickly(Header { result: slot as i64, ..header }, if is_known { &[] } else { arguments })
    }

    /// The usual case of [`send`](Self::send), in as little code as it can be.
    #[inline(always)]
    pub fn send_quickly(&mut self, header: Header, bytes: &[u8]) -> bool {
        let (words, (room, wrapped)) = ((HEADER + bytes.len()).div_ceil(8), self.ring.vacant_slices_mut());
        if bytes.len() > MAX_PART || room.len() < words || 8 * (room.len() + wrapped.len()) < RING_BYTES / 2 {
            return self.send(header, bytes, &[]);
        }
        // SAFETY: the room is aligned and long enough, and the index moves past what has just been written.
        unsafe {
            let start = room.as_mut_ptr().cast::<Header>();
            start.write(Header { len: bytes.len() as u32, ..header });
            if !bytes.is_empty() {
                std::ptr::copy_nonoverlapping(bytes.as_ptr(), start.add(1).cast(), bytes.len());
            }
            prefetch(start.cast(), 8 * words);
            self.ring.advance_write_index(words);
        }
        true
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
            std::thread::sleep(RETRY);
        }
        true
    }
}

impl Receiver {
    pub(crate) fn new(slot: &'static Slot) -> Receiver {
        Receiver {
            board: &slot.board,
            ring: CachingCons::new(&slot.ring),
            joined: Vec::new(),
            remembered: Default::default(),
        }
    }

    /// Takes the records that are in the ring now, and returns their size.
    /// Returns `None` if the process has overwritten the ring with something else.
    pub fn drain(&mut self, mut take: impl FnMut(Header, &[u8])) -> Option<usize> {
        let total = 8 * self.ring.occupied_len();
        let mut take = |header: Header, bytes: &[u8]| {
            if header.kind != Kind::Enter || !(0..REMEMBERED as i64).contains(&header.result) {
                return take(header, bytes);
            }
            let remembered = self.remembered.entry(header.result).or_default();
            if !bytes.is_empty() {
                bytes.clone_into(remembered);
            }
            take(header, remembered);
        };
        let mut left = total;
        while left > 0 {
            let mut header = [0; HEADER / 8];
            self.ring.pop_slice(&mut header);
            let header = Header::try_read_from_bytes(header.as_bytes()).ok()?;
            let len = header.len as usize;
            left = left.checked_sub(HEADER + len.next_multiple_of(8))?;
            let (front, back) = self.ring.as_slices();
            let (front, back) = (front.as_bytes(), back.as_bytes());
            if len <= front.len() && self.joined.is_empty() && header.kind != Kind::Part {
                take(header, &front[..len]);
            } else {
                self.joined.extend_from_slice(&front[..len.min(front.len())]);
                self.joined.extend_from_slice(&back[..len.saturating_sub(front.len())]);
                if header.kind != Kind::Part {
                    take(header, &std::mem::take(&mut self.joined));
                }
            }
            // SAFETY: these bytes are in the ring, and bytes need no dropping.
            unsafe { self.ring.advance_read_index(len.div_ceil(8)) };
        }
        Some(total)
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
                receiver.drain(check).unwrap();
            }
        });
    }

    #[test]
    fn repeated_arguments_take_only_a_header_and_arrive_whole() {
        let (recorder, memory) = Shared::create().unwrap();
        let mut sender = Shared::map(&memory).unwrap().new_sender().unwrap();
        let mut receiver = recorder.new_receivers(0).next().unwrap();
        let sent = [vec![1; 400], vec![2; 400], vec![1; 400], vec![], vec![2; 400]];
        assert!(sent.iter().all(|arguments| sender.send_entry(Header::default(), arguments)));
        let mut received = Vec::new();
        assert_eq!(receiver.drain(|_, bytes| received.push(bytes.to_vec())), Some(5 * HEADER + 800));
        assert_eq!(received, sent);
    }
}
