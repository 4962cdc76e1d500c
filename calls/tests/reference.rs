//! `docs/calls.md` is generated from the call table, so that it cannot promise what the table does not.

use offtrace_calls::op::Verb;
use offtrace_calls::shape::{Role, Shape};
use offtrace_calls::{CallId, Class, Row, rows};
use std::collections::{BTreeMap, BTreeSet};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/calls.md");
const REWRITE: &str = "OFFTRACE_REWRITE_DOCS";

const OPENING: &str = "\
# Calls

<!-- Generated from the call table by calls/tests/reference.rs. Do not edit. -->

What offtrace does with each entry point of the CUDA driver and of LLVM's offload runtime. Programs that use the CUDA
runtime or a library are recorded as the driver calls that those make.

- **Replayed**: recorded, and made again in a replay.
- **Recorded**: in the trace, and skipped by a replay, which does not need it.
- **Counted**: recorded when its answer is new to the thread, and otherwise only counted. A replay skips it.
- **Passed on**: not in the trace.
- **Stops a replay**: recorded. Unless it failed in the recording, a replay ends there with exit status 2.

A row covers the per-thread forms (`_ptsz`, `_ptds`). Version 1 is the plain name, and version 2 is the name with `_v2`.
`cuda.h` renames calls, so `cuMemAlloc` in a program is version 2. An entry point that is not listed is passed on;
see [limits.md](limits.md).

| Entry point | Versions | Treatment |
|---|---|---|
";

/// The name that programmers write, and the number in its `_v` suffix.
fn name_and_version(row: &Row) -> (&'static str, u8) {
    // OpenMP's short names are those of older entry points, which have no hooks.
    let name = if matches!(row.verb, Verb::Offload(_)) { row.name } else { row.short_name() };
    let version = row.name[name.len()..].split('_').find_map(|suffix| suffix.strip_prefix('v')?.parse().ok());
    (name, version.unwrap_or(1))
}

/// The fields, at any depth, that a replay can follow only with certain values.
fn restricted(shape: &Shape) -> BTreeSet<String> {
    match &shape.role {
        Role::Pointer { to, .. } => restricted(to),
        Role::Struct { name, fields, .. } => {
            let holder = if name.starts_with("CU") { format!("{name}.") } else { String::new() };
            let own = fields.iter().filter(|field| field.only.is_some());
            let own = own.map(|field| format!("`{holder}{}`", field.name));
            own.chain(fields.iter().flat_map(|field| restricted(&field.shape))).collect()
        }
        _ => BTreeSet::new(),
    }
}

fn treatment(row: &Row) -> String {
    match row.class {
        Class::Replayed if matches!(row.verb, Verb::Offload(_)) => {
            "Replayed; on an NVIDIA GPU, through the driver calls under it".into()
        }
        Class::Replayed if row.verb.is_poll() => "Replayed as a wait; \"not ready\" is only counted".into(),
        Class::Replayed if row.repeats => "Replayed; repeats are only counted".into(),
        Class::Replayed => match Vec::from_iter(restricted(&row.args)).join(" or ") {
            fields if fields.is_empty() => "Replayed".into(),
            fields => format!("Replayed; some values of {fields} stop a replay"),
        },
        Class::Query if row.verb == Verb::Share => "Recorded; what others write to that memory is not".into(),
        Class::Query => "Recorded".into(),
        Class::Counted => "Counted".into(),
        Class::HandWritten => "Passed on".into(),
        Class::Unsupported => format!("Stops a replay: {}", row.reason),
    }
}

fn page() -> String {
    let mut lines: BTreeMap<(&str, String), BTreeSet<u8>> = BTreeMap::new();
    for row in rows().filter(|row| ![CallId::HOST_FUNCTION, CallId::HELD_UP].contains(&row.id)) {
        let (name, version) = name_and_version(row);
        lines.entry((name, treatment(row))).or_default().insert(version);
    }
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_key(|((name, _), versions)| (!name.starts_with("cu"), name.to_lowercase(), versions.clone()));
    lines.into_iter().fold(OPENING.to_owned(), |page, ((name, treatment), versions)| {
        let versions = Vec::from_iter(versions.iter().map(u8::to_string)).join(", ");
        page + &format!("| `{name}` | {versions} | {treatment} |\n")
    })
}

#[test]
fn the_page_of_calls_is_up_to_date() {
    let page = page();
    if std::env::var_os(REWRITE).is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    let committed = std::fs::read_to_string(PAGE).unwrap_or_default();
    assert!(
        committed == page,
        "docs/calls.md differs from the call table. Rewrite it with:\n    \
         {REWRITE}=1 cargo test -p offtrace-calls --test reference"
    );
}
