//! A dump holds the device code of a trace, and either may have been made to do harm.

use crate::made::*;
use offtrace_images::SourceLine;
use offtrace_images::coredump::running;
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::{Resource, Rlimit, setrlimit};

/// `DAMAGED_DUMPS=N` tries more.
fn cases() -> usize {
    std::env::var("DAMAGED_DUMPS").map_or(20_000, |count| count.parse().unwrap())
}

/// Ends the process if it takes far more memory or processor time than it needs.
fn cap() {
    for (resource, most) in [(Resource::Data, 1 << 30), (Resource::Cpu, 60 + cases() as u64 / 1000)] {
        setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) }).unwrap();
    }
}

fn seeded() -> TestRng {
    TestRng::deterministic_rng(RngAlgorithm::ChaCha)
}

/// Up to three times, flips a bit, or writes a small number, an extreme word or the longest of LEB128 numbers.
fn damage(bytes: &mut [u8], random: &mut TestRng) {
    for _ in 0..random.random_range(1..=3) {
        let at = random.random_range(0..bytes.len());
        let extreme = [0, 1, 1 << 31, u64::MAX >> 1, u64::MAX - 64, u64::MAX][random.random_range(0..6)];
        let (at, new) = match random.random_range(0..5) {
            0 => (at, vec![bytes[at] ^ 1 << random.random_range(0..8)]),
            1 => (at, vec![random.random_range(0..16)]),
            2 => (at / 8 * 8, words(&[extreme])),
            3 => (at, words(&[extreme])),
            _ => (at, [vec![[0x80, 0xff][random.random_range(0..2)]; 9], vec![[0, 1, 0x7f][at % 3]]].concat()),
        };
        bytes[at..].iter_mut().zip(new).for_each(|(old, new)| *old = new);
    }
}

/// Damage must often matter and often not, or the cases do not reach far into the parser.
fn assert_mixed(unharmed: usize) {
    assert!((cases() / 20..cases() * 19 / 20).contains(&unharmed), "{unharmed} were unharmed");
}

#[test]
fn damaged_dumps_are_survived() {
    cap();
    let (mut random, whole) = (seeded(), dump(image().bytes(), 14, SCATTER).bytes());
    let expected = running(&whole);
    let is_unharmed = |_: &usize| {
        let mut bytes = whole.clone();
        damage(&mut bytes, &mut random);
        running(&bytes) == expected
    };
    assert_mixed((0..cases()).filter(is_unharmed).count());
}

#[test]
fn damaged_line_tables_are_survived() {
    cap();
    let (mut random, whole) = (seeded(), image());
    let lines = |image: Elf| {
        let image = image.bytes();
        [SCATTER + 40, SPIN + 40, u64::MAX - 1].map(|offset| SourceLine::in_offload_image(&image, "spin", offset))
    };
    let expected = lines(whole.clone());
    let is_unharmed = |_: &usize| {
        let mut image = whole.clone();
        damage(&mut image.0[0].data, &mut random);
        lines(image) == expected
    };
    assert_mixed((0..cases()).filter(is_unharmed).count());
}

#[test]
fn a_small_dump_cannot_claim_countless_rows() {
    cap();
    let mut dump = dump(image().bytes(), 14, SCATTER);
    // Each of these bytes would be a grid of its own.
    let mut narrow = dump.clone();
    narrow.add(Section { kind: GRIDS, entry: 1, data: vec![0; 16 << 20], ..Section::default() });
    assert_eq!(running(&narrow.bytes()).unwrap().len(), 2);

    // A thousand headers claim the same megabyte.
    dump.table(GRIDS, (0, 0), &vec![[0; 4]; 32 << 10]);
    let first = dump.0.len();
    dump.0.extend(vec![Section::default(); 1000]);
    let (count, mut bytes) = (dump.0.len() + 2, dump.bytes());
    let start = bytes.len() - 64 * count;
    let headers = bytes[start..].as_chunks_mut::<64>().0;
    let grids = headers[first];
    headers[first..count - 1].fill(grids);
    assert_eq!(running(&bytes), None);
}

#[test]
fn many_grids_and_many_threads_are_not_all_compared() {
    const MANY: u64 = 200_000;
    cap();
    let mut dump = dump(image().bytes(), 14, SCATTER);
    let blocks = dump.table(BLOCKS, (0, 0), &[[7]]);
    let warps = dump.table(WARPS, (blocks, 0), &[[0; 4]]);
    dump.table(LANES, (warps, 0), &vec![[0; 5]; MANY as usize]);
    dump.table(GRIDS, (0, 0), &vec![[7, 0, 0, 0]; MANY as usize]);
    let found = running(&dump.bytes()).unwrap();
    assert_eq!((found.len(), found[0].kernel.as_str()), (MANY as usize + 2, "scatter"));
}
