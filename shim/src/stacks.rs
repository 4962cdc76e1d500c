//! Call stacks. Each is unwound once; after that, a few loads confirm that the same return addresses are in the same places.

use crate::kernels::Layout;
use crate::thread::Thread;
use crate::unwind::{MAX_SLOTS, Slot, unwind};
use calls::StackId;
use channel::{Header, Kind};
use std::hint::cold_path;
use zerocopy::IntoBytes;

/// How many stacks a thread remembers in one bucket, and in all.
const MAX_ALIKE: usize = 256;
const MAX_REMEMBERED: usize = 8192;
const BUCKET_BITS: u32 = 11;

/// The longest loop of calls whose sites are foreseen.
const HISTORY: usize = 4096;

/// The epoch of a site whose kernel has not been looked up.
const NO_EPOCH: u32 = u32::MAX;

/// Slots are confirmed this many at a time.
const GROUP: usize = 4;

/// The sites that a thread has called from. The first one stands for none.
pub struct Stacks {
    sites: Vec<Site>,
    /// The newest site for each hash of a stack pointer and a key.
    buckets: Box<[u16; 1 << BUCKET_BITS]>,
    /// The latest calls' sites, in a circle, and where the next one goes.
    history: Box<[u16; HISTORY]>,
    now: usize,
    /// Programs loop, so they usually go on as they did from this point in the history.
    then: usize,
}

/// A call stack, with what the thread remembers of the call that was last made from it.
#[repr(C, align(64))]
pub struct Site {
    sp: u64,
    key: u64,
    /// The low half of where in the shim it was found, which says how large the innermost frame is.
    ip: u32,
    /// The next older site in its bucket.
    older: u16,
    /// Its latest place in the history.
    seen: u16,
    groups: u8,
    /// If the key is a function: its layout, and the epoch in which that was looked up.
    pub epoch: u32,
    pub kernel: Layout,
    /// The last group is filled up with copies of the first slot.
    slots: [[Slot; GROUP]; MAX_SLOTS / GROUP],
}

const LINES: usize = 6;
const _: () = assert!(size_of::<Site>() == arch::CACHE_LINE * LINES);

/// The stack of the program's call. `key` is anything that tells callers apart, such as the call's id or its kernel.
#[inline(always)]
pub fn current(thread: &mut Thread, key: u64) -> StackId {
    site(thread, key).0
}

/// The records on a ring name a stack by the position of its site.
#[inline(always)]
pub fn site(thread: &mut Thread, key: u64) -> (StackId, &mut Site) {
    let (here, mut position) = (arch::here(), thread.stacks.expected(0));
    let expected = thread.stacks.at(position);
    if expected.key != key || !expected.matches(here) {
        cold_path();
        // A copy, so that the usual path keeps it in registers.
        position = search(thread, key, &{ here });
    }
    (StackId(position.into()), thread.stacks.advance(position))
}

/// Finds a site that was not the expected one, and from now on expects what followed it last time.
#[inline(never)]
#[unsafe(link_section = hot!())]
fn search(thread: &mut Thread, key: u64, &here: &arch::Here) -> u16 {
    let (stacks, bucket) = (&mut thread.stacks, (crate::counted::mix(key, here.sp) >> (64 - BUCKET_BITS)) as usize);
    let (mut position, mut tried) = (stacks.buckets[bucket], 0);
    while !stacks.at(position).matches(here) {
        if position == 0 || tried == MAX_ALIKE {
            cold_path();
            position = learn(thread, bucket, here);
            break;
        }
        (position, tried) = (stacks.at(position).older, tried + 1);
    }
    let stacks = &mut thread.stacks;
    stacks.then = stacks.at(position).seen.into();
    // Keys with one bucket and one stack share a site, so that thousands of kernels need no more than there are buckets.
    let site = stacks.at(position);
    if site.key != key {
        (site.key, site.epoch) = (key, NO_EPOCH);
    }
    position
}

/// Tells the recorder of a new stack, and returns the position of its site.
#[cold]
#[inline(never)]
fn learn(thread: &mut Thread, bucket: usize, here: arch::Here) -> u16 {
    let Some((slots, locations)) = thread.guard(|thread| unwind(thread, here.registers())) else { return 0 };
    let stacks = &mut thread.stacks;
    if stacks.sites.len() == MAX_REMEMBERED {
        *stacks = Stacks::default();
    }
    let position = stacks.sites.len() as u16;
    let older = std::mem::replace(&mut stacks.buckets[bucket], position);
    stacks.sites.push(Site { sp: here.sp, ip: here.ip as u32, older, ..Site::of(&slots) });
    thread.send(Header { kind: Kind::Stack, stack: position.into(), ..Header::default() }, locations.as_bytes(), &[]);
    position
}

impl Default for Stacks {
    fn default() -> Stacks {
        Stacks { sites: vec![Site::of(&[])], buckets: Box::new([0; _]), history: Box::new([0; _]), now: 0, then: 0 }
    }
}

impl Stacks {
    /// The site of the next call, or of one that many after it.
    #[inline(always)]
    fn expected(&self, ahead: usize) -> u16 {
        self.history[(self.then + ahead) % HISTORY]
    }

    /// Adds a call to the history, and fetches what the next two will need. It has left the caches since their last turn.
    #[inline(always)]
    fn advance(&mut self, position: u16) -> &mut Site {
        let now = self.now % HISTORY;
        (self.history[now], self.at(position).seen) = (position, now as u16);
        (self.now, self.then) = (now + 1, self.then + 1);
        arch::prefetch::<1>(self.at(self.expected(0)).kernel.params.as_ptr().cast());
        arch::prefetch::<LINES>(std::ptr::from_mut(self.at(self.expected(1))).cast());
        self.at(position)
    }

    #[inline(always)]
    fn at(&mut self, position: u16) -> &mut Site {
        // SAFETY: a position is 0 or that of a site which has been pushed, and none is kept when the sites are dropped.
        unsafe { self.sites.get_unchecked_mut(usize::from(position)) }
    }
}

impl Site {
    fn of(found: &[Slot]) -> Site {
        let mut slots = [[found.first().copied().unwrap_or(Slot(0, 0)); GROUP]; _];
        slots.as_flattened_mut()[..found.len()].copy_from_slice(found);
        let groups = found.len().div_ceil(GROUP) as u8;
        Site { sp: 0, key: 0, ip: 0, older: 0, seen: 0, groups, epoch: NO_EPOCH, kernel: Layout::default(), slots }
    }

    #[inline(always)]
    fn matches(&self, arch::Here { ip, sp, .. }: arch::Here) -> bool {
        // SAFETY: a slot is read only if the frames inside it match, so it lies in a live frame of this stack.
        let holds =
            |&Slot(offset, low): &Slot| unsafe { ((sp + u64::from(offset)) as *const u32).read_volatile() == low };
        if self.sp != sp || self.ip != ip as u32 {
            return false;
        }
        // SAFETY: `of` has filled that many.
        for [a, b, c, d] in unsafe { self.slots.get_unchecked(..usize::from(self.groups)) } {
            if !(holds(a) && holds(b) && holds(c) && holds(d)) {
                return false;
            }
            arch::keep_rolled();
        }
        true
    }
}
