//! The shim's short cuts around host memory lose nothing without saying so.

use crate::prelude::*;
use calls::notes::Note;

fn count(gpu: &Sandbox, is_wanted: fn(&Note) -> bool) -> Result<usize> {
    let trace = open(gpu, "run.trace")?;
    trace.calls().map(|call| Ok(call?.body.notes.iter().filter(|note| is_wanted(note)).count())).sum()
}

#[test]
fn launches_order_streams_while_an_upload_is_pending() -> Result<()> {
    let late_writes = |line| count(&recorded(line)?, |note| matches!(note, Note::LateWrite(_)));
    assert_eq!([late_writes("watched covered")?, late_writes("watched uncovered")?], [0, 1]);
    Ok(())
}

#[test]
fn a_write_to_a_small_block_is_found_at_the_very_next_launch() -> Result<()> {
    let launches = launches(&recorded("watched exposed")?)?;
    let is_late = |call: &format::Call| call.body.notes.iter().any(|note| matches!(note, Note::LateWrite(_)));
    let late: Vec<usize> = (0..launches.len()).filter(|&position| is_late(&launches[position])).collect();
    assert_eq!((launches.len(), late), (9, vec![5, 7]));
    Ok(())
}

/// How many downloads each wait has hashed.
fn downloads_at_waits(gpu: &Sandbox) -> Result<Vec<usize>> {
    let calls = calls(gpu)?;
    let from_first = calls.iter().skip_while(|call| !call.row.name.starts_with("cuMemcpyDtoHAsync"));
    let waits = from_first.filter(|call| call.row.name.ends_with("Synchronize"));
    Ok(waits.map(|call| call.body.notes.iter().filter(|note| matches!(note, Note::Download { .. })).count()).collect())
}

#[test]
fn a_stream_that_cannot_be_destroyed_keeps_its_work() -> Result<()> {
    assert_eq!(downloads_at_waits(&recorded("watched indestructible")?)?, [1, 0]);
    Ok(())
}

#[test]
fn a_download_is_hashed_at_the_wait_that_covers_it() -> Result<()> {
    let gpu = recorded("watched items")?;
    assert_eq!(downloads_at_waits(&gpu)?, [1, 1, 0, 1, 2, 1, 0]);
    replays(&gpu, "", clean(6)).map(drop)
}

#[test]
fn a_wait_does_not_cover_the_download_that_another_thread_queues_during_it() -> Result<()> {
    let gpu = recorded("watched crowded")?;
    assert_eq!(downloads_at_waits(&gpu)?, [1, 1]);
    replays(&gpu, "", clean(2)).map(drop)
}

#[test]
fn threads_that_see_each_others_blocks_change_replay_equal() -> Result<()> {
    for _ in 0..3 {
        replays(&recorded("neighbours items")?, "", clean(4 * 151))?;
        for way in ["mapped", "context", "copies", "copies shared", "copies own", "copies mixed", "events mixed"] {
            replays(&recorded(&format!("neighbours {way}"))?, "", all_equal())?;
        }
    }
    Ok(())
}

#[test]
fn the_host_can_change_what_one_kernel_wrote_while_the_next_in_its_stream_runs() -> Result<()> {
    replays(&recorded("watched halves")?, "", all_equal()).map(drop)
}

#[test]
fn what_a_kernel_changes_in_place_is_not_changed_twice() -> Result<()> {
    replays(&recorded("watched beside")?, "", all_equal())?;
    replays(&recorded("watched released")?, "", all_equal()).map(drop)
}

#[test]
fn a_write_that_overtook_a_kernel_does_so_again() -> Result<()> {
    let expected = json!({"recorded": "fault", "outcome": "fault", "culprit": {"kernel": "lookup"}});
    replays(&recorded("watched overtaken")?, "", expected).map(drop)
}

#[test]
fn a_kernel_with_a_deadline_gets_the_hosts_flag_in_time() -> Result<()> {
    for line in ["watched deadline", "watched deadline late", "watched deadline late fatal"] {
        replays(&recorded(line)?, "", all_equal())?;
    }
    Ok(())
}

#[test]
fn only_the_changed_piece_of_a_large_upload_is_stored_again() -> Result<()> {
    let gpu = recorded("watched repeat")?;
    assert_eq!(open(&gpu, "run.trace")?.stored_data_bytes() / calls::content::PIECE as u64, 36 + 2);
    replays(&gpu, "", clean(3)).map(drop)
}

#[test]
fn a_host_that_undoes_what_a_kernel_wrote_to_managed_memory_is_seen() -> Result<()> {
    for line in ["watched reset", "watched reset shared"] {
        let gpu = recorded(line)?;
        assert_eq!(count(&gpu, |note| matches!(note, Note::Unwatched(_)))?, 0);
        replays(&gpu, "", clean(3))?;
    }
    Ok(())
}

#[test]
fn a_block_too_large_to_follow_is_marked_and_still_watched_where_a_launch_points() -> Result<()> {
    for line in ["watched large", "watched large pinned"] {
        let gpu = recorded(line)?;
        assert_eq!(count(&gpu, |note| matches!(note, Note::Unwatched(_)))?, 1);
        let report = replays(&gpu, "", all_equal())?;
        assert!(report["readbacks"]["same"].as_u64() >= Some(5000), "{report}");
    }
    Ok(())
}

#[test]
fn a_thread_can_be_cancelled_while_it_uploads() -> Result<()> {
    says(gpu()?.record("", "watched cancel")?.succeeded()?.out, "CUDA_SUCCESS");
    Ok(())
}
