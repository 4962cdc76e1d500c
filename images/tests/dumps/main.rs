//! What is read from core dumps and line tables, whole and damaged.

mod damage;
mod made;

use made::*;
use offtrace_images::SourceLine;
use offtrace_images::coredump::{Running, running};

fn line(line: u64) -> Option<SourceLine> {
    Some(SourceLine { file: "/src/kernels.cu".into(), line })
}

fn kernel(name: &str, params: &[u64], exception: Option<&str>, at: u64) -> Running {
    Running { kernel: name.into(), params: words(params), exception: exception.map(Into::into), source: line(at) }
}

#[test]
fn the_kernel_that_faulted_comes_first_and_the_others_are_where_most_threads_were() {
    let found = running(&dump(image().bytes(), 14, SCATTER + 2 * INSTRUCTION).bytes());
    let expected = [kernel("scatter", &[0xabcd], Some("illegal address"), 12), kernel("spin", &[], None, 21)];
    assert_eq!(found.unwrap(), expected);
}

#[test]
fn an_assertion_is_placed_at_its_caller() {
    let found = running(&dump(image().bytes(), 12, 0x9000_0000).bytes());
    assert_eq!(found.unwrap()[0], kernel("scatter", &[0xabcd], Some("failed assertion"), 13));
}

#[test]
fn the_fault_of_a_warp_that_has_exited_is_found_by_its_address() {
    let mut dump = dump(image().bytes(), 0, 0);
    dump.table(MULTIPROCESSORS, (0, 0), &[[1, 6 | 1 << 32, SCATTER + INSTRUCTION]]);
    let first = |dump: &Elf| running(&dump.clone().bytes()).unwrap().remove(0);
    assert_eq!(first(&dump), kernel("scatter", &[0xabcd], Some("misaligned address"), 11));
    dump.0.iter_mut().filter(|section| section.kind == GRIDS).for_each(|grids| grids.data.clear());
    assert_eq!(first(&dump), kernel("scatter", &[], Some("misaligned address"), 11));
}

#[test]
fn a_dump_that_is_still_being_written_is_no_dump() {
    let whole = dump(image().bytes(), 14, SCATTER).bytes();
    assert!((0..whole.len()).all(|len| running(&whole[..len]).is_none()));
}

#[test]
fn a_line_covers_its_instructions_and_nothing_past_them() {
    let image = image().bytes();
    let at = |offset| SourceLine::in_offload_image(&image, "spin", offset);
    assert_eq!([SPIN - 1, SPIN, SPIN + 63, SPIN + 64].map(at), [None, line(20), line(23), None]);
    assert_eq!(SourceLine::in_offload_image(&image, "absent", SPIN), None);
}
