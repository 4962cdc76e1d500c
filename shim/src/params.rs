//! Copies a launch's parameters. Here the time is in the amount of code, so there is one small loop, which calls nothing.

use crate::kernels::Layout;
use crate::live::number;
use arch::Sieve;
use calls::cuda::{EXTRA_BUFFER, EXTRA_END, EXTRA_SIZE};
use std::hint::cold_path;
use std::mem::MaybeUninit;

/// No kernel has more bytes of parameters. The driver refuses a larger buffer without reading it.
const MAX_PARAMS: u64 = 32 << 10;

/// Where a launch has its parameters.
pub struct Params<'a> {
    /// The address of a pointer to each.
    pointers: u64,
    /// The offset and size of each.
    places: &'a [(u32, u32)],
    pub len: usize,
    has_wide_gaps: bool,
}

/// Room to list the buffer that `extra` names as a single parameter.
pub type Buffer = MaybeUninit<(u64, [(u32, u32); 1])>;

impl<'a> Params<'a> {
    /// # Safety
    /// The words must be the `kernelParams` and `extra` of a launch of this kernel.
    #[inline(always)]
    pub unsafe fn of(kernel: &Layout, params: u64, extra: u64, buffer: &'a mut Buffer) -> Params<'a> {
        if params != 0 {
            let Layout { params: places, size, has_wide_gaps, .. } = *kernel;
            return Params { pointers: params, places, len: size as usize, has_wide_gaps };
        }
        cold_path();
        // SAFETY: the caller vouches for the words.
        let (start, len) = unsafe { packed(extra) };
        let (pointer, places) = buffer.write((start, [(0, len)]));
        Params { pointers: std::ptr::from_mut(pointer) as u64, places, len: len as usize, has_wide_gaps: false }
    }

    /// Lays them out as the kernel sees them, with zeros between and after.
    ///
    /// Every aligned word goes through the `sieve`. Reading those back from `out` would wait for its cache lines.
    ///
    /// # Safety
    /// The launch must not have returned, and `out` needs room for a word more than `len`.
    #[inline(always)]
    pub unsafe fn copy_to(&self, out: *mut u8, sieve: &mut Sieve) {
        // SAFETY: the driver reads the same memory, and no parameter ends past `len`.
        unsafe {
            if self.has_wide_gaps {
                cold_path();
                clear(out, self.len);
            }
            for (slot, &(offset, len)) in (self.pointers..).step_by(8).zip(self.places) {
                let (offset, len) = (offset as usize, len as usize);
                let (from, to) = (number(slot, 8) as *const u8, out.add(offset));
                to.add(len).write_bytes(0, 8);
                if from.is_null() {
                    cold_path();
                    clear(to, len);
                } else if (4..=8).contains(&len) {
                    // Two halves, which may overlap, spare a branch on the size that the processor could not predict.
                    let (low, high): (u32, u32) = (carry(from, to, 0), carry(from, to, len - 4));
                    sieve.sift_word(u64::from(high) << 32 | u64::from(low));
                } else if len > 8 {
                    let skipped = offset.wrapping_neg() % 8;
                    carry::<u64>(from, to, 0);
                    sieve.copy(from.add(skipped), to.add(skipped), (len - skipped) / 8);
                    carry::<u64>(from, to, len - 8);
                } else if len > 0 {
                    [0, len / 2, len - 1].into_iter().for_each(|at| _ = carry::<u8>(from, to, at));
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn carry<T: Copy>(from: *const u8, to: *mut u8, offset: usize) -> T {
    // SAFETY: the caller vouches for both places.
    unsafe {
        let value = from.add(offset).cast::<T>().read_unaligned();
        to.add(offset).cast::<T>().write_unaligned(value);
        value
    }
}

/// Writes zeros, up to a word past `len`.
#[inline(always)]
unsafe fn clear(to: *mut u8, len: usize) {
    let mut at = 0;
    while at < len {
        // SAFETY: the caller vouches for the room.
        unsafe { to.add(at).write_bytes(0, 8) };
        at += 8;
        arch::keep_rolled();
    }
}

/// The start and the length of the buffer that a launch's `extra` names. Empty if there is none.
#[inline(always)]
unsafe fn packed(extra: u64) -> (u64, u32) {
    let (mut buffer, mut len) = (0, 0);
    // SAFETY: the driver reads the same list.
    let word = |address| unsafe { number(address, 8) };
    for key in (extra..).step_by(16).take_while(|_| extra != 0) {
        match word(key) {
            EXTRA_BUFFER => buffer = word(key + 8),
            EXTRA_SIZE => len = Some(word(key + 8)).filter(|&at| at != 0).map_or(0, word),
            EXTRA_END | 3.. => break,
        }
    }
    if buffer != 0 && len <= MAX_PARAMS { (buffer, len as u32) } else { (0, 0) }
}
