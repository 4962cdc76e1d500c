//! What has stood at each address, over the whole of a trace.

use super::Slot;
use calls::Address;
use std::collections::BTreeMap;
use std::ops::Range;

/// The size of a range as a power of two, then its ends. Sorted so, the ranges that hold an address lie close together.
type Place = (u32, u64, u64);

pub struct Places<T> {
    /// Who came to each range and when, in order. A loop uses the same few ranges again and again.
    tenants: BTreeMap<Place, Vec<(Slot, T)>>,
    /// A bit for each power of two among the places.
    powers: u64,
}

fn place(range: &Range<u64>) -> Option<Place> {
    Some((range.end.checked_sub(range.start)?.checked_ilog2()?, range.start, range.end))
}

impl<T> Default for Places<T> {
    fn default() -> Self {
        Places { tenants: BTreeMap::new(), powers: 0 }
    }
}

impl<T> Places<T> {
    pub fn insert(&mut self, range: &Range<u64>, since: Slot, tenant: T) {
        if let Some(place) = place(range) {
            self.powers |= 1 << place.0;
            self.tenants.entry(place).or_insert_with(|| Vec::with_capacity(1)).push((since, tenant));
        }
    }

    /// The last to come to an address by a call: its range, when it came, and itself.
    pub fn find(&self, address: Address, at: Slot) -> Option<(Range<u64>, Slot, &T)> {
        let sized = |power: u32| {
            let earliest = address.0.saturating_sub(u64::MAX >> (63 - power));
            self.tenants.range((power, earliest, 0)..=(power, address.0, u64::MAX))
        };
        let powers = (0..64).filter(|power| self.powers >> power & 1 == 1);
        let holders = powers.flat_map(sized).filter(|((_, _, end), _)| address.0 < *end);
        let latest = holders.filter_map(|(&(_, start, end), tenants)| {
            let (since, tenant) = &tenants[tenants.partition_point(|&(since, _)| since <= at).checked_sub(1)?];
            Some((start..end, *since, tenant))
        });
        latest.max_by_key(|&(_, since, _)| since)
    }

    /// Those that have had exactly this range, the latest first.
    pub fn tenants_mut(&mut self, range: &Range<u64>) -> impl Iterator<Item = &mut T> + use<'_, T> {
        place(range)
            .and_then(|place| self.tenants.get_mut(&place))
            .into_iter()
            .flatten()
            .rev()
            .map(|(_, tenant)| tenant)
    }
}
