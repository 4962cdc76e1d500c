//! The pages of a placed replay, and the allocations that lie in them.

use calls::cuda::id;
use calls::op::Space;
use calls::{Address, Status};
use driver::arena::STEP;
use driver::{Driver, Home, PAGE};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

struct Mapping {
    end: u64,
    /// How many allocations lie in it.
    users: u32,
    home: Home,
}

pub struct Placed {
    /// The stretches of recorded addresses that have yet to be reserved, by their starts.
    unreserved: BTreeMap<u64, u64>,
    /// By their starts.
    mappings: BTreeMap<u64, Mapping>,
    /// The end of each allocation, by its start.
    allocations: BTreeMap<u64, u64>,
    /// The starts of the allocations that graphs make.
    graph_memory: BTreeSet<u64>,
    /// Pool memory that has been freed: the end of each range, and an event for its free, which its parts share.
    freed: BTreeMap<u64, (u64, Arc<u64>)>,
}

impl Placed {
    /// `steps` are the starts of the arena's steps that the trace uses.
    pub fn new(steps: &BTreeSet<u64>) -> Placed {
        let mut unreserved = BTreeMap::new();
        for &step in steps {
            let joined = unreserved.last_key_value().filter(|&(_, &end)| end == step).map_or(step, |(&start, _)| start);
            unreserved.insert(joined, step.saturating_add(STEP));
        }
        Placed {
            unreserved,
            mappings: BTreeMap::new(),
            allocations: BTreeMap::new(),
            graph_memory: BTreeSet::new(),
            freed: BTreeMap::new(),
        }
    }

    pub fn holds(&self, address: Address) -> bool {
        self.graph_memory.contains(&address.0)
            || self.allocations.range(..=address.0).next_back().is_some_and(|(_, &end)| address.0 < end)
    }

    /// Reserves the recorded addresses, before the driver's pools can take them. What fails is tried again later.
    pub fn reserve(&mut self, driver: &Driver) {
        self.unreserved.retain(|&start, &mut end| {
            match driver.ask::<u64>(id::cuMemAddressReserve, &[end - start, 0, start, 0]) {
                Ok(got) if got != start => driver.tell(id::cuMemAddressFree, &[got, end - start]).is_ok(),
                reserved => reserved.is_err(),
            }
        });
    }

    /// Maps memory that a graph allocates at each launch. Several graphs may share addresses.
    pub fn keep(&mut self, driver: &Driver, range: Range<u64>) -> Result<(), Status> {
        self.reserve(driver);
        self.map(driver, range.clone(), Space::Pool)?;
        self.graph_memory.insert(range.start);
        Ok(())
    }

    pub fn allocate(&mut self, driver: &Driver, range: Range<u64>, space: Space) -> Result<(), Status> {
        if range.is_empty() {
            return Ok(());
        }
        // A context that was reset freed its memory without a call for each allocation.
        let stale: Vec<u64> = self
            .allocations
            .range(..range.end)
            .rev()
            .take_while(|&(_, &end)| end > range.start)
            .map(|(&start, _)| start)
            .collect();
        stale.into_iter().for_each(|start| self.free(driver, Address(start)));
        self.map(driver, range.clone(), space)?;
        self.allocations.insert(range.start, range.end);
        Ok(())
    }

    fn map(&mut self, driver: &Driver, range: Range<u64>, space: Space) -> Result<(), Status> {
        let device = driver.ask::<i32>(id::cuCtxGetDevice, &[]).unwrap_or(0);
        let home = if space.is_shared() { Home::Host } else { Home::Device(device) };
        let (mut at, end) = (range.start / PAGE * PAGE, range.end.next_multiple_of(PAGE));
        while at < end {
            match self.mappings.range_mut(..=at).next_back().filter(|(_, mapping)| mapping.end > at) {
                Some((_, mapping)) if mapping.home == home || mapping.users > 0 => {
                    mapping.users += 1;
                    at = mapping.end;
                }
                Some((&start, _)) => self.unmap(driver, start),
                None => {
                    // A page that is only partly this allocation's is mapped by itself, so that a neighbour can keep it.
                    let whole_end = if at < range.start { at + PAGE } else { (range.end / PAGE * PAGE).max(at + PAGE) };
                    let until = self.mappings.range(at..).next().map_or(end, |(&next, _)| next).min(whole_end);
                    driver.map_pages(at..until, home, device)?;
                    self.mappings.insert(at, Mapping { end: until, users: 1, home });
                    at = until;
                }
            }
        }
        Ok(())
    }

    /// Takes an allocation out of its mappings, and returns the starts of those that are now empty.
    fn leave(&mut self, address: Address) -> Vec<u64> {
        let Some(end) = self.allocations.remove(&address.0) else { return Vec::new() };
        let own = self.mappings.range_mut(..end).rev().take_while(|(_, mapping)| mapping.end > address.0);
        own.filter_map(|(&start, mapping)| {
            mapping.users = mapping.users.saturating_sub(1);
            (mapping.users == 0).then_some(start)
        })
        .collect()
    }

    pub fn free(&mut self, driver: &Driver, address: Address) {
        self.leave(address).into_iter().for_each(|start| self.unmap(driver, start));
    }

    fn unmap(&mut self, driver: &Driver, start: u64) {
        if let Some(mapping) = self.mappings.remove(&start) {
            driver.tell(id::cuMemUnmap, &[start, mapping.end - start]);
        }
    }

    /// A pool keeps its pages, and work that is still queued may be using them.
    pub fn free_in_stream(&mut self, driver: &Driver, address: Address, stream: u64) -> Status {
        const NO_TIMING: u64 = 2;
        let end = self.allocations.get(&address.0).map_or(address.0, |&end| end);
        self.leave(address);
        let event = match driver.ask(id::cuEventCreate, &[NO_TIMING]) {
            Ok(event) => event,
            Err(status) => return status,
        };
        self.freed.insert(address.0, (end, Arc::new(event)));
        driver.tell(id::cuEventRecord, &[event, stream])
    }

    /// An allocation follows each free whose memory it reuses.
    pub fn follow_frees(&mut self, driver: &Driver, range: Range<u64>, stream: u64) {
        while let Some((&start, _)) =
            self.freed.range(..range.end).next_back().filter(|(_, (end, _))| *end > range.start)
            && let Some((end, event)) = self.freed.remove(&start)
        {
            driver.tell(id::cuStreamWaitEvent, &[stream, *event, 0]);
            let rest = [start..range.start, range.end..end].into_iter().filter(|rest| !rest.is_empty());
            self.freed.extend(rest.map(|rest| (rest.start, (rest.end, event.clone()))));
            if let Some(unused) = Arc::into_inner(event) {
                driver.tell(id::cuEventDestroy_v2, &[unused]);
            }
        }
    }
}
