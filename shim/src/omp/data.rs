//! The data that a construct moves, for devices whose copies do not show as driver calls.
//! Whether a map copies depends on what is present, and the runtime itself is asked about that.

use super::Words;
use crate::live;
use crate::thread::Thread;
use calls::Region;
use calls::content::Digest;
use calls::notes::Note;
use calls::omp::{Action, Construct, id, map};
use std::ops::Range;

#[derive(Default)]
pub struct Moves {
    uploads: Vec<Range<u64>>,
    /// With whether each must be present afterwards, or absent, for it to have been copied.
    downloads: Vec<(Range<u64>, Option<bool>)>,
}

fn is_present(address: u64, device: i32) -> bool {
    // SAFETY: `omp_target_is_present` only looks the address up.
    super::real(id::omp_target_is_present)
        .is_some_and(|(entry, _)| unsafe { driver::invoke(entry, &[address, device as u64]).0 != 0 })
}

/// What a construct that is about to be made will read, and what it may write.
pub fn before(action: Action, construct: &Construct) -> Moves {
    let mut moves = Moves::default();
    for own in construct.all_maps().filter(|own| !own.has(map::LITERAL)) {
        if own.has(map::POINTER_AND_OBJECT | map::ATTACH) && own.base.0 != 0 {
            moves.uploads.push(own.base.0..own.base.offset(if own.has(map::ATTACH) { own.size } else { 8 }).0);
        }
        let range = own.range();
        if range.is_empty() || range.start == 0 || !own.has(map::TO | map::FROM) {
            continue;
        }
        let was_present = !own.has(map::PRIVATE) && is_present(range.start, construct.device);
        let is_forced = own.has(map::ALWAYS) || action == Action::Update;
        let (copies_in, may_copy_out) = match action {
            Action::Enter => (!was_present || is_forced, false),
            Action::Region => (!was_present || is_forced, (!was_present || is_forced) && !own.has(map::PRIVATE)),
            // A `declare target` variable is not present until the device has had its first construct.
            Action::Update => (was_present || live::is_mapped(&range), true),
            _ => (false, was_present),
        };
        let afterwards = if action == Action::Update { Some(true) } else { (!is_forced).then_some(false) };
        moves.uploads.extend((own.has(map::TO) && copies_in).then(|| range.clone()));
        moves.downloads.extend((own.has(map::FROM) && may_copy_out).then_some((range, afterwards)));
    }
    moves
}

impl Moves {
    pub fn is_empty(&self) -> bool {
        self.uploads.is_empty() && self.downloads.is_empty()
    }

    /// # Safety
    /// The construct must not have returned to the program yet.
    pub unsafe fn record_uploads(&self, thread: &mut Thread) {
        // A map that is too long is the program's bug, and it is for the runtime to trip over it.
        let is_whole = |range: &&Range<u64>| range.end - range.start <= 4096 || live::is_mapped(range);
        // SAFETY: the runtime is about to read the same memory.
        self.uploads.iter().filter(is_whole).for_each(|range| unsafe { record_upload(thread, range.clone()) });
        thread.send_notes();
    }

    /// What the construct has copied back, now that it has returned.
    pub fn downloads(self, device: i32) -> Vec<Range<u64>> {
        self.downloads
            .into_iter()
            .filter(|(range, afterwards)| afterwards.is_none_or(|present| present == is_present(range.start, device)))
            .map(|(range, _)| range)
            .collect()
    }
}

unsafe fn record_upload(thread: &mut Thread, range: Range<u64>) {
    let region = Region::of(range);
    // SAFETY: the caller vouches for the range.
    let content = unsafe { thread.content(region) };
    thread.notes.push(Note::Upload { region, content });
}

/// # Safety
/// The range must be readable.
pub unsafe fn record_download(thread: &mut Thread, range: Range<u64>) {
    // SAFETY: the caller vouches for the range.
    let digest = Digest::of(unsafe { live::bytes(range.clone()) });
    thread.notes.push(Note::Download { region: Region::of(range), digest, issued: None });
}

/// Records the host's sides of an `omp_target_memcpy`. `host` is the host's device number.
///
/// # Safety
/// The call must just have succeeded.
pub unsafe fn record_copy(thread: &mut Thread, words: &Words, host: i32) {
    let [to, from, length, to_offset, from_offset, to_device, from_device, ..] = *words;
    let is_host = |device: u64| !(0..host).contains(&(device as i32));
    // SAFETY: the runtime has just used both ranges.
    unsafe {
        if is_host(from_device) {
            record_upload(thread, from + from_offset..from + from_offset + length);
        }
        if is_host(to_device) {
            record_download(thread, to + to_offset..to + to_offset + length);
        }
    }
}
