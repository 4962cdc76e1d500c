//! The memory that a piece of work names: the sides of its copies and fills, and the pointers among its parameters.

use crate::arguments::{number, params};
use crate::{Allocation, Allocations, Model};
use calls::op::{Launch, Work};
use calls::{Address, KernelId, Region};
use format::{Call, Trace};
use std::sync::Arc;

/// Larger structs often have members that were never set, and so hold stale pointers that no kernel follows.
const SMALL_STRUCT: usize = 64;

/// Where Linux puts the heap, libraries and stacks, anew in each run.
pub(crate) const HOST_ADDRESSES: std::ops::Range<u64> = 0x5500_0000_0000..1 << 48;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum How {
    Read,
    Write,
    /// A kernel is given the address. What it does with it is unknown.
    Given(Pointer),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Pointer {
    pub kernel: KernelId,
    /// The position of the parameter that is or holds it, from 0.
    pub param: usize,
    pub in_struct: bool,
    /// It may be the end of a range, or a member that was never set.
    pub doubtful: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Touch {
    /// One byte, for a pointer.
    pub region: Region,
    pub how: How,
    /// Where its first byte lies.
    pub allocation: Allocation,
    /// For work in a graph, the call that put it there.
    pub node: Option<Arc<Call>>,
}

/// Finds touches, and keeps its buffer from one call to the next.
pub(crate) struct Touches<'a> {
    trace: &'a Trace,
    /// Look into large structs too. That takes too long for every launch.
    thorough: bool,
    pub found: Vec<Touch>,
    /// The work waits for or signals something that the ordering rules do not follow.
    pub signals: bool,
}

impl Touch {
    pub fn pointer(&self) -> Option<Pointer> {
        if let How::Given(pointer) = self.how { Some(pointer) } else { None }
    }

    pub fn is_doubtful(&self) -> bool {
        self.pointer().is_some_and(|pointer| pointer.doubtful)
    }
}

impl<'a> Touches<'a> {
    pub fn new(trace: &'a Trace, thorough: bool) -> Touches<'a> {
        Touches { trace, thorough, found: Vec::new(), signals: false }
    }

    pub fn clear(&mut self) {
        self.found.clear();
        self.signals = false;
    }

    /// Adds what this work touches, or what all the nodes do if it is a graph.
    pub fn add(&mut self, model: &Model, work: &Work) {
        let Work::Graph(graph) = work else { return self.add_plain(&model.allocations, work, None) };
        model.graphs.visit(*graph, |node| {
            if let Some(work) = node.view().op().work() {
                self.add_plain(&model.allocations, work, Some(node));
            }
        });
    }

    fn add_plain(&mut self, allocations: &Allocations, work: &Work, node: Option<&Arc<Call>>) {
        let mut add = |region: Region, how| {
            let allocation = allocations.find(region.start).filter(|_| region.bytes() > 0).cloned();
            self.found.extend(allocation.map(|allocation| Touch { region, how, allocation, node: node.cloned() }));
        };
        match work {
            Work::Copy(transfers) => {
                let sides = transfers.iter().flat_map(|copy| [(copy.from, How::Read), (copy.to, How::Write)]);
                sides.for_each(|(side, how)| side.into_iter().for_each(|side| add(side.region, how)));
            }
            Work::Fill(region) => add(*region, How::Write),
            Work::Kernel(launch) => self.add_pointers(allocations, launch, node),
            Work::Words(_) | Work::Callback => self.signals = true,
            // Among these are the nodes that record or wait for an event.
            Work::Other => self.signals |= node.is_some(),
            _ => {}
        }
    }

    fn add_pointers(&mut self, allocations: &Allocations, launch: &Launch, node: Option<&Arc<Call>>) {
        let all = params(self.trace, launch);
        let mut previous = 0;
        for (param, bytes) in all.clone().enumerate().filter(|(_, bytes)| self.thorough || bytes.len() <= SMALL_STRUCT)
        {
            for word in bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes) {
                let begin = std::mem::replace(&mut previous, word);
                let Some(allocation) = allocations.find(Address(word)) else { continue };
                // The end of one allocation is often the start of the next. A kernel told the length needs no end.
                let is_length =
                    |bytes: &[u8]| (0..5).any(|log| number(bytes) << log == word - begin && bytes.len() <= 8);
                let may_be_end = word == allocation.range.start
                    && begin < word
                    && allocations.find(Address(begin)).is_some_and(|before| before.range.end == word)
                    && !all.clone().any(is_length);
                let doubtful = may_be_end || bytes.len() > SMALL_STRUCT;
                self.found.push(Touch {
                    region: Region::linear(Address(word), 1),
                    how: How::Given(Pointer { kernel: launch.kernel, param, in_struct: bytes.len() > 8, doubtful }),
                    allocation: allocation.clone(),
                    node: node.cloned(),
                });
            }
        }
    }
}

/// Whether two regions share a byte. Tiles of one image interleave without doing so.
pub(crate) fn overlap(first: Region, second: Region) -> bool {
    /// A damaged region may claim any number of rows.
    const MAX_RUNS: usize = 1 << 16;
    if !first.overlaps(&second.span()) {
        return false;
    }
    if [first, second].iter().all(|region| region.rows == 1 && region.layers == 1) {
        return true;
    }
    let mut others = second.runs().take(MAX_RUNS).peekable();
    first.runs().take(MAX_RUNS).any(|run| {
        while others.next_if(|other| other.end <= run.start).is_some() {}
        others.peek().is_some_and(|other| other.start < run.end)
    })
}
