//! Interns call stacks and names their frames, so that a trace reads the same without the program.
//! Reading a large library's symbols takes seconds, so that happens on a thread of its own.

use crate::process::Process;
use crate::store::Store;
use calls::StackId;
use channel::{Location, Module};
use format::{Entry, Frame, Symbol};
use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use zerocopy::FromBytes;

enum Job {
    Module(Module),
    Frame(u32, Location),
}

pub struct Symbols {
    store: Arc<Store>,
    /// The trace's id for each ring's.
    aliases: FxHashMap<(usize, StackId), StackId>,
    stacks: FxHashMap<Vec<u32>, StackId>,
    frames: FxHashMap<Location, u32>,
    jobs: mpsc::Sender<Job>,
    thread: JoinHandle<()>,
}

impl Symbols {
    pub fn start(store: Arc<Store>, process: &Process, directory: &Path) -> Symbols {
        let (jobs, queue) = mpsc::channel();
        let program = process.program.as_ref().map(|file| format!("/proc/self/fd/{}", file.as_raw_fd()));
        let mut namer = Namer {
            directory: directory.into(),
            program: (process.program_path(), program),
            modules: FxHashMap::default(),
        };
        let sink = store.clone();
        let thread = std::thread::spawn(move || {
            // Another thread's ring may hold a frame's module, and be drained later.
            let mut waiting: Vec<(u32, Location)> = Vec::new();
            for job in queue {
                match job {
                    Job::Module(module) => namer.add(module),
                    Job::Frame(id, location) => waiting.push((id, location)),
                }
                waiting.retain(|&(id, location)| {
                    namer.frame(location).map(|frame| sink.entry(Entry::Frame(id, frame))).is_none()
                });
            }
        });
        Symbols {
            store,
            aliases: FxHashMap::default(),
            stacks: FxHashMap::default(),
            frames: FxHashMap::default(),
            jobs,
            thread,
        }
    }

    pub fn module(&mut self, module: Module) {
        _ = self.jobs.send(Job::Module(module));
    }

    pub fn stack(&mut self, ring: usize, alias: StackId, locations: &[u8]) {
        let intern = |&location: &Location| {
            let next = self.frames.len() as u32;
            *self.frames.entry(location).or_insert_with(|| {
                _ = self.jobs.send(Job::Frame(next, location));
                next
            })
        };
        let frames: Vec<u32> = <[Location]>::ref_from_bytes(locations).unwrap_or_default().iter().map(intern).collect();
        let next = StackId(self.stacks.len() as u32 + 1);
        let id = *self.stacks.entry(frames).or_insert_with_key(|frames| {
            self.store.entry(Entry::Stack(next, frames.clone()));
            next
        });
        self.aliases.insert((ring, alias), id);
    }

    pub fn canonical(&self, ring: usize, alias: StackId) -> StackId {
        self.aliases.get(&(ring, alias)).copied().unwrap_or_default()
    }

    /// Waits until every frame has been named.
    pub fn finish(self) {
        drop(self.jobs);
        _ = self.thread.join();
    }
}

struct File {
    name: String,
    path: PathBuf,
    loader: std::cell::OnceCell<Option<addr2line::Loader>>,
}

struct Namer {
    directory: PathBuf,
    /// The program's name, and a path to it that works after it has been deleted.
    program: (String, Option<String>),
    modules: FxHashMap<u32, File>,
}

impl Namer {
    fn add(&mut self, module: Module) {
        let (name, path) = if module.path.is_empty() {
            (self.program.0.clone(), self.program.1.clone().unwrap_or_default().into())
        } else {
            let path = self.directory.join(OsStr::from_bytes(&module.path));
            (path.to_string_lossy().into_owned(), path)
        };
        self.modules.insert(module.id, File { name, path, loader: Default::default() });
    }

    /// `None` if the frame's module has not been announced yet.
    fn frame(&self, location: Location) -> Option<Frame> {
        let file = self.modules.get(&{ location.module })?;
        let loader = file.loader.get_or_init(|| addr2line::Loader::new(&file.path).ok());
        // A return address is one past its call, which may be on the next line or in the next function.
        let symbols = loader.as_ref().map_or_default(|loader| symbols(loader, location.offset.saturating_sub(1)));
        Some(Frame { module: file.name.clone(), offset: location.offset, symbols })
    }
}

fn symbols(loader: &addr2line::Loader, address: u64) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    if let Ok(mut frames) = loader.find_frames(address) {
        while let Ok(Some(frame)) = frames.next() {
            let function =
                frame.function.and_then(|name| name.raw_name().ok().map(|name| name.into_owned())).unwrap_or_default();
            let source = frame.location.and_then(|location| Some((location.file?.to_owned(), location.line?)));
            symbols.push(Symbol { function, source });
        }
    }
    if let Some(name) = loader.find_symbol(address) {
        match symbols.last_mut() {
            Some(outermost) if outermost.function.is_empty() => outermost.function = name.into(),
            Some(_) => {}
            None => symbols.push(Symbol { function: name.into(), source: None }),
        }
    }
    symbols
}
