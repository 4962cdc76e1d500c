//! The device code that only one of two runs loads.

use super::Change;
use crate::words;
use calls::content::{Content, Digest};
use calls::op::{Op, Verb};
use format::{Call, Trace, text};
use rustc_hash::FxHashSet;

type Load = (Digest, Content, Call);

/// The first load of each image of one run.
#[derive(Default)]
pub(super) struct Loads {
    in_order: Vec<Load>,
    digests: FxHashSet<Digest>,
}

impl Loads {
    pub fn see(&mut self, call: &Call) {
        if call.row.verb == Verb::Load
            && let Op::Load { image, .. } = call.view().op()
            && let Some(content) = Content::decode_image(image.pointee())
            && self.digests.insert(Digest::of(image.pointee()))
        {
            self.in_order.push((Digest::of(image.pointee()), content, call.clone()));
        }
    }
}

/// Pairs the images that differ in the order in which they were loaded, since a rebuilt one keeps its place.
pub(super) fn changes(traces: [&Trace; 2], loads: [&Loads; 2]) -> Vec<Change> {
    let [mut only_good, mut only_bad] = [0, 1].map(|side| {
        let own = loads[side].in_order.iter().filter(move |load| !loads[1 - side].digests.contains(&load.0));
        own.map(move |load| describe(traces[side], load))
    });
    let next = || match (only_good.next(), only_bad.next()) {
        (None, None) => None,
        (good, bad) => Some(Change { what: "image".into(), good, bad }),
    };
    std::iter::from_fn(next).collect()
}

fn describe(trace: &Trace, (digest, content, call): &Load) -> String {
    let bytes = trace.content(content).ok().flatten().unwrap_or_default();
    let targets = words::list(images::code(&bytes).iter().map(|code| code.target.to_string()));
    let targets = if targets.is_empty() { targets } else { format!(" for {targets}") };
    let library = words::library(trace, call).map_or("an unknown library", words::file_name);
    format!(
        "{}{targets} from {library} (call {}, hash {:.8})",
        text::size(content.len()),
        call.index,
        digest.to_string()
    )
}
