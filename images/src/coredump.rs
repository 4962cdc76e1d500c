//! Reads the driver's GPU core dumps. Their layout is in `cudacoredump.h`, which is published with cuda-gdb.

use crate::SourceLine;
use crate::bytes::number;
use crate::lines::source_line;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, Object, ObjectSymbol, SymbolKind};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The `CUDA_COREDUMP_GENERATION_FLAGS` that leave out all that is not read here.
pub const SMALL: &str = "skip_global_memory,skip_shared_memory,skip_local_memory";

const USER: u32 = 0x8000_0000;
const RELOCATED_IMAGE: u32 = USER + 7;
const BACKTRACE: u32 = USER + 8;
const MULTIPROCESSORS: u32 = USER + 11;
const GRIDS: u32 = USER + 12;
const BLOCKS: u32 = USER + 13;
const WARPS: u32 = USER + 14;
const LANES: u32 = USER + 15;
const PARAMS: u32 = USER + 18;

/// No table that is read here has shorter rows.
const MIN_ROW: usize = 8;

/// A kernel that was on the GPU when the dump was taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Running {
    /// Its symbol, still mangled.
    pub kernel: String,
    pub params: Vec<u8>,
    /// What it did wrong, if it faulted.
    pub exception: Option<String>,
    /// Where it faulted, or else where most of its threads were.
    pub source: Option<SourceLine>,
}

/// A section, with the row of its parent table that it belongs to.
struct Table<'a> {
    kind: u32,
    index: usize,
    parent: (usize, usize),
    entry: usize,
    data: &'a [u8],
}

struct Dump<'a> {
    tables: Vec<Table<'a>>,
    images: Vec<object::File<'a>>,
}

/// A place in the code at which a thread of a grid stood.
struct Sighting {
    grid: Option<u64>,
    pc: u64,
    /// The return addresses of the thread, innermost first.
    callers: Vec<u64>,
    exception: u32,
}

/// The kernels in a dump, those that faulted first. `None` if it is not a whole core dump.
pub fn running(bytes: &[u8]) -> Option<Vec<Running>> {
    let dump = Dump::parse(bytes)?;
    let sightings = dump.sightings();
    let (mut in_grids, mut exited) = (BTreeMap::<u64, Vec<&Sighting>>::new(), Vec::new());
    for sighting in &sightings {
        match sighting.grid {
            Some(id) => in_grids.entry(id).or_default().push(sighting),
            None => exited.push(sighting),
        }
    }
    let in_grids: BTreeMap<_, _> = in_grids.into_iter().filter_map(|(id, own)| Some((id, telling(&own)?))).collect();
    // A warp that has already exited leaves only an address, which names its grid by the code that it is in.
    let exited_in: BTreeMap<_, _> =
        exited.iter().rev().filter_map(|&fault| Some((dump.function_at(fault.pc)?.1, fault))).collect();
    let params: BTreeMap<_, _> =
        dump.tables.iter().rev().filter(|table| table.kind == PARAMS).map(|table| (table.parent, table.data)).collect();

    let (is_alone, mut running) = (dump.rows(GRIDS).count() == 1, Vec::new());
    for (place, grid) in dump.rows(GRIDS) {
        let (image, kernel) = dump.function_at(number(grid, 24, 8)).unzip();
        let present = in_grids.get(&number(grid, 0, 8));
        let gone = if is_alone { exited.first() } else { kernel.as_ref().and_then(|name| exited_in.get(name)) };
        let fault = present.filter(|at| at.exception != 0).or(gone);
        running.push(Running {
            kernel: kernel.unwrap_or_default(),
            params: params.get(&place).map_or_default(|bytes| bytes.to_vec()),
            exception: fault.map(|fault| exception_name(fault.exception).to_owned()),
            source: fault.or(present).and_then(|at| dump.source(at, image)),
        });
    }
    // A grid whose last warp has exited is gone from the dump, but for the address of its fault.
    if running.iter().all(|kernel| kernel.exception.is_none())
        && let Some(fault) = sightings.iter().find(|at| at.exception != 0)
        && let Some((image, kernel)) = dump.function_at(fault.pc)
    {
        let exception = Some(exception_name(fault.exception).to_owned());
        running.push(Running { kernel, params: Vec::new(), exception, source: source_line(image, fault.pc) });
    }
    running.sort_by_key(|kernel| kernel.exception.is_none());
    Some(running)
}

/// The first of a grid's threads that faulted, or else one that stood where most did.
fn telling<'a>(threads: &[&'a Sighting]) -> Option<&'a Sighting> {
    let mut crowd = BTreeMap::new();
    threads.iter().for_each(|&thread| crowd.entry(thread.pc).or_insert((0, thread)).0 += 1);
    let fault = threads.iter().copied().find(|thread| thread.exception != 0);
    fault.or(crowd.into_values().max_by_key(|&(count, _)| count).map(|(_, thread)| thread))
}

impl<'a> Dump<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Dump<'a>> {
        let order = LittleEndian;
        let headers = FileHeader64::<LittleEndian>::parse(bytes).ok()?.section_headers(order, bytes).ok()?;
        let mut tables = Vec::new();
        for (index, header) in headers.iter().enumerate() {
            let parent = (header.sh_link(order) as usize, header.sh_info(order) as usize);
            let (kind, entry) = (header.sh_type(order).0, header.sh_entsize(order) as usize);
            tables.push(Table { kind, index, parent, entry, data: header.data(order, bytes).ok()? });
        }
        // Sections that share their bytes would let a small file have any number of rows.
        if tables.iter().filter(|table| table.kind >= USER).map(|table| table.data.len()).sum::<usize>() > bytes.len() {
            return None;
        }
        let images = tables.iter().filter(|table| table.kind == RELOCATED_IMAGE);
        let images = images.filter_map(|table| object::File::parse(table.data).ok()).collect();
        tables.iter().any(|table| table.kind == MULTIPROCESSORS).then_some(Dump { tables, images })
    }

    /// Every row of every table of a kind, with its table's index and its own.
    fn rows(&self, kind: u32) -> impl Iterator<Item = ((usize, usize), &'a [u8])> {
        let tables = self.tables.iter().filter(move |table| table.kind == kind && table.entry >= MIN_ROW);
        tables.flat_map(|table| {
            table.data.chunks_exact(table.entry).enumerate().map(|(row, data)| ((table.index, row), data))
        })
    }

    /// The row that a table belongs to, if that is of this kind.
    fn parent(&self, table: usize, kind: u32) -> Option<(usize, &'a [u8])> {
        let (index, row) = self.tables.get(table)?.parent;
        let parent = self.tables.get(index).filter(|parent| parent.kind == kind && parent.entry >= MIN_ROW)?;
        Some((index, parent.data.chunks_exact(parent.entry).nth(row)?))
    }

    fn sightings(&self) -> Vec<Sighting> {
        let mut callers = BTreeMap::<_, Vec<u64>>::new();
        for ((table, _), frame) in self.rows(BACKTRACE) {
            callers.entry(self.tables[table].parent).or_default().push(number(frame, 8, 8));
        }
        let lanes = self.rows(LANES).filter_map(|(place, lane)| {
            let (warps, warp) = self.parent(place.0, WARPS)?;
            let exception = number(lane, 32, 4) as u32;
            let has_error_pc = exception != 0 && number(warp, 24, 4) != 0;
            Some(Sighting {
                grid: Some(number(self.parent(warps, BLOCKS)?.1, 0, 8)),
                pc: if has_error_pc { number(warp, 0, 8) } else { number(lane, 0, 8) },
                callers: callers.remove(&place).unwrap_or_default(),
                exception,
            })
        });
        let exited = self.rows(MULTIPROCESSORS).filter(|(_, row)| number(row, 8, 4) != 0).map(|(_, row)| Sighting {
            grid: None,
            pc: if number(row, 12, 4) != 0 { number(row, 16, 8) } else { 0 },
            callers: Vec::new(),
            exception: number(row, 8, 4) as u32,
        });
        lanes.chain(exited).collect()
    }

    /// An assertion stops inside the driver's own code, so the first caller with a line is what counts.
    fn source(&self, at: &Sighting, kernel_image: Option<&object::File<'a>>) -> Option<SourceLine> {
        let mut pcs = [at.pc].into_iter().chain(at.callers.iter().map(|pc| pc.saturating_sub(1)));
        pcs.find_map(|pc| source_line(self.function_at(pc).map(|found| found.0).or(kernel_image)?, pc))
    }

    /// The outermost function that holds `pc`, and its image.
    fn function_at(&self, pc: u64) -> Option<(&object::File<'a>, String)> {
        self.images.iter().filter(|_| pc != 0).find_map(|image| {
            let holds =
                |symbol: &object::Symbol| pc.checked_sub(symbol.address()).is_some_and(|offset| offset < symbol.size());
            let functions = image.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.address() != 0);
            Some((image, functions.filter(holds).max_by_key(|symbol| symbol.size())?.name().ok()?.to_owned()))
        })
    }
}

/// The meaning of a `CUDBGException_t`.
fn exception_name(code: u32) -> &'static str {
    match code {
        1 | 10 | 14 => "illegal address",
        2 | 3 | 9 => "stack overflow",
        4 => "illegal instruction",
        5 | 17 => "address out of range in shared or local memory",
        6 | 11 => "misaligned address",
        7 => "invalid address space",
        8 => "invalid program counter",
        12 => "failed assertion",
        13 => "failed device system call",
        15 | 16 => "invalid system-wide atomic",
        18 => "access to a block of the cluster that is not running",
        19 => "overwritten stack",
        20 | 21 => "misuse of tensor memory",
        _ => "exception",
    }
}
