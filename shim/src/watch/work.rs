//! What the watch does around a call that queues work, or puts it into a graph.

use super::blocks::Reach;
use super::{Interest, State, Watch};
use crate::live;
use crate::thread::Thread;
use calls::content::{Content, Digest};
use calls::notes::Note;
use calls::op::{Declared, Op, Side, Work};
use calls::order::{self, Blocking, Clock, Placement, Residence, Stamp};
use calls::{Region, View};
use channel::Payload;
use driver::Driver;

/// Uploads up to this size are searched for pointers to host memory, which kernels could then follow.
const SEARCHED_UPLOAD: u64 = 1 << 20;

/// The host memory that some work deals with, and how long that keeps its caller.
pub(super) struct Touched {
    /// What a kernel or a graph can touch.
    pub reaches: Vec<Reach>,
    uploads: Vec<(Region, Residence)>,
    downloads: Vec<(Region, Residence)>,
    blocking: Blocking,
}

pub struct Queued {
    pub(super) touched: Touched,
    /// The work that it follows, which has finished if the call blocks.
    ahead: Clock,
    /// Its place, if the call waits for it. One taken afterwards would cover what other threads have queued meanwhile.
    awaited: Option<Stamp>,
    /// The work goes into a graph, and does not run now.
    deferred: bool,
    /// The state's, when the call was made.
    version: u64,
}

impl Watch {
    pub(super) fn before_work(&self, thread: &mut Thread, driver: &Driver, view: View, op: &Op) -> Interest {
        let work = op.work().unwrap_or(&Work::Other);
        let mut touched = self.touched(driver, view, work);
        let is_node = matches!(op, Op::Graph(_));
        let touches_host = !(touched.reaches.is_empty() && touched.uploads.is_empty() && touched.downloads.is_empty());
        if !(touches_host || is_node || matches!(work, Work::Graph(_)) || self.is_engaged()) {
            return Interest::None;
        }
        self.start_with_state(thread, |state, thread| {
            let Touched { ref mut reaches, ref mut uploads, ref mut downloads, blocking } = touched;
            let deferred =
                is_node || (state.order.is_capturing() && state.order.capture(thread.id, view.stream()).is_some());
            // A graph's copies run at each launch, and managed memory changes hands silently: both need a shadow.
            let mut shadowed = |&mut (region, residence): &mut (Region, Residence)| {
                let is_shadowed = deferred || residence == Residence::Managed;
                reaches.extend(is_shadowed.then(|| Reach::copied(region, residence)));
                is_shadowed
            };
            uploads.retain_mut(|upload| !shadowed(upload));
            downloads.retain_mut(|download| !shadowed(download));
            let (mut ahead, mut awaited, is_awaited) = (Clock::default(), None, blocking == Blocking::UntilFinished);
            if !deferred {
                if let Work::Graph(graph) = work {
                    state.graphs.visit(*graph, |own| reaches.extend(own.iter().cloned()));
                }
                ahead = state.order.ahead(thread.id, view.stream());
                if blocking != Blocking::No {
                    state.look_for_late_writes(thread, false);
                }
                if state.unmapping == 0 {
                    let runs_kernels = matches!(work, Work::Kernel(_) | Work::Graph(_));
                    let State { windows, copies, .. } = state;
                    windows.before_work(thread, copies, reaches, runs_kernels);
                    uploads.iter().for_each(|(region, _)| windows.before_upload(thread, copies, *region));
                }
                // The work can run before its call has returned, and other threads' looks must find it under way.
                downloads.iter().for_each(|&(region, _)| state.copies.expect(thread.id, region));
                if (is_awaited || !reaches.is_empty())
                    && let Placement::Queued(stamp) =
                        state.order.apply_behind(thread.id, view, op, Some(&Clock::default()))
                {
                    awaited = is_awaited.then_some(stamp);
                    let mut issued = None;
                    let mut ticket = || *issued.get_or_insert_with(|| self.ticket());
                    state.windows.use_by(reaches, stamp, Some(thread.id), &mut ticket);
                    thread.notes.extend(issued.map(Note::Issued));
                }
            }
            Interest::Work(Box::new(Queued { touched, ahead, awaited, deferred, version: state.version }))
        })
    }

    fn touched(&self, driver: &Driver, view: View, work: &Work) -> Touched {
        let (mut reaches, mut uploads, mut downloads) = (Vec::new(), Vec::new(), Vec::new());
        let mut sides: Vec<(usize, Residence)> = Vec::new();
        match work {
            Work::Kernel(launch) => reaches.extend(self.blocks.pointed_into(launch.words())),
            Work::Words(addresses) => {
                reaches.extend(self.blocks.pointed_into(addresses.iter().map(|address| address.0)))
            }
            Work::Fill(region) => {
                downloads.extend(self.blocks.residence(region.start).map(|residence| (*region, residence)))
            }
            Work::Copy(transfers) => {
                let both = transfers.iter().flat_map(|transfer| [(transfer.from, true), (transfer.to, false)]);
                for (side, is_source) in both.filter_map(|(side, is_source)| Some((side?, is_source))) {
                    let residence = self.residence(driver, &side);
                    sides.push((side.slot, residence));
                    if residence != Residence::Device && side.region.bytes() > 0 {
                        if is_source { &mut uploads } else { &mut downloads }.push((side.region, residence));
                    }
                }
            }
            _ => {}
        }
        let blocking = order::blocking(view, work, |side| match work {
            Work::Fill(_) => downloads.first().map_or(Residence::Device, |&(_, residence)| residence),
            _ => {
                sides.iter().find(|(slot, _)| *slot == side.slot).map_or(Residence::Device, |&(_, residence)| residence)
            }
        });
        Touched { reaches, uploads, downloads, blocking }
    }

    fn residence(&self, driver: &Driver, side: &Side) -> Residence {
        match self.blocks.residence(side.region.start) {
            Some(residence) => residence,
            None if side.declared == Declared::Device => Residence::Device,
            None => driver.residence(side.region.start),
        }
    }

    /// Sources are read only now: the driver has vouched for them, and a copy is already on its way.
    pub(super) fn after_work(&self, thread: &mut Thread, view: View, op: &Op, queued: Queued) {
        let Queued { touched, mut ahead, awaited, deferred, version } = queued;
        let Touched { reaches, uploads, downloads, blocking } = touched;
        let is_pageable = |&(_, residence): &(Region, Residence)| residence == Residence::Pageable;
        // Pageable memory cannot change under its copy, so it is hashed only to be stored.
        let (keeps_data, mut hidden) = (thread.session.shared.wants(Payload::Data), Vec::new());
        for &(region, _) in uploads.iter().filter(|(region, _)| region.bytes() <= SEARCHED_UPLOAD) {
            // SAFETY: the driver has accepted the region.
            unsafe { live::runs(region) }.for_each(|run| hidden.extend(self.blocks.pointed_into_by(run)));
        }
        for &(region, _) in uploads.iter().filter(|upload| is_pageable(upload)) {
            // SAFETY: the driver has just read the region.
            let content = if keeps_data { unsafe { thread.content(region) } } else { Content::absent(region.bytes()) };
            thread.notes.push(Note::Upload { region, content });
        }
        // A fill is followed like a download, so that it is not taken for the host's write, but it is not compared.
        let compared = matches!(op, Op::Enqueue(Work::Copy(_)));
        let (landed, landing): (Vec<_>, Vec<_>) =
            downloads.into_iter().partition(|_| blocking == Blocking::UntilFinished);
        for &(region, _) in landed.iter().filter(|_| compared) {
            // SAFETY: the driver has just written the region.
            let digest = Digest::of_runs(unsafe { live::runs(region) });
            thread.notes.push(Note::Download { region, digest, issued: None });
        }
        self.with_state(|state| {
            state.returned(thread.id, &reaches);
            state.windows.hide(hidden);
            let placement =
                awaited.map_or_else(|| state.order.apply_behind(thread.id, view, op, Some(&ahead)), Placement::Queued);
            if deferred {
                return state.graphs.apply(op, placement, || Some(reaches).filter(|reaches| !reaches.is_empty()));
            }
            let Placement::Queued(stamp) = placement else { return };
            // Later work would follow what other threads have queued meanwhile, and this does not.
            thread.pass = state.pass(thread, view.stream(), stamp).filter(|_| state.version == version + 1);
            let mut issued = None;
            let mut ticket = || *issued.get_or_insert_with(|| self.ticket());
            state.windows.use_by(&reaches, stamp, None, &mut ticket);
            for &(region, _) in uploads.iter().filter(|upload| !is_pageable(upload)) {
                let unshadowed = state.windows.outside(region);
                // SAFETY: the driver has accepted the region.
                unsafe { state.copies.upload(thread, unshadowed, stamp, ticket()) };
                state.windows.read_by(region, stamp, ticket());
            }
            for (region, _) in landing.into_iter().filter(|download| !is_pageable(download)) {
                state.copies.download(region, stamp, ticket(), compared);
            }
            thread.notes.extend(issued.map(Note::Issued));
            if blocking == Blocking::UntilFinished {
                ahead.add(stamp);
                for &(region, _) in &landed {
                    state.copies.overwritten(region);
                    state.windows.delivered(region);
                }
            }
            if blocking != Blocking::No {
                thread.pass = None;
                state.finish(thread, &ahead);
            }
        });
    }
}
