//! Builds and finds what a test runs: `offtrace`, the test driver, LLVM and the programs of `tests/programs`.

use crate::{Sandbox, missing, run};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// The way by which a program reaches the driver.
#[derive(Clone, Copy, Debug)]
pub enum Door {
    Linked,
    Dlsym,
    ProcAddress,
    /// `cuGetProcAddress`, asking for per-thread default streams.
    PerThread,
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the package is in a workspace")
}

/// The folder of the profile that this test was built in, with the workspace built too.
/// Only Cargo knows what is out of date, so a test binary that is run by hand takes what is there.
fn profile() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let own = std::env::current_exe().expect("the test has a path");
        let folder = own.ancestors().find(|folder| folder.join(".cargo-lock").exists());
        let folder = folder.expect("the test is in a target folder");
        if let Some(cargo) = std::env::var_os("CARGO") {
            let name = folder.file_name().filter(|&name| name != "debug").unwrap_or("dev".as_ref());
            let mut build = Command::new(cargo);
            build.current_dir(repository()).args(["build", "--workspace", "--quiet", "--profile"]).arg(name);
            // Cargo sets these for a test, and build scripts that watch them would run again.
            let own = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
            own.filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
                .for_each(|name| _ = build.env_remove(name));
            run(&mut build).and_then(crate::Ran::succeeded).expect("the workspace builds");
        }
        folder.into()
    })
}

pub fn offtrace() -> PathBuf {
    profile().join("offtrace")
}

/// The folder with `cc` and `lib` of a release of LLVM. `None`, having said so, if that is not installed.
pub fn llvm(version: u32) -> Result<Option<PathBuf>> {
    let folder = profile().with_file_name(format!("llvm/{version}"));
    if folder.join("cc").exists() {
        return Ok(Some(folder));
    }
    missing(&format!("LLVM {version}"));
    Ok(None)
}

/// The folder with `cuda.h`. `None`, having said so, if that is not installed.
pub fn cuda_headers() -> Option<PathBuf> {
    let folder = profile().with_file_name("cuda-headers/nvidia/cu13/include");
    if !folder.exists() {
        missing("cuda.h");
        return None;
    }
    Some(folder)
}

/// Open MPI's launcher, up to its number of ranks. `None`, having said so, if that is not installed.
pub fn mpirun() -> Option<&'static str> {
    let found = run(Command::new("mpirun").arg("--version")).inspect_err(|_| missing("mpirun"));
    found.is_ok().then_some("mpirun --allow-run-as-root --oversubscribe --host localhost:4 -n")
}

/// A folder that holds the test driver as `libcuda.so.1` and `libcuda.so`, and no other library.
pub fn driver_folder() -> Result<PathBuf> {
    let folder = profile().join("test-driver");
    std::fs::create_dir_all(&folder)?;
    for link in ["libcuda.so.1", "libcuda.so"].map(|name| folder.join(name)) {
        _ = std::os::unix::fs::symlink("../libtest_driver.so", &link);
        ensure!(link.exists(), "the test driver has not been built; run `cargo build --workspace`");
    }
    Ok(folder)
}

/// The program `tests/programs/NAME.c`, linked to the driver.
pub fn program(name: &str) -> Result<PathBuf> {
    program_through(name, Door::Linked)
}

pub fn program_through(name: &str, door: Door) -> Result<PathBuf> {
    let (option, libraries) = match door {
        Door::Linked => ("-DLINKED", &["-lcuda"][..]),
        Door::Dlsym => ("-DDLSYM", &[][..]),
        Door::ProcAddress => ("-DPROC_ADDRESS=0", &[][..]),
        Door::PerThread => ("-DPROC_ADDRESS=2", &[][..]),
    };
    compile(name, &format!("{door:?}/{name}"), &[&[option], libraries].concat())
}

/// `tests/programs/NAME.c` as a shared library.
pub fn library(name: &str) -> Result<PathBuf> {
    compile(name, &format!("lib{name}.so"), &["-shared", "-fPIC"])
}

fn compile(name: &str, output: &str, options: &[&str]) -> Result<PathBuf> {
    let (sources, output) = (repository().join("tests/programs"), profile().join("test-programs").join(output));
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    if modified(&output) <= std::fs::read_dir(&sources)?.flatten().filter_map(|file| modified(&file.path())).max() {
        let folder = output.parent().context("the output has a folder")?;
        std::fs::create_dir_all(folder)?;
        // Other tests may be building or running the same program.
        let scratch = tempfile::tempdir_in(folder)?;
        let fresh = scratch.path().join(name);
        let mut cc = Command::new("cc");
        cc.current_dir(sources).args(["-g", "-O1", "-Wall", &format!("{name}.c"), "-o"]).arg(&fresh);
        run(cc.arg("-L").arg(driver_folder()?).args(options).args(["-ldl", "-pthread"]))?.succeeded()?;
        std::fs::rename(fresh, &output)?;
    }
    Ok(output)
}

impl Sandbox {
    /// A sandbox whose GPU is the test driver. `tests/driver/src/knobs.rs` lists the variables that change it.
    pub fn with_test_driver() -> Result<Sandbox> {
        let mut sandbox = Sandbox::new(&offtrace())?;
        sandbox.set("LD_LIBRARY_PATH", driver_folder()?);
        Ok(sandbox)
    }
}
