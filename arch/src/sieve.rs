//! Looks for pointers into a range of addresses, among words that are being copied anyway.

use crate::keep_rolled;
use std::arch::x86_64::*;
use std::ops::Range;

/// Addresses are compared by the 32 bits above this many, since SSE2 cannot compare whole words.
const IGNORED: i32 = 16;

/// A range of addresses as a [`Sieve`] needs it, in one word. The default one is empty.
#[derive(Clone, Copy)]
pub struct Mesh(pub u64);

impl Mesh {
    pub fn of(range: Range<u64>) -> Mesh {
        let first = range.start >> IGNORED;
        let count = range.end.div_ceil(1 << IGNORED).saturating_sub(first).min(u32::MAX.into());
        let signed = |key: u64| u64::from(key as u32 ^ 1 << 31);
        Mesh(signed(count) << 32 | signed(first.wrapping_neg()))
    }
}

impl Default for Mesh {
    fn default() -> Mesh {
        Mesh::of(0..0)
    }
}

/// It catches every word in its range of user addresses, and a few others.
pub struct Sieve {
    /// Added to a key, it takes the range's first to the least `i32`, and those in the range to below `limit`.
    bias: __m128i,
    limit: __m128i,
    caught: __m128i,
}

impl Sieve {
    #[inline(always)]
    pub fn new(mesh: Mesh) -> Sieve {
        // SAFETY: every x86-64 processor has SSE2.
        unsafe {
            let both = _mm_cvtsi64_si128(mesh.0 as i64);
            Sieve {
                bias: _mm_shuffle_epi32::<0x00>(both),
                limit: _mm_shuffle_epi32::<0x55>(both),
                caught: _mm_setzero_si128(),
            }
        }
    }

    #[inline(always)]
    pub fn sift_word(&mut self, word: u64) {
        // SAFETY: as above.
        self.sift(unsafe { _mm_cvtsi64_si128(word as i64) });
    }

    /// Copies words, and sifts them.
    ///
    /// # Safety
    /// As for `copy_nonoverlapping`, but with no need for alignment.
    #[inline(always)]
    pub unsafe fn copy(&mut self, from: *const u8, to: *mut u8, words: usize) {
        let mut at = words % 2 * 8;
        // SAFETY: the caller vouches for the words.
        unsafe {
            if at != 0 {
                let word = from.cast::<u64>().read_unaligned();
                to.cast::<u64>().write_unaligned(word);
                self.sift_word(word);
            }
            while at < 8 * words {
                let pair = _mm_loadu_si128(from.add(at).cast());
                _mm_storeu_si128(to.add(at).cast(), pair);
                self.sift(pair);
                at += 16;
                keep_rolled();
            }
        }
    }

    #[inline(always)]
    fn sift(&mut self, pair: __m128i) {
        // SAFETY: as above.
        unsafe {
            let keys = _mm_add_epi32(_mm_srli_epi64::<IGNORED>(pair), self.bias);
            self.caught = _mm_or_si128(self.caught, _mm_cmplt_epi32(keys, self.limit));
        }
    }

    #[inline(always)]
    pub fn has_caught(&self) -> bool {
        // SAFETY: as above. Only the low half of each word holds a key.
        unsafe { _mm_movemask_ps(_mm_castsi128_ps(self.caught)) & 0b101 != 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_copies_every_word_and_catches_one_in_its_range_at_any_position() {
        let ranges = [0x2002_2de0_0000..0x2002_2de0_0004, 0x7fff_0000_fff8..0x7fff_0001_0008, 0x1000..0x7fff_ffff_f000];
        for (range, words) in ranges.iter().flat_map(|range| (1..8).map(move |words| (range, words))) {
            for (position, word) in (0..words).flat_map(|at| [(at, range.start), (at, range.end - 1)]) {
                let (mut from, mut to) = (vec![u64::MAX; words], vec![0; words + 1]);
                from[position] = word;
                let mut sieve = Sieve::new(Mesh::of(range.clone()));
                // SAFETY: both have that many words.
                unsafe { sieve.copy(from.as_ptr().cast(), to.as_mut_ptr().cast(), words) };
                assert!(sieve.has_caught(), "{word:x} at {position} of {words}");
                assert_eq!((&to[..words], to[words]), (&from[..], 0));
            }
        }
    }

    #[test]
    fn it_lets_through_what_is_far_from_its_range() {
        let catches = |range, word| {
            let mut sieve = Sieve::new(Mesh::of(range));
            sieve.sift_word(word);
            sieve.has_caught()
        };
        let (start, end) = (0x2002_2de0_0000, 0x2002_2df0_0000);
        let words = [0, 7, start - 1, start, end - 1, end, u64::MAX];
        assert_eq!(words.map(|word| catches(start..end, word)), [false, false, false, true, true, false, false]);
        assert!(!words.iter().any(|&word| catches(0..0, word)));
    }
}
