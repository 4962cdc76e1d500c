//! Builds the suite's CUDA programs.

use super::modified;
use crate::toolkit::nvcc;
use crate::tools::run;
use anyhow::Result;
use std::fs;
use std::path::Path;
use std::time::SystemTime;

/// A test program's source can ask for more options on a line that starts with this.
const OPTIONS: &str = "// nvcc:";

/// Copies a folder's files, and builds each CUDA program whose source or headers have changed. What is left of a
/// deleted source goes, since the suite finds its checks by listing the folder.
pub fn pack(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    let files =
        |folder| anyhow::Ok(fs::read_dir(folder)?.flatten().map(|entry| entry.path()).filter(|path| path.is_file()));
    for packed in files(to)? {
        let source = from.join(packed.file_name().unwrap_or_default());
        if !source.exists() && !source.with_extension("cu").exists() {
            fs::remove_file(packed)?;
        }
    }
    for source in files(from)? {
        let copy = to.join(source.file_name().unwrap_or_default());
        fs::copy(&source, &copy)?;
        let program = copy.with_extension("");
        if source.extension().is_some_and(|own| own == "cu") && modified(&program) < changed(&source) {
            build(&source, from, &program)?;
        }
    }
    Ok(())
}

/// When a source, or a file that it includes in quotes, was last modified.
fn changed(source: &Path) -> Option<SystemTime> {
    let text = fs::read_to_string(source).ok()?;
    let included = text.lines().filter_map(|line| line.strip_prefix("#include \"")?.split('"').next());
    included.map(|name| changed(&source.with_file_name(name))).fold(modified(source), Option::max)
}

fn build(source: &Path, folder: &Path, program: &Path) -> Result<()> {
    println!("Building {}", source.display());
    let text = fs::read_to_string(source)?;
    let options: Vec<&str> =
        text.lines().filter_map(|line| line.strip_prefix(OPTIONS)).flat_map(str::split_whitespace).collect();
    let mut nvcc = nvcc()?;
    if !options.iter().any(|option| option.starts_with("-gencode")) {
        nvcc.arg("-arch=sm_90");
    }
    nvcc.args(["-O2", "-lineinfo", "-std=c++17", "-Xcompiler", "-g1"]).args(&options);
    nvcc.arg("-Xcompiler").arg(format!("-ffile-prefix-map={}=.", folder.display()));
    run(nvcc.current_dir(folder).arg(source.file_name().unwrap_or_default()).arg("-o").arg(program))
}
