//! Makes core dumps and relocated images, which otherwise take a GPU.

/// Where the code of `scatter` and of `spin` starts. Each has four instructions, on lines 10 to 13 and 20 to 23.
pub const SCATTER: u64 = 0x7000_0000;
pub const SPIN: u64 = 0x7000_1000;
pub const INSTRUCTION: u64 = 16;

pub const IMAGE: u32 = 0x8000_0007;
pub const BACKTRACE: u32 = 0x8000_0008;
pub const MULTIPROCESSORS: u32 = 0x8000_000b;
pub const GRIDS: u32 = 0x8000_000c;
pub const BLOCKS: u32 = 0x8000_000d;
pub const WARPS: u32 = 0x8000_000e;
pub const LANES: u32 = 0x8000_000f;
pub const PARAMS: u32 = 0x8000_0012;

/// A section's index, and a row in it.
pub type Parent = (u32, u32);

#[derive(Clone, Default)]
pub struct Section {
    pub name: &'static str,
    pub kind: u32,
    pub parent: Parent,
    pub entry: u64,
    pub data: Vec<u8>,
}

/// The sections of an ELF file, without the null one that comes first.
#[derive(Clone, Default)]
pub struct Elf(pub Vec<Section>);

pub fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

impl Elf {
    /// Returns the section's index.
    pub fn add(&mut self, section: Section) -> u32 {
        self.0.push(section);
        self.0.len() as u32
    }

    pub fn table<const N: usize>(&mut self, kind: u32, parent: Parent, rows: &[[u64; N]]) -> u32 {
        self.add(Section { kind, parent, entry: 8 * N as u64, data: words(rows.as_flattened()), name: "" })
    }

    /// The section headers come last.
    pub fn bytes(mut self) -> Vec<u8> {
        let names: String = self.0.iter().map(|section| format!("{}\0", section.name)).collect();
        let last = u64::from(self.add(Section { kind: 3, data: format!("\0{names}\0").into(), ..Section::default() }));
        let (mut body, mut headers, mut name) = (Vec::new(), vec![0; 64], 1);
        for section in self.0 {
            let (offset, size) = (64 + body.len() as u64, section.data.len() as u64);
            let parent = u64::from(section.parent.0) | u64::from(section.parent.1) << 32;
            headers.extend(words(&[
                name | u64::from(section.kind) << 32,
                0,
                0,
                offset,
                size,
                parent,
                8,
                section.entry,
            ]));
            name += section.name.len() as u64 + 1;
            body.extend(section.data);
            body.resize(body.len().next_multiple_of(8), 0);
        }
        let (identity, machine) = (u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\x33"), 2 | 190 << 16 | 1 << 32);
        let sizes = 64 << 16 | (last + 1) << 32 | last << 48;
        [words(&[identity, 0, machine, 0, 0, 64 + body.len() as u64, 64 << 32, sizes]), body, headers].concat()
    }
}

/// Four rows of `/src/kernels.cu`, in DWARF 2 as nvcc writes them or in DWARF 5 as clang does.
fn line_program(version: u8, start: u64, line: u8) -> Vec<u8> {
    const OPCODES: &[u8] = &[1, 0xfb, 14, 10, 0, 1, 1, 1, 1, 0, 0, 0, 1];
    const COPY_AND_STEP: &[u8] = &[1, 2, INSTRUCTION as u8, 3, 1];
    let header = match version {
        2 => [&[2, 0][..], &with_length(&[&[1], OPCODES, b"/src\0\0kernels.cu\0\x01\0\0\0"].concat())].concat(),
        _ => {
            let (folders, files) = (b"\x01\x01\x1f\x01\0\0\0\0", b"\x02\x01\x08\x02\x0b\x02main.c\0\0kernels.cu\0\0");
            [&[5, 0, 8, 0][..], &with_length(&[&[1, 1], OPCODES, folders, files].concat())].concat()
        }
    };
    let (set_address, set_line, end) = ([&[0, 9, 2][..], &start.to_le_bytes()].concat(), [3, line - 1], [0, 1, 1]);
    with_length(&[&header[..], &set_address, &set_line, &COPY_AND_STEP.repeat(4), &end].concat())
}

pub fn image() -> Elf {
    const GLOBAL_FUNCTION: u64 = 0x12 << 32 | 1 << 48;
    let mut elf = Elf::default();
    let mut named = |name, kind, data| elf.add(Section { name, kind, data, ..Section::default() });
    named(".debug_line", 1, [line_program(2, SCATTER, 10), line_program(5, SPIN, 20)].concat());
    named(".debug_line_str", 1, b"/src\0".into());
    let strings = named(".strtab", 3, b"\0scatter\0spin\0".into());
    let symbol = |name: u64, start| [name | GLOBAL_FUNCTION, start, 4 * INSTRUCTION];
    elf.table(2, (strings, 1), &[[0; 3], symbol(1, SCATTER), symbol(9, SPIN)]);
    elf
}

/// `spin` runs, with most of its threads at its second instruction. A thread of `scatter` has raised `exception` at
/// `pc`, in a call from the kernel's last instruction.
pub fn dump(image: Vec<u8>, exception: u64, pc: u64) -> Elf {
    let mut elf = Elf::default();
    elf.add(Section { kind: IMAGE, data: image, ..Section::default() });
    let grids = elf.table(GRIDS, (0, 0), &[[5, 0, 0, SPIN], [6, 0, 0, SCATTER]]);
    elf.table(PARAMS, (grids, 1), &[[0xabcd]]);
    let multiprocessors = elf.table(MULTIPROCESSORS, (0, 0), &[[0; 3]]);
    let blocks = elf.table(BLOCKS, (multiprocessors, 0), &[[5, 0, 0], [6, 0, 0]]);
    let warps = elf.table(WARPS, (blocks, 0), &[[0; 4]]);
    elf.table(LANES, (warps, 0), &[0, 1, 1, 2].map(|step| [SPIN + step * INSTRUCTION, 0, 0, 0, 0]));
    let warps = elf.table(WARPS, (blocks, 1), &[[pc, 0, 0, 1]]);
    let lanes = elf.table(LANES, (warps, 0), &[[SCATTER, 0, 0, 0, 0], [SCATTER, 0, 0, 0, exception]]);
    elf.table(BACKTRACE, (lanes, 1), &[[0, SCATTER + 4 * INSTRUCTION, 0]]);
    elf
}
