//! Reads NVIDIA's headers and rewrites the generated half of the call table.

use anyhow::{Context, Result, bail};
use clang::{Clang, Entity, EntityKind, Index, Type, TypeKind, Unsaved};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const HEADERS: [&str; 5] = ["cuda.h", "cudaProfiler.h", "cudaGL.h", "cudaEGL.h", "cudaVDPAU.h"];
const INTEGER_HANDLES: [&str; 4] =
    ["CUmemGenericAllocationHandle", "CUtexObject", "CUsurfObject", "CUgraphConditionalHandle"];
const BANNER: &str = "// Generated from NVIDIA's headers by `cargo xtask signatures`. Do not edit.\n";

/// Rewrites the files in `out` from the headers in `include`. Calls keep their ids, and new ones are appended.
pub fn regenerate(include: &Path, out: &Path) -> Result<()> {
    let clang = Clang::new().map_err(anyhow::Error::msg).context("libclang is needed to read the headers")?;
    let index = Index::new(&clang, false, true);
    let source: String = HEADERS.iter().map(|header| format!("#include <{header}>\n")).collect();
    let unit = index
        .parser("all.c")
        .unsaved(&[Unsaved::new("all.c", format!("#include <vdpau/vdpau.h>\n{source}"))])
        .arguments(&["-D__CUDA_API_VERSION_INTERNAL", &format!("-I{}", include.display())])
        .parse()?;
    if let Some(problem) =
        unit.get_diagnostics().iter().find(|d| d.get_severity() > clang::diagnostic::Severity::Warning)
    {
        bail!("the headers do not parse: {}", problem.get_text());
    }

    let mut types = Types::default();
    let mut calls = previous_calls(&out.join("signatures.rs"));
    let mut results = String::new();
    for entity in unit.get_entity().get_children() {
        let name = entity.get_name().unwrap_or_default();
        if entity.get_kind() == EntityKind::FunctionDecl && name.starts_with("cu") {
            let signature = types.signature(&name, entity)?;
            match calls.iter_mut().find(|known| known.starts_with(&format!("{name}("))) {
                Some(known) => *known = signature,
                None => calls.push(signature),
            }
        } else if entity.get_kind() == EntityKind::EnumDecl && name == "cudaError_enum" {
            for case in entity.get_children() {
                let (value, _) = case.get_enum_constant_value().context("a result has no value")?;
                results += &format!("    {} = {value},\n", case.get_name().unwrap_or_default());
            }
        }
    }

    let calls: String = calls.iter().enumerate().map(|(id, call)| format!("{id} {call}\n")).collect();
    let signatures = format!(
        "/// Passes the id, name and parameters of every driver entry point to the macro `$then`.\n\
         #[macro_export]\nmacro_rules! cuda_signatures {{ ($then:ident) => {{ $then! {{\n{calls}}} }} }}\n"
    );
    let handles: String = types.handles.iter().map(|handle| format!("    {handle}\n")).collect();
    let structs: String = types.structs.into_values().collect();
    std::fs::write(out.join("signatures.rs"), format!("{BANNER}{signatures}"))?;
    std::fs::write(out.join("types.in"), format!("{BANNER}handles! {{\n{handles}}}\nstructs! {{\n{structs}}}\n"))?;
    std::fs::write(out.join("results.in"), format!("{BANNER}results! {{\n{results}}}\n"))?;
    Ok(())
}

fn previous_calls(path: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let numbered = text.lines().filter_map(|line| line.split_once(' ')).filter(|(id, _)| id.parse::<u16>().is_ok());
    numbered.map(|(_, call)| call.to_owned()).collect()
}

/// The handles and structs that the signatures mention.
#[derive(Default)]
struct Types {
    handles: BTreeSet<String>,
    structs: BTreeMap<String, String>,
}

impl Types {
    fn signature(&mut self, name: &str, function: Entity) -> Result<String> {
        let mut params = Vec::new();
        for param in function.get_arguments().unwrap_or_default() {
            let name = param.get_name().context("a parameter has no name")?;
            let escape = if ["type", "fn", "mod"].contains(&name.as_str()) { "r#" } else { "" };
            params.push(format!("{escape}{name}: {}", self.rust(param.get_type().context("untyped parameter")?)?));
        }
        Ok(format!("{name}({});", params.join(", ")))
    }

    fn rust(&mut self, ty: Type) -> Result<String> {
        let written = ty.get_display_name().replace("const ", "");
        if written == "CUdeviceptr" {
            return Ok("CUdeviceptr".into());
        }
        let canonical = ty.get_canonical_type();
        let opaque = canonical
            .get_pointee_type()
            .is_some_and(|to| to.get_kind() == TypeKind::Record && to.get_sizeof().is_err());
        if (opaque && !written.contains('*')) || INTEGER_HANDLES.contains(&written.as_str()) {
            self.handles.insert(written.clone());
            return Ok(written);
        }
        let bits = canonical.get_sizeof().unwrap_or(0) * 8;
        Ok(match canonical.get_kind() {
            TypeKind::Pointer => {
                let to = ty.get_pointee_type().or(canonical.get_pointee_type()).context("a pointer to nothing")?;
                match to.get_canonical_type().get_kind() {
                    TypeKind::FunctionPrototype => "Callback".into(),
                    // A struct that points to its own kind cannot be described by a constant.
                    _ if tag(to.get_canonical_type())
                        .is_some_and(|name| self.structs.get(&name) == Some(&String::new())) =>
                    {
                        "*mut Void".into()
                    }
                    _ => format!("*{} {}", if to.is_const_qualified() { "const" } else { "mut" }, self.rust(to)?),
                }
            }
            TypeKind::Void => "Void".into(),
            TypeKind::CharS | TypeKind::CharU => "Char".into(),
            TypeKind::Float => "f32".into(),
            TypeKind::Enum => "u32".into(),
            TypeKind::ConstantArray => format!("[u8; {}]", bits / 8),
            TypeKind::Record => self.record(canonical)?,
            _ if canonical.is_signed_integer() => format!("i{bits}"),
            _ if canonical.is_integer() => format!("u{bits}"),
            _ => bail!("no Rust type for {written}"),
        })
    }

    fn record(&mut self, ty: Type) -> Result<String> {
        let name = tag(ty).with_context(|| format!("{} has no name", ty.get_display_name()))?;
        if !self.structs.contains_key(&name) {
            self.structs.insert(name.clone(), String::new());
            let mut fields = Vec::new();
            self.flatten(ty, "", 0, false, &mut fields)?;
            let line = format!("    {name} {} {{ {} }}\n", ty.get_sizeof()?, fields.join(", "));
            self.structs.insert(name.clone(), line);
        }
        Ok(name)
    }

    /// Lists a record's fields, with those of its unions and unnamed structs under dotted names.
    fn flatten(&mut self, record: Type, prefix: &str, base: usize, shared: bool, out: &mut Vec<String>) -> Result<()> {
        let shared = shared || is_union(record);
        for field in record.get_fields().unwrap_or_default() {
            let name = field.get_name().filter(|name| !name.contains(' ')).unwrap_or_default();
            let ty = field.get_type().context("untyped field")?;
            let (canonical, offset) = (ty.get_canonical_type(), base + field.get_offset_of_field()? / 8);
            if name.starts_with("reserved") || name == "pad" {
                continue;
            }
            if canonical.get_kind() == TypeKind::Record && (is_union(canonical) || tag(canonical).is_none()) {
                let prefix = if name.is_empty() { prefix.into() } else { format!("{prefix}{name}.") };
                self.flatten(canonical, &prefix, offset, shared, out)?;
            } else {
                let union = if shared { " in union" } else { "" };
                out.push(format!("\"{prefix}{name}\" @ {offset}{union}: {}", self.rust(ty)?));
            }
        }
        Ok(())
    }
}

fn is_union(ty: Type) -> bool {
    ty.get_declaration().is_some_and(|declaration| declaration.get_kind() == EntityKind::UnionDecl)
}

fn tag(ty: Type) -> Option<String> {
    let name = ty.get_declaration()?.get_name().filter(|name| !name.contains(' '))?;
    Some(name.trim_end_matches("_st").trim_end_matches("_union").to_owned())
}
