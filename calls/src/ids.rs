//! Numbers that must not be mistaken for each other.

use serde::{Deserialize, Serialize};
use std::fmt;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($inner:ty) $format:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&format!($format, self.0))
            }
        }
    )*};
}

ids! {
    /// An address in the recorded process, on the host or on a device.
    Address(u64) "{:#x}";
    /// The driver's name for a stream, event, module or other object.
    Handle(u64) "{:#x}";
    /// An entry point: its position in the call table.
    CallId(u16) "{}";
    /// A call's position in a trace, from 0.
    CallIndex(u64) "{}";
    /// A thread, numbered from 1 in the order of first calls.
    ThreadId(u32) "{}";
    /// A host call stack. 0 is none.
    StackId(u32) "{}";
    /// A kernel's name and parameter layout. 0 is unknown.
    KernelId(u32) "{}";
}

impl Address {
    pub fn offset(self, bytes: u64) -> Address {
        Address(self.0.saturating_add(bytes))
    }
}
