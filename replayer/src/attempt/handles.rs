//! Translates recorded handles to this process's. Device addresses are not translated: they must come out the same.

use super::Shared;
use crate::plan::Stop;
use calls::cuda::{Kind, STREAM_PER_THREAD, id};
use calls::notes::Note;
use calls::op::{Op, Stream};
use calls::shape::{Flow, Role};
use calls::{Handle, Status, Value, View};
use driver::Driver;
use format::Call;
use parking_lot::{RwLock, RwLockWriteGuard};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ffi::CString;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Handles {
    known: RwLock<Known>,
    /// Rises whenever a translation may have changed.
    version: AtomicU64,
}

/// One worker's copy of the translations that it has used, so that a launch takes no lock.
#[derive(Default)]
pub struct Recent {
    version: u64,
    live: FxHashMap<(Kind, Handle), Handle>,
}

#[derive(Default)]
struct Known {
    /// A destroyed handle stays here, so that a program which uses one does the same in the replay.
    live: FxHashMap<(Kind, Handle), Handle>,
    streams: FxHashSet<Handle>,
    created_contexts: FxHashSet<Handle>,
    primaries: FxHashMap<i32, Handle>,
    /// The devices whose primary context we have retained for a program that has not visibly done so yet.
    borrowed: FxHashSet<i32>,
}

impl Recent {
    pub fn get(&mut self, handles: &Handles, kind: Kind, recorded: Handle) -> Option<Handle> {
        // A call starts only after those that gave it its handles have returned, so this is late enough.
        let version = handles.version.load(Relaxed);
        if std::mem::replace(&mut self.version, version) != version {
            self.live.clear();
        }
        self.live
            .get(&(kind, recorded))
            .copied()
            .or_else(|| handles.get(kind, recorded).inspect(|&live| _ = self.live.insert((kind, recorded), live)))
    }
}

impl Handles {
    fn write(&self) -> RwLockWriteGuard<'_, Known> {
        let known = self.known.write();
        self.version.fetch_add(1, Relaxed);
        known
    }

    pub fn get(&self, kind: Kind, recorded: Handle) -> Option<Handle> {
        if recorded.0 == 0 || (kind == Kind::CUstream && recorded.0 <= STREAM_PER_THREAD) {
            return Some(recorded);
        }
        self.known.read().live.get(&(kind.namespace(), recorded)).copied()
    }

    pub fn insert(&self, kind: Kind, recorded: Handle, live: Handle) {
        self.write().live.insert((kind.namespace(), recorded), live);
    }

    /// `None` if the stream has been destroyed.
    pub fn stream(&self, stream: Stream) -> Option<Handle> {
        let exists = !matches!(stream, Stream::Created(handle) if !self.known.read().streams.contains(&handle));
        self.get(Kind::CUstream, stream.handle()).filter(|_| exists)
    }

    /// The contexts that can still have work.
    pub fn live_contexts(&self, driver: &Driver) -> Vec<Handle> {
        let known = self.known.read();
        let primaries =
            known.primaries.iter().filter(|&(&device, _)| driver.is_primary_active(device)).map(|(_, context)| context);
        primaries.chain(&known.created_contexts).copied().collect()
    }

    /// Obtains the handles that the program got through private interfaces.
    pub(super) fn adopt(&self, shared: &Shared, call: &Call) -> Result<(), Stop> {
        let driver = &shared.driver;
        for note in &call.body.notes {
            match note {
                &Note::PrimaryContext { context, device } => {
                    let retained = driver.ask(id::cuDevicePrimaryCtxRetain, &[device as u64]);
                    let live = Handle(
                        retained.map_err(|status| Stop::unable(call.index, super::machine::explain(shared, status)))?,
                    );
                    let mut known = self.write();
                    known.live.insert((Kind::CUcontext, context), live);
                    known.primaries.insert(device, live);
                    known.borrowed.insert(device);
                }
                &Note::KernelFunction { function, kernel } => {
                    let kernel = self.get(Kind::CUkernel, kernel);
                    if let Some(Ok(live)) = kernel.map(|kernel| driver.ask(id::cuKernelGetFunction, &[kernel.0])) {
                        self.insert(Kind::CUfunction, function, Handle(live));
                    }
                }
                Note::Function { function, module, name } => {
                    let (module, name) =
                        (self.get(Kind::CUmodule, *module), CString::new(name.as_str()).unwrap_or_default());
                    if let Some(Ok(live)) = module.map(|module| driver.module_function(module, &name)) {
                        self.write().live.insert((Kind::CUfunction, *function), live);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A library may have changed the current context privately, which shows only in the answer to `cuCtxGetCurrent`.
    pub fn follow_current(&self, driver: &Driver, call: &Call) -> Status {
        let recorded =
            self.get(Kind::CUcontext, call.view().arg("pctx").target().handle()).filter(|_| call.succeeded());
        match recorded.filter(|context| driver.ask(id::cuCtxGetCurrent, &[]) != Ok(context.0)) {
            Some(context) => driver.tell(id::cuCtxSetCurrent, &[context.0]),
            None => Status::CUDA_SUCCESS,
        }
    }

    /// Follows a call that is about to be made, in case it destroys something.
    pub fn forget(&self, call: &Call, op: &Op) {
        match *op {
            Op::DestroyStream => _ = self.write().streams.remove(&call.view().stream().handle()),
            Op::DestroyContext(context) => {
                let gone = self.get(Kind::CUcontext, context).unwrap_or_default();
                self.write().created_contexts.remove(&gone);
            }
            _ => {}
        }
    }

    /// Pairs the outputs of a call that has succeeded twice. `may_move` is for addresses that the caller relocates.
    pub fn bind(&self, driver: &Driver, call: &Call, op: &Op, live: View, may_move: bool) -> Result<(), Stop> {
        let mut known = self.write();
        let moved = |reason| Stop::Moved { call: call.index, reason };
        let paired = known.pair(call.view().outputs(), live.outputs(), false);
        match (op, live.op()) {
            _ if may_move => {}
            (Op::Alloc { region, .. }, Op::Alloc { region: now, .. })
                if region.start == now.start && *region != now =>
            {
                return Err(moved("an allocation got another pitch".into()));
            }
            _ if paired.is_err() => return paired.map_err(moved),
            (&Op::CreateStream { stream, .. }, _) => _ = known.streams.insert(stream),
            (_, Op::CreateContext { context, .. }) => _ = known.created_contexts.insert(context),
            (_, Op::RetainPrimary { context, device }) => {
                known.primaries.insert(device, context);
                if known.borrowed.remove(&device) {
                    driver.tell(id::cuDevicePrimaryCtxRelease_v2, &[device as u64]);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl Known {
    /// `written` says that the driver wrote this value, and did not merely leave it there.
    fn pair(&mut self, recorded: Value, live: Value, written: bool) -> Result<(), String> {
        match recorded.shape.role {
            Role::Handle(kind) if written && kind.reaches_kernels() && recorded.number() != live.number() => {
                Err(format!("a {kind:?} came out as {} instead of {}", live.handle(), recorded.handle()))
            }
            Role::Handle(kind) if written => {
                self.live.insert((kind.namespace(), recorded.handle()), live.handle());
                Ok(())
            }
            Role::Address if written && recorded.number() != live.number() => {
                Err(format!("an address came out as {} instead of {}", live.address(), recorded.address()))
            }
            Role::Struct { .. } => {
                let mut fields = recorded.fields().zip(live.fields());
                fields.try_for_each(|((field, recorded), (_, live))| self.pair(recorded, live, written || field.result))
            }
            Role::Pointer { flow: flow @ (Flow::Out | Flow::InOut), .. } => recorded
                .items()
                .zip(live.items())
                .try_for_each(|(recorded, live)| self.pair(recorded, live, flow == Flow::Out)),
            _ => Ok(()),
        }
    }
}
