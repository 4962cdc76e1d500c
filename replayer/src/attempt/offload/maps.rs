//! A construct's maps, as the runtime takes them.

use crate::attempt::Shared;
use crate::plan::Stop;
use calls::omp::{Map, map};
use format::Call;
use std::cell::RefCell;
use std::ffi::CString;
use std::sync::OnceLock;

/// The arrays that a construct's maps are passed in, and the strings that they point to.
#[derive(Default)]
pub struct Arrays {
    /// Bases, beginnings, sizes, kinds, names and mappers.
    pub columns: [Vec<u64>; 6],
    names: Vec<CString>,
}

/// A mapper's components, each as the arguments of `__tgt_push_mapper_component`.
type Components = Vec<[u64; 5]>;

thread_local! {
    /// The components of the current construct's mappers, by the address of their map's name.
    static COMPONENTS: RefCell<Vec<(u64, Components)>> = const { RefCell::new(Vec::new()) };
}
pub static PUSH_COMPONENT: OnceLock<usize> = OnceLock::new();

/// Stands in for every `declare mapper` function.
extern "C" fn mapper(handle: u64, _base: u64, _begin: u64, _size: u64, _kind: u64, name: u64) {
    COMPONENTS.with_borrow(|all| {
        let components = all.iter().filter(|(own, _)| *own == name).flat_map(|(_, components)| components);
        for (&push, &[base, begin, size, kind, name]) in PUSH_COMPONENT.get().into_iter().cycle().zip(components) {
            // SAFETY: this is what a mapper does with the runtime's handle.
            unsafe { driver::invoke(push, &[handle, base, begin, size, kind, name]) };
        }
    });
}

impl Arrays {
    pub(super) fn of(shared: &Shared, call: &Call, maps: &[Map]) -> Result<Arrays, Stop> {
        let mut arrays = Arrays::default();
        COMPONENTS.with_borrow_mut(Vec::clear);
        for own in maps {
            let words = arrays.words(shared, call, own)?;
            if let Some(components) = &own.components {
                let components = components
                    .iter()
                    .map(|component| arrays.words(shared, call, component))
                    .collect::<Result<_, _>>()?;
                COMPONENTS.with_borrow_mut(|all| all.push((words[4], components)));
            }
            let mapper = own.components.as_ref().map_or(0, |_| mapper as *const () as u64);
            arrays
                .columns
                .iter_mut()
                .zip(words.into_iter().chain([mapper]))
                .for_each(|(column, word)| column.push(word));
        }
        Ok(arrays)
    }

    /// A map as the runtime takes it, with its host memory mapped.
    fn words(&mut self, shared: &Shared, call: &Call, own: &Map) -> Result<[u64; 5], Stop> {
        if own.has(map::STRIDED) {
            return Err(Stop::unable(call.index, "it updates a strided array section, which is not recorded in full"));
        }
        if !own.range().is_empty() && own.begin.0 != 0 {
            shared.host.map_as_recorded(call, own.range())?;
        }
        if own.has(map::POINTER_AND_OBJECT | map::ATTACH) && !own.has(map::LITERAL) {
            shared.host.map_as_recorded(
                call,
                own.base.0..own.base.offset(if own.has(map::ATTACH) { own.size } else { 8 }).0,
            )?;
        }
        let name =
            CString::new(if own.name.is_empty() { ";unknown;unknown;0;0;;" } else { own.name }).unwrap_or_default();
        let live = |address| {
            if own.range().is_empty() && !own.has(map::POINTER_AND_OBJECT | map::ATTACH) {
                shared.host.live_address(address).0
            } else {
                address.0
            }
        };
        let words = [live(own.base), live(own.begin), own.size, own.kind, name.as_ptr() as u64];
        self.names.push(name);
        Ok(words)
    }
}
