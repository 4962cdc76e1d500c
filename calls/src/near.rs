//! Hash tables in which neighbouring keys lie close together.
//!
//! Handles are heap addresses and lanes are counted up, so a new key is usually near the one before. Scattered over a
//! table that has outgrown the caches, each would cost a miss.

use rustc_hash::FxHasher;
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasherDefault, Hasher};

pub type NearMap<K, V> = HashMap<K, V, BuildHasherDefault<NearHasher>>;
pub type NearSet<K> = HashSet<K, BuildHasherDefault<NearHasher>>;

/// So many neighbours share a stretch of buckets. Longer stretches would crowd each other.
const STRETCH: u64 = 256;

/// The table tells the keys of a stretch apart by these bits of their hashes.
const TAG: u64 = !0 << 57;

/// Only a key's last part is kept near: a `u64` as an address, and a `u32` as a count.
#[derive(Default)]
pub struct NearHasher {
    whole: FxHasher,
    bucket: u64,
}

impl NearHasher {
    #[inline]
    fn add(&mut self, number: u64, step: u64) {
        let (offset, mut stretch) = (number / step % STRETCH, self.whole.clone());
        stretch.write_u64(number - offset * step);
        self.whole.write_u64(number);
        self.bucket = stretch.finish().wrapping_add(offset);
    }
}

impl Hasher for NearHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.whole.write(bytes);
        self.bucket = self.whole.finish();
    }

    #[inline]
    fn write_usize(&mut self, number: usize) {
        self.whole.write_usize(number);
        self.bucket = self.whole.finish();
    }

    #[inline]
    fn write_u32(&mut self, count: u32) {
        self.add(count.into(), 1);
    }

    #[inline]
    fn write_u64(&mut self, address: u64) {
        self.add(address, 16);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.whole.finish() & TAG | self.bucket & !TAG
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::hash::BuildHasher;

    #[test]
    fn neighbours_take_neighbouring_buckets() {
        let hasher = BuildHasherDefault::<NearHasher>::default();
        let gap = |one: u64, next: u64| next.wrapping_sub(one) % (1 << 32);
        assert_eq!(gap(hasher.hash_one((7usize, 0x5000u64)), hasher.hash_one((7usize, 0x5040u64))), 4);
        assert_eq!(gap(hasher.hash_one(Some(512u32)), hasher.hash_one(Some(513u32))), 1);
    }

    #[test]
    fn keys_of_any_spacing_spread_over_a_table() {
        let hasher = BuildHasherDefault::<NearHasher>::default();
        for spacing in [1, 8, 16, 48, 64, 4096, 1 << 21] {
            let mut stretches = [0; 64];
            for key in (0..1u64 << 14).map(|number| 0x5600_0000_0000 + number * spacing) {
                stretches[(hasher.hash_one(key) / STRETCH % 64) as usize] += 1;
            }
            assert!(stretches.iter().all(|&keys| keys <= 6 * STRETCH), "{spacing}: {stretches:?}");
        }
    }
}
