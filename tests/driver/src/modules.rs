//! Modules and libraries, and what can be asked about their kernels.

use crate::entry::*;
use crate::handles::{Handles, handle_of};
use crate::knobs::KNOBS;
use crate::ptx::{self, Kernel};
use crate::{contexts, memory};
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::ffi::c_char;
use std::sync::Arc;

struct Module {
    kernels: Vec<Arc<Kernel>>,
    /// The address and the size of each.
    variables: HashMap<String, (u64, u64)>,
}

/// A kernel and its module.
type Function = (Arc<Kernel>, u64);

static MODULES: Handles<Module> = Handles::new();
/// `CUfunction`s and `CUkernel`s. A launch takes either, and each query only its own kind.
static FUNCTIONS: Handles<Function> = Handles::new();
static KERNELS: Handles<Function> = Handles::new();

/// The kernel behind either kind of handle, while its module is loaded.
pub fn kernel(handle: u64) -> Result<Arc<Kernel>> {
    let function = FUNCTIONS.get(handle).or_else(|_| KERNELS.get(handle))?;
    let is_loaded = MODULES.get(function.1)?.kernels.iter().any(|kernel| handle_of(kernel) == handle_of(&function.0));
    require(is_loaded, INVALID_HANDLE).map(|()| function.0.clone())
}

fn load(out: Pointer<u64>, image: Pointer<u8>) -> Result {
    let text = image.text()?;
    // Cubins and fat binaries hold machine code, for a machine that this is not.
    require(text.contains(".version"), NO_BINARY_FOR_GPU)?;
    let mut variables = HashMap::new();
    let place = |name: &str, len| {
        let address = memory::new_block(len, None).ok()?;
        variables.insert(name.to_owned(), (address, len));
        Some(address)
    };
    let (architecture, kernels) = ptx::parse(&text, place).ok_or(INVALID_PTX)?;
    require(architecture <= KNOBS.architecture, NO_BINARY_FOR_GPU)?;
    out.set(MODULES.add(Module { kernels: kernels.into_iter().map(Arc::new).collect(), variables }))
}

fn find(module: u64, name: Pointer<u8>) -> Result<Function> {
    let (loaded, name) = (MODULES.get(module)?, name.text()?);
    let kernel = loaded.kernels.iter().find(|kernel| kernel.name.as_bytes() == name.as_bytes()).ok_or(NOT_FOUND)?;
    Ok((kernel.clone(), module))
}

fn tell_param(function: &Function, index: usize, offset: Pointer<usize>, size: Pointer<usize>) -> Result {
    let param = function.0.params.get(index).ok_or(INVALID_VALUE)?;
    offset.set(param.start).map(|()| _ = size.set(param.len()))
}

entry_points! {
    fn cuModuleLoadData | cuModuleLoadDataEx(out: Pointer<u64>, image: Pointer<u8>) {
        contexts::current().and_then(|_| load(out, image))
    }

    fn cuLibraryLoadData(out: Pointer<u64>, image: Pointer<u8>) {
        load(out, image)
    }

    fn cuModuleUnload | cuLibraryUnload(module: u64) {
        FUNCTIONS.recycle(|function| function.1 == module);
        let unloaded = MODULES.get(module)?;
        MODULES.recycle(|other| std::ptr::eq(other, &*unloaded));
        Ok(())
    }

    fn cuModuleGetFunction(out: Pointer<u64>, module: u64, name: Pointer<u8>) {
        out.set(FUNCTIONS.add(find(module, name)?))
    }

    fn cuLibraryGetKernel(out: Pointer<u64>, library: u64, name: Pointer<u8>) {
        out.set(KERNELS.add(find(library, name)?))
    }

    fn cuKernelGetFunction(out: Pointer<u64>, kernel: u64) {
        static MADE: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
        let function = KERNELS.get(kernel)?;
        out.set(*MADE.lock().entry(kernel).or_insert_with(|| FUNCTIONS.add((*function).clone())))
    }

    fn cuModuleGetGlobal_v2(address: Pointer<u64>, len: Pointer<u64>, module: u64, name: Pointer<u8>) {
        let (start, bytes) = *MODULES.get(module)?.variables.get(&name.text()?).ok_or(NOT_FOUND)?;
        // Either may be null.
        _ = (address.set(start), len.set(bytes));
        Ok(())
    }

    fn cuFuncGetModule(out: Pointer<u64>, function: u64) {
        out.set(FUNCTIONS.get(function)?.1)
    }

    fn cuFuncGetName(out: Pointer<*const c_char>, function: u64) {
        out.set(FUNCTIONS.get(function)?.0.name.as_ptr())
    }

    fn cuKernelGetName(out: Pointer<*const c_char>, kernel: u64) {
        out.set(KERNELS.get(kernel)?.0.name.as_ptr())
    }

    fn cuFuncGetParamInfo(function: u64, index: usize, offset: Pointer<usize>, size: Pointer<usize>) {
        tell_param(&*FUNCTIONS.get(function)?, index, offset, size)
    }

    fn cuKernelGetParamInfo(kernel: u64, index: usize, offset: Pointer<usize>, size: Pointer<usize>) {
        tell_param(&*KERNELS.get(kernel)?, index, offset, size)
    }

    fn cuFuncGetAttribute(out: Pointer<i32>, which: u32, function: u64) {
        const MAX_THREADS: u32 = 0;
        kernel(function).and_then(|_| out.set(if which == MAX_THREADS { 1024 } else { 0 }))
    }

    fn cuFuncSetAttribute | cuFuncSetBlockShape | cuFuncLoad(function: u64) {
        kernel(function).map(drop)
    }
}
