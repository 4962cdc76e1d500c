//! Joins the generated signatures with `table.txt`, whose opening comment gives its syntax.

use crate::content::Digest;
use crate::ctype::{CType, Described};
pub(crate) use crate::cuda::Signature;
use crate::cuda::{Kind, SIGNATURES};
use crate::op::Verb;
use crate::shape::{Annotations, Declared, Field, Flow, Resolver, Role, Shape};
use crate::{CallId, cuda, omp};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

/// What recording and replay do with an entry point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Recorded, and made again in a replay.
    Replayed,
    /// Recorded. It changes nothing that a replay needs.
    Query,
    /// A query so frequent that repeats with the same answer are only counted.
    Counted,
    /// A look-up of entry points or of error names, which the shim handles by hand and does not record.
    HandWritten,
    /// Recorded. A replay stops here, for the row's reason.
    Unsupported,
}

/// Everything about one entry point.
#[derive(Debug)]
pub struct Row {
    pub id: CallId,
    pub name: &'static str,
    pub class: Class,
    /// The arguments, as a struct with one 8-byte word for each.
    pub args: Shape,
    pub verb: Verb,
    /// Why a replay cannot follow an unsupported call.
    pub reason: &'static str,
    /// The null stream means the calling thread's stream, not the legacy stream.
    pub per_thread: bool,
    /// A replayed query whose repeats may be counted all the same.
    pub repeats: bool,
    pub has_outputs: bool,
    pub(crate) operands: Vec<Operand>,
    /// The argument that is the stream, or the launch configuration that holds it.
    pub(crate) stream: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Operand {
    /// A position in the row's fields.
    Field(usize),
    Number(u64),
}

/// Each family of calls has this many ids to grow in.
pub(crate) const FAMILY: u16 = 4096;

/// The rows of each family: the driver's entry points, calls that only a trace has, and OpenMP's.
static FAMILIES: LazyLock<[Vec<Row>; 3]> =
    LazyLock::new(|| parse(include_str!("table.txt"), [&SIGNATURES, &MADE_UP, &omp::SIGNATURES]));

static MADE_UP: [Signature; 2] =
    [Signature { name: "cuHostFn", params: &[("ticket", u64::TYPE)] }, Signature { name: "cuHeldUp", params: &[] }];

/// The whole table, in the order of ids.
pub fn rows() -> impl Iterator<Item = &'static Row> {
    FAMILIES.iter().flatten()
}

/// Changes whenever the encoding of a call does, so that a shim and a recorder of different builds notice.
pub fn fingerprint() -> Digest {
    let sources =
        [include_str!("table.txt"), include_str!("notes.rs"), include_str!("capture.rs"), include_str!("omp/mod.rs")];
    Digest::of_runs(sources.into_iter().chain(SIGNATURES.iter().map(|signature| signature.name)).map(str::as_bytes))
}

impl CallId {
    /// One run of a host function or stream callback of the program's.
    pub const HOST_FUNCTION: CallId = CallId(FAMILY);
    /// The first part of the thread's next call, which took effect only after calls that other threads began meanwhile.
    pub const HELD_UP: CallId = CallId(FAMILY + 1);

    /// `None` for a call that is newer than this build.
    pub fn row(self) -> Option<&'static Row> {
        FAMILIES.get(usize::from(self.0 / FAMILY))?.get(usize::from(self.0 % FAMILY))
    }

    /// The name of a driver entry point. It does not build the table, so look-ups in the shim stay cheap.
    pub fn symbol(self) -> &'static str {
        SIGNATURES[usize::from(self.0)].name
    }

    /// The driver entry point with exactly this name.
    pub fn of_symbol(name: &[u8]) -> Option<CallId> {
        (0..cuda::COUNT as u16).map(CallId).find(|id| id.symbol().as_bytes() == name)
    }
}

impl PartialEq for Row {
    fn eq(&self, other: &Row) -> bool {
        self.id == other.id
    }
}

impl Row {
    /// The name without its version and per-thread suffixes, as programmers write it.
    pub fn short_name(&self) -> &'static str {
        let name = base_name(self.name).trim_end_matches("_mapper");
        match name.rsplit_once("_v") {
            Some((short, version)) if version.parse::<u8>().is_ok() => short,
            _ => name,
        }
    }

    /// Whether a field, at any depth of the arguments, is the program's own data and not a size, a flag or a setting.
    pub fn holds_data(&self, field: &str) -> bool {
        const VALUES: [&str; 6] = ["uc", "us", "ui", "value", "value64", "userData"];
        (self.verb != Verb::None || self.class != Class::Replayed)
            && field.rsplit('.').next().is_some_and(|last| VALUES.contains(&last))
    }

    /// The argument through which the call returns a handle, and its kind.
    pub fn returned_handle(&'static self) -> Option<(&'static Field, Kind)> {
        self.args.fields().iter().find_map(|field| match &field.shape.role {
            Role::Pointer { flow: Flow::Out, to, .. } if let Role::Handle(kind) = to.role => Some((field, kind)),
            _ => None,
        })
    }

    /// Whether the call is given a stream. Copies and fills that are not use the default stream, and may block.
    pub fn takes_stream(&self) -> bool {
        self.stream.is_some()
    }
}

fn base_name(name: &str) -> &str {
    name.strip_suffix("_ptsz").or(name.strip_suffix("_ptds")).unwrap_or(name)
}

#[derive(Clone)]
struct Entry {
    class: Class,
    repeats: bool,
    reason: &'static str,
    meaning: &'static str,
    annotations: Annotations<'static>,
}

fn parse<const N: usize>(text: &'static str, families: [&'static [Signature]; N]) -> [Vec<Row>; N] {
    let mut resolver = Resolver { structs: FxHashMap::default() };
    let mut entries = FxHashMap::default();
    let (mut section, mut reason) = ("", "");
    let mut lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).peekable();
    while let Some(line) = lines.next() {
        if let Some(header) = line.strip_prefix('[') {
            (section, reason) = header.split_once(']').expect("a closing bracket");
            continue;
        }
        let mut words: Vec<&str> = line.split_whitespace().collect();
        while let Some(more) = lines.next_if(|line| line.starts_with(' ')) {
            words.extend(more.split_whitespace());
        }
        let (names, rest): (Vec<&str>, Vec<&str>) = words.iter().partition(|word| {
            ["cu", "CU", "__", "omp_"].iter().any(|prefix| word.starts_with(prefix)) && !word.contains('=')
        });
        let annotations: Annotations = rest.iter().filter_map(|word| word.split_once('=')).collect();
        let meaning = rest.iter().find(|word| !word.contains('=')).copied().unwrap_or("");
        let class = match section {
            "structs" => {
                resolver.structs.extend(names.into_iter().map(|name| (name, annotations.clone())));
                continue;
            }
            "replayed" | "replayed, counted" => Class::Replayed,
            "query" => Class::Query,
            "counted" => Class::Counted,
            "hand-written" => Class::HandWritten,
            "unsupported" => Class::Unsupported,
            _ => panic!("unknown section {section}"),
        };
        let entry = Entry { class, repeats: section.ends_with("counted"), reason: reason.trim(), meaning, annotations };
        for name in names {
            assert!(entries.insert(name, entry.clone()).is_none(), "{name} is in the table twice");
        }
    }
    let entry = |name| entries.get(base_name(name)).unwrap_or_else(|| panic!("{name} is missing from table.txt"));
    std::array::from_fn(|family| {
        let ids = (family as u16 * FAMILY..).map(CallId);
        ids.zip(families[family]).map(|(id, signature)| row(id, signature, entry(signature.name), &resolver)).collect()
    })
}

fn row(id: CallId, signature: &'static Signature, entry: &Entry, resolver: &Resolver) -> Row {
    let name = signature.name;
    let declared: Vec<Declared> = (0..)
        .zip(signature.params)
        .map(|(position, &(name, ty))| match ty {
            // A struct passed by value is recorded only if it fits its word.
            CType::Struct { size: 9.., .. } => (name, position * 8, false, &CType::Bytes(0)),
            _ => (name.trim_start_matches("r#"), position * 8, false, ty),
        })
        .collect();
    let fields = resolver.fields(&declared, &entry.annotations, |ty| default_annotation(entry.class, ty));

    let (verb, operands) = entry.meaning.trim_end_matches(')').split_once('(').unwrap_or((entry.meaning, ""));
    let operand = |operand: &str| match operand.parse() {
        Ok(number) => Operand::Number(number),
        Err(_) => {
            // Sibling calls that share a line may differ in a parameter's name.
            let position = fields.iter().position(|field| operand.split('|').any(|name| name == field.name));
            Operand::Field(position.unwrap_or_else(|| panic!("{name} has no argument {operand}")))
        }
    };
    Row {
        id,
        name,
        class: entry.class,
        verb: Verb::parse(verb),
        reason: entry.reason,
        per_thread: base_name(name) != name,
        repeats: entry.repeats,
        has_outputs: fields.iter().any(|f| matches!(f.shape.role, Role::Pointer { flow: Flow::Out | Flow::InOut, .. })),
        operands: operands.split(',').filter(|operand| !operand.is_empty()).map(operand).collect(),
        stream: fields.iter().position(|f| matches!(f.shape.role, Role::Handle(Kind::CUstream)) || f.name == "config"),
        args: Shape { size: declared.len() * 8, role: Role::structure(name, fields) },
    }
}

/// What an unannotated argument means. Calls that are not replayed have fewer pointers followed, since
/// nothing has checked whether those lead to one item or to none.
fn default_annotation(class: Class, ty: &CType) -> &'static str {
    let CType::Pointer { mutable, to } = ty else { return "" };
    match (mutable, to) {
        (false, CType::Char) => "text",
        (_, CType::Void | CType::Char) => "dropped",
        (false, _) if class == Class::Replayed => "in",
        (true, _) if class == Class::Replayed => "out",
        (true, CType::Int { .. } | CType::Float | CType::Address | CType::Handle(_)) if class != Class::Unsupported => {
            "out"
        }
        _ => "dropped",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table_words() -> impl Iterator<Item = &'static str> {
        include_str!("table.txt").lines().filter(|line| !line.starts_with(['#', '['])).flat_map(str::split_whitespace)
    }

    #[test]
    fn every_entry_point_has_a_row_and_every_row_an_entry_point() {
        assert_eq!(rows().count(), cuda::COUNT + MADE_UP.len() + omp::COUNT);
        for name in table_words().filter(|word| word.starts_with("cu") && !word.contains('=')) {
            assert!(rows().any(|row| row.name == name), "{name} is not an entry point");
        }
    }

    #[test]
    fn ids_do_not_move() {
        let names = rows().take(723).flat_map(|row| row.name.bytes());
        assert_eq!(Digest::of(&names.collect::<Vec<u8>>()).to_string(), "4ca83423645ed688cda9dc184c210777");
    }

    #[test]
    fn replayed_calls_drop_only_what_the_table_says() {
        fn check(call: &str, field: &str, shape: &Shape) {
            match &shape.role {
                Role::Dropped => assert!(
                    table_words().any(|word| word.starts_with(&format!("{field}=")) && word.contains("dropped")),
                    "{call}: the pointer {field} needs an annotation"
                ),
                Role::Pointer { to, .. } => check(call, field, to),
                _ => shape.fields().iter().for_each(|field| check(call, field.name, &field.shape)),
            }
        }
        for row in rows().filter(|row| row.class == Class::Replayed) {
            check(row.name, "", &row.args);
            let floats = row.args.fields().iter().any(|field| matches!(field.shape.role, Role::Float));
            assert!(!floats, "{}: replay passes integer words only", row.name);
        }
    }

    #[test]
    fn variants_share_their_row() {
        let row = cuda::id::cuMemcpyHtoD_v2_ptds.row().unwrap();
        assert_eq!((row.short_name(), row.per_thread, row.class), ("cuMemcpyHtoD", true, Class::Replayed));
        assert!(rows().all(|row| (row.class == Class::Unsupported) != row.reason.is_empty()));
    }
}
