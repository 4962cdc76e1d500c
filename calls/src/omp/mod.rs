//! OpenMP offload: LLVM's `__tgt_*` and `omp_target_*` entry points, in one form for all the versions that differ.
//!
//! A construct's arguments are a [`Construct`] and a registration's a [`Library`], both as postcard. The other calls
//! have plain argument words. Every call's output is a [`Reply`].

mod variables;

pub use variables::{Variable, Variables};

use crate::ctype::{CType, Described};
use crate::cuda::CUdeviceptr;
use crate::op::Verb;
use crate::table::{FAMILY, Signature};
use crate::{Address, CallId, KernelId, View};
use serde::{Deserialize, Serialize};
use serde_json::{Map as Object, Value as Json, json};
use std::ops::Range;

/// Passes the position, name and plain parameters of every entry point to the macro `$then`. Only append.
#[macro_export]
macro_rules! omp_signatures { ($then:ident) => { $then! {
    0 __tgt_register_lib();
    1 __tgt_unregister_lib(library: CUdeviceptr);
    2 __tgt_register_requires(flags: u64);
    3 __tgt_target_data_begin_mapper();
    4 __tgt_target_data_begin_nowait_mapper();
    5 __tgt_target_data_end_mapper();
    6 __tgt_target_data_end_nowait_mapper();
    7 __tgt_target_data_update_mapper();
    8 __tgt_target_data_update_nowait_mapper();
    9 __tgt_target_mapper();
    10 __tgt_target_nowait_mapper();
    11 __tgt_target_teams_mapper();
    12 __tgt_target_teams_nowait_mapper();
    13 __tgt_target_kernel();
    14 __tgt_target_kernel_nowait();
    15 __kmpc_push_target_tripcount_mapper(location: CUdeviceptr, device: i64, count: u64);
    16 omp_target_alloc(size: u64, device: i32);
    17 omp_target_free(pointer: CUdeviceptr, device: i32);
    18 omp_target_memcpy(dst: CUdeviceptr, src: CUdeviceptr, length: u64, dst_offset: u64, src_offset: u64, dst_device: i32, src_device: i32);
    19 omp_target_memset(pointer: CUdeviceptr, value: i32, length: u64, device: i32);
    20 omp_target_associate_ptr(host: CUdeviceptr, pointer: CUdeviceptr, size: u64, offset: u64, device: i32);
    21 omp_target_disassociate_ptr(host: CUdeviceptr, device: i32);
    22 omp_get_mapped_ptr(host: CUdeviceptr, device: i32);
    23 omp_target_is_present(host: CUdeviceptr, device: i32);
    24 omp_target_memcpy_async(dst: CUdeviceptr, src: CUdeviceptr, length: u64, dst_offset: u64, src_offset: u64, dst_device: i32, src_device: i32);
    25 omp_target_memcpy_rect(dst: CUdeviceptr, src: CUdeviceptr, element_size: u64, dimensions: i32);
    26 omp_target_memcpy_rect_async(dst: CUdeviceptr, src: CUdeviceptr, element_size: u64, dimensions: i32);
    27 omp_target_memset_async(pointer: CUdeviceptr, value: i32, length: u64, device: i32);
} } }

macro_rules! declare {
    ($($position:literal $name:ident($($param:ident: $ty:ty),*);)*) => {
        /// The id of every entry point, under its own name.
        #[allow(non_upper_case_globals)]
        pub mod id {
            $(pub const $name: super::CallId = super::CallId(super::FIRST + $position);)*
        }

        pub const COUNT: usize = [$($position),*].len();

        pub(crate) static SIGNATURES: [Signature; COUNT] = [$(Signature {
            name: stringify!($name),
            params: &[$((stringify!($param), <$ty>::TYPE as &CType)),*],
        }),*];
    };
}
omp_signatures!(declare);

/// The id of the first entry point.
pub const FIRST: u16 = 2 * FAMILY;

/// The LLVM releases whose interface is known.
pub const VERSIONS: std::ops::RangeInclusive<u32> = 13..=22;

/// The bit of `requires unified_shared_memory`.
pub const REQUIRES_UNIFIED_MEMORY: u64 = 0x8;

/// The bits of a map's type.
pub mod map {
    pub const TO: u64 = 0x1;
    pub const FROM: u64 = 0x2;
    pub const ALWAYS: u64 = 0x4;
    pub const DELETE: u64 = 0x8;
    pub const POINTER_AND_OBJECT: u64 = 0x10;
    pub const PARAMETER: u64 = 0x20;
    pub const RETURNED: u64 = 0x40;
    pub const PRIVATE: u64 = 0x80;
    pub const LITERAL: u64 = 0x100;
    pub const ATTACH: u64 = 0x4000;
    pub const STRIDED: u64 = 0x1000_0000_0000;
    pub const MEMBER_OF: u64 = 0xffff << 48;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Register,
    /// `target enter data`, or the start of `target data`.
    Enter,
    Exit,
    Update,
    /// A `target` region.
    Region,
    /// A call with plain arguments that a replay makes again.
    Routine,
    /// A call that changes nothing, or that does its work through other calls which are recorded too.
    Outline,
}

/// A program or shared library with device code.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Library<'a> {
    /// Where its descriptor was, by which it is unregistered.
    pub address: Address,
    /// Each in the form of [`Content::encode_image`](crate::content::Content::encode_image).
    #[serde(borrow)]
    pub images: Vec<&'a [u8]>,
    pub entries: Vec<Entry<'a>>,
}

/// A region or a variable that has a counterpart on the device, or a `requires` directive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry<'a> {
    pub address: Address,
    pub name: &'a str,
    /// 0 for a region.
    pub size: u64,
    pub flags: u32,
    pub data: u64,
    /// Since LLVM 20: which language it is for, and a further address.
    pub kind: u16,
    pub auxiliary: Address,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Construct<'a> {
    /// `;file;function;line;column;;`, or empty.
    pub location: &'a str,
    /// With the default device resolved.
    pub device: i32,
    /// How many devices there were. A construct whose device is none of them runs on the host.
    pub devices: i32,
    pub region: Option<Region>,
    #[serde(borrow)]
    pub maps: Vec<Map<'a>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub kernel: KernelId,
    /// The address by which the runtime knows it.
    pub entry: Address,
    /// -1 without a `teams` construct, and 0 where the runtime chooses.
    pub teams: i32,
    pub threads: i32,
    /// The version of its `KernelArgsTy`, or 0 before LLVM 15.
    pub version: u32,
    /// That struct's words from the trip count on.
    pub settings: [u64; 6],
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Map<'a> {
    /// For a scalar that is passed by value, the value.
    pub base: Address,
    pub begin: Address,
    pub size: u64,
    /// The bits of [`map`].
    pub kind: u64,
    /// `;x[0:n];file;line;column;;`, or empty.
    pub name: &'a str,
    /// What its `declare mapper` made of it.
    pub components: Option<Vec<Map<'a>>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub value: u64,
    /// What `use_device_ptr` gave back for each map that has it, in order.
    pub pointers: Vec<Address>,
}

/// A place in the program's source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Location<'a> {
    pub file: &'a str,
    pub function: &'a str,
    pub line: u64,
}

impl Library<'_> {
    /// The `requires` bits among its entries, as LLVM 19 and later have them.
    pub fn requirements(&self) -> u64 {
        const REQUIRES: u32 = 0x10;
        self.entries.iter().filter(|entry| entry.flags & REQUIRES != 0).fold(0, |all, entry| all | entry.data)
    }
}

impl<'a> Construct<'a> {
    /// `None` if it was compiled without `-g` or `-gline-tables-only`.
    pub fn source(&self) -> Option<Location<'a>> {
        let mut fields = self.location.strip_circumfix(';', ";;")?.rsplitn(4, ';').skip(1);
        let (line, function, file) = (fields.next()?.parse().ok()?, fields.next()?, fields.next()?);
        (line != 0).then_some(Location { file, function, line })
    }

    pub fn has_device(&self) -> bool {
        (0..self.devices).contains(&self.device)
    }

    /// Every map that the runtime acts on: a mapper's components stand for its own map.
    pub fn all_maps(&self) -> impl Iterator<Item = &Map<'a>> {
        self.maps.iter().flat_map(|map| map.components.as_deref().unwrap_or(std::slice::from_ref(map)))
    }

    /// The maps that the region gets as its arguments, in order.
    pub fn parameters(&self) -> impl Iterator<Item = &Map<'a>> {
        self.maps.iter().filter(|map| map.has(map::PARAMETER))
    }
}

impl<'a> Map<'a> {
    pub fn has(&self, bits: u64) -> bool {
        self.kind & bits != 0
    }

    /// The variable as the program names it, such as `field[0:n]`.
    pub fn variable(&self) -> Option<&'a str> {
        self.name.split(';').nth(1).filter(|name| !name.is_empty() && *name != "unknown")
    }

    /// The host memory that it stands for. Empty for a scalar, and for a pointer that is only looked up.
    pub fn range(&self) -> Range<u64> {
        let size =
            if self.has(map::LITERAL | map::ATTACH | map::STRIDED) || (self.size as i64) < 0 { 0 } else { self.size };
        self.begin.0..self.begin.offset(size).0
    }

    /// The map's type as a clause would have it.
    pub fn clause(&self) -> &'static str {
        match (self.has(map::TO), self.has(map::FROM)) {
            _ if self.has(map::LITERAL | map::PRIVATE) => "firstprivate",
            _ if self.has(map::ATTACH) => "attach",
            (true, true) => "tofrom",
            (true, false) => "to",
            (false, true) => "from",
            _ if self.has(map::DELETE) => "delete",
            _ if self.has(map::RETURNED) => "use_device_ptr",
            _ => "alloc",
        }
    }

    fn to_json(&self) -> Json {
        let (name, clause) = (self.variable(), self.clause());
        if self.has(map::LITERAL) {
            return json!({"variable": name, "type": clause, "value": self.base.to_string(), "size": self.size});
        }
        let components =
            self.components.as_ref().map(|components| components.iter().map(Map::to_json).collect::<Json>());
        let (address, flags) = (self.begin.to_string(), format!("{:#x}", self.kind));
        json!({"variable": name, "type": clause, "address": address, "size": self.size, "flags": flags, "mapper": components})
    }
}

impl<'a> View<'a> {
    /// `None` unless this is an OpenMP call.
    pub fn action(self) -> Option<Action> {
        if let Verb::Offload(action) = self.row.verb { Some(action) } else { None }
    }

    pub fn construct(self) -> Option<Construct<'a>> {
        let is_construct = matches!(self.action()?, Action::Enter | Action::Exit | Action::Update | Action::Region);
        is_construct.then(|| postcard::from_bytes(self.input).ok())?
    }

    pub fn library(self) -> Option<Library<'a>> {
        (self.action()? == Action::Register).then(|| postcard::from_bytes(self.input).ok())?
    }

    /// `None` if the call never returned.
    pub fn reply(self) -> Option<Reply> {
        self.action().and_then(|_| postcard::from_bytes(self.output).ok())
    }

    /// The `requires` bits that this call declares.
    pub fn requirements(self) -> u64 {
        match self.row.id {
            id::__tgt_register_requires => self.arg("flags").number(),
            _ => self.library().map_or(0, |library| library.requirements()),
        }
    }

    /// Whether the runtime refused a region, so that the program ran it on the host instead.
    pub fn fell_back(self) -> bool {
        self.action() == Some(Action::Region) && self.reply().is_some_and(|reply| reply.value as i32 != 0)
    }

    /// Adds what the plain argument words of an OpenMP call leave out.
    pub(crate) fn add_offload_json(self, object: &mut Object<String, Json>) {
        let mut fields = Vec::new();
        if let Some(construct) = self.construct() {
            let source = construct.source().map(|source| format!("{}:{}", source.file, source.line));
            fields.extend([("location", json!(source)), ("device", json!(construct.device))]);
            if let Some(region) = construct.region {
                let ran_on = self.reply().map(|_| if self.fell_back() { "host" } else { "device" });
                fields.extend([
                    ("teams", json!(region.teams)),
                    ("threads", json!(region.threads)),
                    ("ran_on", json!(ran_on)),
                ]);
            }
            fields.push(("maps", construct.maps.iter().map(Map::to_json).collect()));
        } else if let Some(library) = self.library() {
            let sizes = library
                .images
                .iter()
                .map(|image| crate::content::Content::decode_image(image).map(|image| image.len()));
            let names = library.entries.iter().map(|entry| entry.name).filter(|name| !name.is_empty());
            fields.extend([
                ("image_bytes", sizes.collect()),
                ("entries", names.collect()),
                ("requires", json!(library.requirements())),
            ]);
        } else if let Some(reply) = self.reply().filter(|reply| reply.value != 0) {
            fields.push(("returned", json!(Address(reply.value).to_string())));
        }
        object.extend(fields.into_iter().map(|(key, value)| (key.to_owned(), value)));
    }
}

/// The function and the line in a region's symbol, which is `__omp_offloading_DEVICE_FILE_FUNCTION_lLINE`.
pub fn region_name(symbol: &str) -> Option<(&str, u64)> {
    let (function, rest) = symbol.strip_prefix("__omp_offloading_")?.splitn(3, '_').nth(2)?.rsplit_once("_l")?;
    Some((function, rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_locations_are_taken_apart() {
        assert_eq!(region_name("__omp_offloading_fe00_1a2b_my_long_name_l12"), Some(("my_long_name", 12)));
        assert_eq!(region_name("__omp_offloading_fe00_1a2b_main_l7_2"), Some(("main", 7)));
        let at = |location| Construct { location, ..Construct::default() }.source();
        assert_eq!(at(";a;b.c;main;88;1;;"), Some(Location { file: "a;b.c", function: "main", line: 88 }));
        assert_eq!([at(";unknown;unknown;0;0;;"), at("")], [None, None]);
        assert_eq!(Map { name: ";x[0:n];a.c;3;7;;", ..Map::default() }.variable(), Some("x[0:n]"));
    }
}
