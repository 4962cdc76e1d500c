//! The contexts and functions that the program uses: where each came from, and what a launch of it takes.

use crate::kernels::{Layout, Layouts};
use crate::thread::Thread;
use calls::cuda::{Kind, id};
use calls::notes::{Fact, Kernel, Note};
use calls::op::Op;
use calls::shape::Role;
use calls::{Handle, KernelId, View};
use driver::Driver;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone)]
struct Origin {
    kind: Kind,
    /// 0 and empty where the call that returned the function did not say.
    module: Handle,
    name: String,
}

#[derive(Default)]
struct Known {
    contexts: FxHashSet<Handle>,
    origins: FxHashMap<Handle, Origin>,
    layouts: Layouts,
    ids: FxHashMap<Kernel, KernelId>,
    /// Each module's image, kept only if the driver is too old to tell a kernel's parameters.
    images: FxHashMap<Handle, Arc<Vec<u8>>>,
}

#[derive(Default)]
pub struct Handles {
    known: Mutex<Known>,
    pub offload: crate::omp::Offload,
    /// Rises whenever functions may have ceased to exist, since their handles can come back as others.
    epoch: AtomicU32,
}

impl Handles {
    #[inline(always)]
    pub fn epoch(&self) -> u32 {
        self.epoch.load(Relaxed)
    }

    /// `None` until the function has been described. It holds for as long as the epoch stays the same.
    pub fn layout(&self, function: Handle) -> Option<Layout> {
        self.known.lock().layouts.of_function.get(&function).copied()
    }

    /// For a call that is about to unload code. Other threads can get its handles back before it returns.
    #[cold]
    pub fn forget_code(&self, view: View) {
        if let Op::Unload(module @ Handle(1..)) = view.op() {
            let mut known = self.known.lock();
            known.origins.retain(|_, origin| origin.module != module);
            known.images.remove(&module);
        }
        self.forget_layouts();
    }

    fn forget_layouts(&self) {
        let mut known = self.known.lock();
        known.layouts.of_function.clear();
        self.epoch.fetch_add(1, Relaxed);
    }
}

/// The contexts and functions that one thread knows to need no adopting.
#[derive(Default)]
pub struct Familiar {
    epoch: u32,
    handles: FxHashSet<Handle>,
}

impl Familiar {
    fn is_new(&mut self, handle: Handle, epoch: u32) -> bool {
        if self.epoch != epoch {
            *self = Familiar { epoch, handles: FxHashSet::default() };
        }
        self.handles.insert(handle)
    }
}

/// Learns the layout of a function that is about to be launched for the first time. Returns false if it is no function.
#[cold]
pub fn describe(thread: &mut Thread, driver: &Driver, function: Handle) -> bool {
    let handles = &thread.session.handles;
    adopt_function(thread, driver, function);
    let origin = handles.known.lock().origins.get(&function).cloned();
    let kernel = match origin {
        Some(origin) => driver.kernel(origin.kind, function).unwrap_or_else(|| {
            let image = handles.known.lock().images.get(&origin.module).cloned();
            let device = driver.ask::<i32>(id::cuCtxGetDevice, &[]).unwrap_or(0);
            let params =
                image.and_then(|image| images::kernel_params(&image, driver.architecture(device) as u32, &origin.name));
            Kernel { name: origin.name, params }
        }),
        None => match driver.kernel(Kind::CUkernel, function) {
            Some(kernel) => kernel,
            None => return false,
        },
    };
    let params = kernel.params.clone().unwrap_or_default();
    let id = kernel_id(thread, kernel);
    handles.known.lock().layouts.add(function, id, &params);
    true
}

/// A kernel's id. The recorder is told of it before any other thread can use it.
pub fn kernel_id(thread: &mut Thread, kernel: Kernel) -> KernelId {
    let mut known = thread.session.handles.known.lock();
    let next = KernelId(known.ids.len() as u32 + 1);
    let id = *known.ids.entry(kernel.clone()).or_insert(next);
    if id == next {
        thread.fact(&Fact::Kernel(id, kernel));
    }
    id
}

/// Notes the contexts and functions of a call that has succeeded.
#[inline(never)]
pub fn observe(thread: &mut Thread, driver: &Driver, view: View) {
    let (handles, op) = (&thread.session.handles, &view.op());
    match *op {
        Op::RetainPrimary { context, .. } | Op::CreateContext { context, .. } => {
            _ = handles.known.lock().contexts.insert(context)
        }
        _ if view.row.verb.ends_functions() => return handles.forget_layouts(),
        Op::Load { module, .. } => {
            handles.known.lock().images.extend(thread.image.take().map(|image| (module, Arc::new(image))))
        }
        _ if view.row.id == id::cuLibraryGetModule => {
            let mut known = handles.known.lock();
            let image = known.images.get(&view.arg("library").handle()).cloned();
            known.images.extend(image.map(|image| (view.arg("pMod").target().handle(), image)));
        }
        _ => {}
    }
    for (field, input) in view.inputs().fields() {
        let (is_output, value) = match &field.shape.role {
            Role::Handle(_) => (false, input),
            Role::Pointer { to, .. } if matches!(to.role, Role::Handle(_)) => (true, view.outputs().at_field(field)),
            _ => continue,
        };
        for item in value.items() {
            let (Role::Handle(kind @ (Kind::CUcontext | Kind::CUfunction | Kind::CUkernel)), handle) =
                (&item.shape.role, item.handle())
            else {
                break;
            };
            if handle.0 == 0 || !thread.familiar.is_new(handle, handles.epoch()) {
                continue;
            }
            match (*kind, op) {
                (Kind::CUcontext, _) => adopt_context(thread, driver, handle),
                (kind, &Op::GetFunction { module, name, .. }) => {
                    _ = handles.known.lock().origins.insert(handle, Origin { kind, module, name: name.text() })
                }
                (kind, _) if is_output => {
                    // A kernel's function has the kernel's name and parameters.
                    let mut known = handles.known.lock();
                    let kernel = known.origins.get(&view.arg("kernel").handle()).cloned();
                    let (module, name) = kernel.map_or_default(|kernel| (kernel.module, kernel.name));
                    known.origins.insert(handle, Origin { kind, module, name });
                }
                (Kind::CUfunction, _) => adopt_function(thread, driver, handle),
                _ => {}
            }
        }
    }
}

/// The CUDA runtime gets a primary context through a private table, and uses it without a visible retain.
fn adopt_context(thread: &mut Thread, driver: &Driver, context: Handle) {
    if thread.session.handles.known.lock().contexts.contains(&context) {
        return;
    }
    let is_current = driver.ask(id::cuCtxGetCurrent, &[]) == Ok(context.0);
    let device =
        if is_current { driver.ask(id::cuCtxGetDevice, &[]) } else { driver.ask(id::cuCtxGetDevice_v2, &[context.0]) };
    if let Ok(device) = device {
        thread.session.handles.known.lock().contexts.insert(context);
        thread.notes.push(Note::PrimaryContext { context, device });
    }
}

/// cuFFT uses functions that no visible call returned, and XLA reads some out of a graph's nodes.
fn adopt_function(thread: &mut Thread, driver: &Driver, function: Handle) {
    if thread.session.handles.known.lock().origins.contains_key(&function) {
        return;
    }
    if let Ok(module) = driver.ask(id::cuFuncGetModule, &[function.0]).map(Handle)
        && let Some(name) = driver.function_name(Kind::CUfunction, function)
    {
        let origin = Origin { kind: Kind::CUfunction, module, name: name.clone() };
        let mut known = thread.session.handles.known.lock();
        known.origins.insert(function, origin);
        // The program may never have asked for the module that a library's kernel lies in.
        let namesakes = known.origins.iter().filter(|(_, origin)| origin.kind == Kind::CUkernel && origin.name == name);
        let kernels: Vec<Handle> = namesakes.map(|(&kernel, _)| kernel).collect();
        drop(known);
        let is_its_own = |kernel: &Handle| driver.ask(id::cuKernelGetFunction, &[kernel.0]) == Ok(function.0);
        thread.notes.push(match kernels.into_iter().find(is_its_own) {
            Some(kernel) => Note::KernelFunction { function, kernel },
            None => Note::Function { function, module, name },
        });
    }
}
