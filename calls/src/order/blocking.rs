//! Which copies and fills make the host wait.

use crate::View;
use crate::op::{Declared, Side, Work};

/// What kind of memory one side of a copy is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    Device,
    /// Pinned or registered.
    Pinned,
    Managed,
    Pageable,
}

/// How long a copy or fill keeps its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blocking {
    No,
    /// Until the work before it has finished. It may itself land later.
    UntilStarted,
    UntilFinished,
}

/// How long `work` keeps its caller, given where each side of it resides.
pub fn blocking(view: View, work: &Work, mut residence: impl FnMut(&Side) -> Residence) -> Blocking {
    use Residence::*;
    let synchronous = !view.row.takes_stream();
    match work {
        Work::Copy(transfers) => {
            let mut side = |side: Option<Side>| side.map_or(Device, |side| residence(&side));
            let each = transfers.iter().map(|transfer| match (side(transfer.from), side(transfer.to)) {
                (_, Pageable) | (Pinned | Pageable, Pinned) => Blocking::UntilFinished,
                (Pageable, _) if synchronous => Blocking::UntilStarted,
                (Pinned, _) | (_, Pinned) if synchronous => Blocking::UntilFinished,
                _ => Blocking::No,
            });
            // A batch vouches only for what each of its copies would.
            each.min().unwrap_or(Blocking::No)
        }
        Work::Fill(region) if synchronous => {
            let side = Side { region: *region, declared: Declared::Device, slot: 0, pointer: region.start };
            if residence(&side) == Pinned { Blocking::UntilFinished } else { Blocking::No }
        }
        _ => Blocking::No,
    }
}
