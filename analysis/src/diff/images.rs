//! The device code that only one of two runs loads.

use super::Change;
use crate::walk::each_call;
use crate::words;
use calls::content::{Content, Digest};
use calls::op::{Op, Verb};
use format::{Call, Error, Trace, text};
use rustc_hash::FxHashSet;

/// Pairs the images that differ in the order in which they were loaded, since a rebuilt one keeps its place.
pub(super) fn changes(good: &Trace, bad: &Trace) -> Result<Vec<Change>, Error> {
    let ((good_loads, good_digests), (bad_loads, bad_digests)) = (loads(good)?, loads(bad)?);
    let mut only_good =
        good_loads.iter().filter(|load| !bad_digests.contains(&load.0)).map(|load| describe(good, load));
    let mut only_bad = bad_loads.iter().filter(|load| !good_digests.contains(&load.0)).map(|load| describe(bad, load));
    let next = || match (only_good.next(), only_bad.next()) {
        (None, None) => None,
        (good, bad) => Some(Change { what: "image".into(), good, bad }),
    };
    Ok(std::iter::from_fn(next).collect())
}

type Load = (Digest, Content, Call);

fn loads(trace: &Trace) -> Result<(Vec<Load>, FxHashSet<Digest>), Error> {
    let (mut loads, mut digests) = (Vec::new(), FxHashSet::default());
    each_call(trace, |call| {
        if call.row.verb == Verb::Load
            && let Op::Load { image, .. } = call.view().op()
            && let Some(content) = Content::decode_image(image.pointee())
            && digests.insert(Digest::of(image.pointee()))
        {
            loads.push((Digest::of(image.pointee()), content, call.clone()));
        }
    })?;
    Ok((loads, digests))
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
