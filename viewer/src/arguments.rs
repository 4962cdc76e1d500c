//! A call's arguments as names and values, with each kernel parameter decoded by its type.

use analysis::activity;
use analysis::arguments::{self, UNKNOWN, is_blanked, number, parameter_types, signed};
use analysis::words::cut;
use calls::Address;
use calls::omp::{Construct, Map, map};
use calls::op::{Launch, Work};
use format::{Call, Trace};
use serde_json::Value as Json;

/// Longer values are cut, and longer lists and structs show this many items.
const MAX_VALUE: usize = 160;
pub const MAX_ITEMS: usize = 64;

pub struct Argument {
    pub name: String,
    pub value: String,
    /// What the value would point to, if it can be a pointer.
    pub address: Option<Address>,
    /// It is a word of a struct whose layout is not known, so it is worth showing only if it points somewhere.
    pub guessed: bool,
}

/// The arguments that the driver was given.
pub fn of_call(trace: &Trace, call: &Call) -> Vec<Argument> {
    let mut arguments = Vec::new();
    arguments::to_json(trace, call).iter().for_each(|(name, value)| flatten(name, value, &mut arguments));
    if let Some(Work::Kernel(_)) = call.view().op().work() {
        // The parameters and the grid are shown in better forms.
        let is_shown =
            |name: &str| ["kernelParams", "extra", "DimX", "DimY", "DimZ"].iter().any(|end| name.ends_with(end));
        arguments.retain(|argument| !is_shown(&argument.name));
    } else if call.view().construct().is_some() {
        arguments.retain(|argument| argument.name != "location" && !argument.name.starts_with("maps"));
    }
    arguments
}

fn flatten(name: &str, value: &Json, out: &mut Vec<Argument>) {
    let value = match value {
        Json::Null => return,
        Json::Object(fields) => {
            return fields.iter().for_each(|(field, value)| flatten(&format!("{name}.{field}"), value, out));
        }
        Json::Array(items) => {
            items
                .iter()
                .take(MAX_ITEMS)
                .enumerate()
                .for_each(|(at, item)| flatten(&format!("{name}[{at}]"), item, out));
            if items.len() <= MAX_ITEMS {
                return;
            }
            format!("{} more items", items.len() - MAX_ITEMS)
        }
        Json::String(text) => cut(text, MAX_VALUE),
        other => other.to_string(),
    };
    let address = value.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok()).map(Address);
    out.push(Argument { name: name.to_owned(), value, address, guessed: false });
}

/// The first things that a construct maps, each under its clause.
pub fn of_construct(trace: &Trace, construct: &Construct) -> Vec<Argument> {
    let argument = |map: &Map| {
        let (name, bytes) =
            (map.variable().map_or_default(|name| cut(name, MAX_VALUE) + " "), map.range().end - map.range().start);
        let value = match bytes {
            0 if map.has(map::LITERAL) && is_blanked(trace) && map.base.0 == 0 => format!("{name}= {UNKNOWN}"),
            0 if map.has(map::LITERAL) => format!("{name}= {}", map.base),
            0 => format!("{name}at {}", map.begin),
            _ => format!("{name}{} at {}", format::text::size(bytes), map.begin),
        };
        // A map without a size is a pointer into what another construct mapped.
        let address = (bytes == 0 && !map.has(map::LITERAL)).then_some(map.begin);
        Argument { name: map.clause().into(), value, address, guessed: false }
    };
    construct.all_maps().take(MAX_ITEMS).map(argument).collect()
}

/// A kernel's parameters, each under its position, and its type if the kernel's name tells it.
pub fn of_kernel(trace: &Trace, launch: &Launch) -> Vec<Argument> {
    let whole = || std::iter::once(0..launch.params.len()).collect();
    let layout: Vec<_> = trace.layout(launch.kernel).map_or_else(whole, Iterator::collect);
    let name = trace.kernel_name(launch.kernel);
    let types = Some(parameter_types(&name)).filter(|types| types.len() == layout.len()).unwrap_or_default();
    let mut arguments = Vec::new();
    for (position, place) in layout.into_iter().enumerate() {
        let bytes = launch.params.get(place.clone()).unwrap_or_default();
        let ty = types.get(position).copied().unwrap_or_default();
        let name = format!("{position} {:.32}", activity::unqualified(ty));
        let word = |bytes: &[u8]| bytes.try_into().ok().map(|bytes| Address(u64::from_le_bytes(bytes)));
        // Without data, all that is left of a parameter is its pointers.
        let is_known = !is_blanked(trace) || (bytes.len() == 8 && number(bytes) != 0);
        let value = if is_known { decode(ty, bytes) } else { UNKNOWN.into() };
        arguments.push(Argument { name, value, address: word(bytes), guessed: false });
        for at in (0..bytes.len()).filter(|at| bytes.len() > 8 && (place.start + at).is_multiple_of(8)) {
            let Some(address) = bytes.get(at..at + 8).and_then(word) else { break };
            let (name, value) = (format!("{position} +{at}"), address.to_string());
            arguments.push(Argument { name, value, address: Some(address), guessed: true });
        }
    }
    arguments
}

fn decode(ty: &str, bytes: &[u8]) -> String {
    match (ty, bytes.len()) {
        ("float", 4) => format!("{:?}", f32::from_bits(number(bytes) as u32)),
        ("double", 8) => format!("{:?}", f64::from_bits(number(bytes))),
        ("bool", 1) => (bytes != [0]).to_string(),
        ("char" | "signed char" | "short" | "int" | "long" | "long long", 1..=8) => {
            signed(number(bytes), bytes.len()).to_string()
        }
        (_, 1..=8) if ty.starts_with("unsigned") && !ty.contains('*') => number(bytes).to_string(),
        (_, 1..=8) => format!("{:#x}", number(bytes)),
        _ => {
            let words: Vec<String> = bytes.chunks(4).take(4).map(|word| format!("{:x}", number(word))).collect();
            format!("{{{}{}}} {} B", words.join(" "), if bytes.len() > 16 { " …" } else { "" }, bytes.len())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_read_by_their_types() {
        assert_eq!(decode("float", &2.5f32.to_le_bytes()), "2.5");
        assert_eq!(decode("int", &(-3i32).to_le_bytes()), "-3");
        assert_eq!(decode("unsigned int*", &4096u64.to_le_bytes()), "0x1000");
        assert_eq!(decode("Plan", &[1, 0, 0, 0, 2, 0, 0, 0, 255, 0, 0, 0]), "{1 2 ff} 12 B");
    }
}
