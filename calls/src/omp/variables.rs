//! The table of mapped variables, by which a report can say `field[0:n]` where it would say an address.

use super::{Action, Construct, Library, map};
use crate::{Address, CallIndex};
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    /// Empty if the program was compiled without `-g` or `-gline-tables-only`.
    pub name: String,
    pub host: Range<u64>,
    /// Where it is on a GPU, once a copy or a launch has shown that.
    pub device: Option<Address>,
    pub mapped_by: CallIndex,
    references: u64,
}

/// A variable that is no longer mapped stays until its addresses are used again, since a failure is noticed late.
#[derive(Default)]
pub struct Variables {
    by_host: BTreeMap<u64, Variable>,
    /// Host starts by device starts.
    by_device: BTreeMap<u64, u64>,
}

impl Variable {
    pub fn bytes(&self) -> u64 {
        self.host.end - self.host.start
    }

    pub fn is_mapped(&self) -> bool {
        self.references > 0
    }
}

impl Variables {
    /// The variable that holds a host or device address, and the offset within it.
    pub fn find(&self, address: Address) -> Option<(&Variable, u64)> {
        let on_device = self.by_device.range(..=address.0).next_back().and_then(|(&start, host)| {
            self.by_host
                .get(host)
                .filter(|variable| variable.device == Some(Address(start)))
                .map(|variable| (variable, address.0 - start))
        });
        let on_host =
            self.by_host.range(..=address.0).next_back().map(|(start, variable)| (variable, address.0 - start));
        on_device.into_iter().chain(on_host).find(|(variable, offset)| *offset < variable.bytes())
    }

    /// Adds a library's `declare target` variables, which are mapped for good.
    pub fn register(&mut self, library: &Library, by: CallIndex) {
        for entry in library.entries.iter().filter(|entry| entry.size > 0) {
            self.map(entry.name, entry.address.0..entry.address.offset(entry.size).0, by).references = u64::MAX / 2;
        }
    }

    pub fn apply(&mut self, action: Action, construct: &Construct, by: CallIndex) {
        let is_own = |own: &&super::Map| {
            !own.range().is_empty()
                && !own.has(map::PRIVATE)
                && (!own.has(map::MEMBER_OF) || own.has(map::POINTER_AND_OBJECT))
        };
        for own in construct.all_maps().filter(is_own).filter(|_| construct.has_device()) {
            match action {
                Action::Enter => self.map(own.variable().unwrap_or_default(), own.range(), by).references += 1,
                Action::Region => _ = self.map(own.variable().unwrap_or_default(), own.range(), by),
                Action::Exit => {
                    if let Some(variable) = self.holder(own.begin) {
                        variable.references =
                            if own.has(map::DELETE) { 0 } else { variable.references.saturating_sub(1) };
                    }
                }
                _ => {}
            }
        }
    }

    /// A copy or a launch has shown where a host address is on the device.
    pub fn locate(&mut self, host: Address, device: Address) {
        let Some(variable) = self.holder(host) else { return };
        let (start, on_device) = (variable.host.start, device.0.wrapping_sub(host.0 - variable.host.start));
        if let Some(old) = variable.device.replace(Address(on_device)).filter(|old| old.0 != on_device) {
            self.by_device.remove(&old.0);
        }
        self.by_device.insert(on_device, start);
    }

    fn holder(&mut self, address: Address) -> Option<&mut Variable> {
        self.by_host
            .range_mut(..=address.0)
            .next_back()
            .map(|(_, variable)| variable)
            .filter(|variable| variable.host.contains(&address.0))
    }

    fn map(&mut self, name: &str, host: Range<u64>, by: CallIndex) -> &mut Variable {
        let present = self
            .holder(Address(host.start))
            .filter(|variable| variable.is_mapped())
            .map(|variable| variable.host.start);
        while let Some((&old, _)) =
            self.by_host.range(..host.end).next_back().filter(|(_, old)| present.is_none() && old.host.end > host.start)
        {
            self.by_host
                .remove(&old)
                .and_then(|old| old.device)
                .into_iter()
                .for_each(|device| _ = self.by_device.remove(&device.0));
        }
        let start = present.unwrap_or(host.start);
        self.by_host.entry(start).or_insert_with(|| Variable {
            name: name.into(),
            host,
            device: None,
            mapped_by: by,
            references: 0,
        })
    }
}
