//! Entry points and errors by name.

use crate::entry::*;
use crate::knobs::KNOBS;
use crate::*;
use std::ffi::c_char;

const FAMILIES: [&[Export]; 11] = [
    EXPORTS,
    contexts::EXPORTS,
    copies::EXPORTS,
    devices::EXPORTS,
    events::EXPORTS,
    graphs::EXPORTS,
    launches::EXPORTS,
    memory::EXPORTS,
    modules::EXPORTS,
    streams::EXPORTS,
    virtual_memory::EXPORTS,
];

/// The newest form that `version` knows, and its per-thread variant if that is asked for and there is one.
fn find(name: Pointer<u8>, version: i32, flags: u64) -> Result<Option<*const ()>> {
    const PER_THREAD: u64 = 2;
    let name = name.text()?;
    let forms = FAMILIES.into_iter().flatten().filter(|(symbol, _)| {
        plain_name(symbol) == name
            && since(symbol) <= version.min(KNOBS.version)
            && (flags == PER_THREAD || !is_per_thread(symbol))
    });
    Ok(forms.max_by_key(|(symbol, _)| (symbol.contains("_v2"), is_per_thread(symbol))).map(|&(_, address)| address))
}

entry_points! {
    fn cuGetProcAddress(name: Pointer<u8>, out: Pointer<*const ()>, version: i32, flags: u64) {
        out.set(find(name, version, flags)?.ok_or(NOT_FOUND)?)
    }

    fn cuGetProcAddress_v2(name: Pointer<u8>, out: Pointer<*const ()>, version: i32, flags: u64, missing: Pointer<u32>) {
        let found = find(name, version, flags)?;
        _ = missing.set(found.is_none().into());
        out.set(found.unwrap_or(std::ptr::null()))
    }

    fn cuGetErrorName | cuGetErrorString(code: i32, out: Pointer<*const c_char>) {
        out.set(error_name(code).ok_or(INVALID_VALUE)?)
    }

    fn cuDriverGetVersion(out: Pointer<i32>) {
        out.set(KNOBS.version)
    }

    // Stands for whatever a later driver adds that offtrace has never heard of.
    fn cuFutureFeature() {
        Ok(())
    }
}
