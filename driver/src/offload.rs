//! LLVM's offload runtime, libomptarget: telling its version, and finding one to replay with.

use object::{Object, ObjectSymbol, ReadCache};
use std::path::{Path, PathBuf};

/// Names the runtime to replay with, where the search does not find it.
pub const VARIABLE: &str = "OFFTRACE_LIBOMPTARGET";

/// The LLVM release that a libomptarget is from. `None` for any runtime whose interface is not known to be LLVM's:
/// older releases and some vendors export the same names with other arguments.
pub fn version(path: &Path) -> Option<u32> {
    let path = path.canonicalize().ok()?;
    let suffix = path.file_name()?.to_str()?.strip_prefix("libomptarget.so")?;
    let cache = ReadCache::new(std::fs::File::open(&path).ok()?);
    let file = object::File::parse(&cache).ok()?;
    let has = |name| file.dynamic_symbols().any(|symbol| symbol.is_definition() && symbol.name() == Ok(name));
    let is_vendors = has("__tgt_create_interop") || has("__tgt_get_interop_property");
    if is_vendors || !has("__tgt_set_info_flag") {
        return None;
    }
    // The file has had the release in its name since LLVM 15.
    let named =
        suffix.strip_prefix('.').and_then(|number| number.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
    let unnamed = || (!has("__tgt_target_kernel")).then(|| if has("__tgt_interop_init") { 14 } else { 13 });
    named.or_else(unnamed).filter(|version| calls::omp::VERSIONS.contains(version))
}

/// This machine's runtimes with their versions, in order of preference.
pub fn installed() -> Vec<(PathBuf, Option<u32>)> {
    let with_version = |path: PathBuf| (path.clone(), version(&path));
    if let Some(chosen) = std::env::var_os(VARIABLE).filter(|chosen| !chosen.is_empty()) {
        return vec![with_version(chosen.into())];
    }
    let list = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_named = |path: &PathBuf, prefix| {
        path.file_name().and_then(|name| name.to_str()).is_some_and(|name| name.starts_with(prefix))
    };
    let variable = |name| {
        std::env::split_paths(&std::env::var_os(name).unwrap_or_default())
            .filter(|folder| folder.is_absolute())
            .collect::<Vec<_>>()
    };
    let packaged =
        ["/usr/lib", "/usr/lib64"].into_iter().flat_map(|lib| list(lib.as_ref())).filter(|path| is_named(path, "llvm"));
    let prefixes = variable("PATH")
        .into_iter()
        .filter_map(|bin| Some(bin.parent()?.to_owned()))
        .chain(packaged)
        .chain(["/opt/rocm/llvm".into()]);
    let folders = prefixes.flat_map(|prefix| ["lib", "lib64", arch::LLVM_LIBRARIES].map(|lib| prefix.join(lib)));
    let folders = variable("LD_LIBRARY_PATH").into_iter().chain(folders).chain([arch::MULTIARCH_LIBRARIES.into()]);
    let mut found: Vec<PathBuf> = Vec::new();
    for path in folders
        .flat_map(|folder| list(&folder))
        .filter(|path| is_named(path, "libomptarget.so"))
        .flat_map(|path| path.canonicalize())
    {
        if !found.contains(&path) {
            found.push(path);
        }
    }
    found.into_iter().map(with_version).collect()
}
