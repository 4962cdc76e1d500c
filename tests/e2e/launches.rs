//! A launch is recorded with its parameters as the kernel sees them, on its first time and on the short path.

use crate::prelude::*;
use calls::notes::Note;
use calls::op::Work;

#[test]
fn the_short_path_records_a_launch_as_the_long_one_does() -> Result<()> {
    let gpu = gpu()?;
    says(gpu.record("", "launch_forms")?.succeeded()?.out, "860\n");
    let launches = launches(&gpu)?;
    assert_eq!(launches.len(), 20);
    launches.chunks(2).for_each(|pair| assert_eq!(pair[0].body, pair[1].body));
    replays(&gpu, "", clean(1)).map(drop)
}

#[test]
fn parameters_of_every_size_and_alignment_have_zeros_between() -> Result<()> {
    let params = |call: &format::Call| match call.view().op().work() {
        Some(Work::Kernel(launch)) => launch.params.to_vec(),
        _ => Vec::new(),
    };
    let laid_out =
        |alignment: usize, size| [vec![0xaa], vec![0; alignment - 1], Vec::from_iter(1..=size), vec![0xbb]].concat();
    let expected =
        [1, 2, 4, 8, 16].into_iter().flat_map(|alignment| (2..82).map(move |two| laid_out(alignment, two / 2)));
    assert_eq!(Vec::from_iter(launches(&recorded("param_shapes")?)?.iter().map(params)), Vec::from_iter(expected));
    Ok(())
}

#[test]
fn a_pointer_to_host_memory_is_found_anywhere_in_a_struct() -> Result<()> {
    let uploads =
        |call: &format::Call| call.body.notes.iter().filter(|note| matches!(note, Note::Upload { .. })).count();
    assert_eq!(Vec::from_iter(launches(&recorded("param_shapes pointers")?)?.iter().map(uploads)), [0, 1].repeat(20));
    Ok(())
}
