//! An installed offtrace records and replays with nothing else around it.

use crate::prelude::*;
use std::path::Path;
use std::process::Command;

/// Records and replays with this `offtrace`, an empty `PATH` and a home that cannot be written, in every way.
fn works_alone(offtrace: &Path) -> Result<()> {
    let mut gpu = Sandbox::new(offtrace)?;
    gpu.set("LD_LIBRARY_PATH", built::driver_folder()?);
    gpu.set("TMPDIR", gpu.path(""));
    [("PATH", ""), ("HOME", "/proc"), ("XDG_CACHE_HOME", "")].iter().for_each(|(name, value)| gpu.set(name, value));
    gpu.record("", "wild_write")?;
    run(&mut gpu.bare("wild_write")?)?;
    let folders = [gpu.shim()?.with_file_name(""), built::driver_folder()?];
    let by_name = [("LD_PRELOAD", "libofftrace.so".into()), ("LD_LIBRARY_PATH", std::env::join_paths(folders)?)];
    run(gpu.bare("wild_write")?.envs(by_name))?;
    assert_eq!(gpu.traces().len(), 3);
    let expected = json!({"outcome": "fault", "culprit": {"kernel": "scatter", "launch": 7}});
    gpu.traces().iter().try_for_each(|name| check(&gpu.replay(name)?, expected.clone()))
}

fn cargo() -> Command {
    let mut cargo = Command::new("cargo");
    // From a shared folder, Cargo would take another revision's build for this one's.
    cargo.current_dir(built::repository()).env_remove("CARGO_TARGET_DIR");
    cargo
}

#[test]
fn the_binary_alone_is_enough_even_in_a_folder_with_spaces() -> Result<()> {
    let prefix = gpu()?;
    fs::create_dir(prefix.path("my tools"))?;
    run(prefix.command("cp").arg(built::offtrace()).arg("my tools"))?.succeeded()?;
    works_alone(&prefix.path("my tools/offtrace"))
}

#[test]
fn the_shim_is_not_unpacked_where_others_can_write() -> Result<()> {
    let gpu = gpu()?;
    run(gpu.command("mkdir").args(["-p", "-m", "777", ".cache/offtrace"]))?.succeeded()?;
    let shim = run(gpu.tool("shim").env("TMPDIR", gpu.path("")))?.succeeded()?.out;
    assert!(shim.ends_with("libofftrace.so\n") && !shim.contains(".cache"), "{shim}");
    Ok(())
}

#[test]
#[ignore = "builds the committed sources afresh, which takes minutes"]
fn cargo_install_from_git_gives_a_working_tool() -> Result<()> {
    let (prefix, url) = (gpu()?, format!("file://{}", built::repository().display()));
    run(cargo().args(["install", "--git", &url, "--root"]).arg(prefix.path("")))?.succeeded()?;
    works_alone(&prefix.path("bin/offtrace"))
}

#[test]
#[ignore = "makes a release build with zig, which takes minutes"]
fn the_tarball_works_and_needs_only_glibc_2_17() -> Result<()> {
    let made = run(cargo().args(["xtask", "dist"]))?.succeeded()?.out;
    let (prefix, tarball) = (gpu()?, made.lines().last().context("no tarball was named")?);
    run(prefix.command("tar").args(["-xf", tarball, "--strip-components=1"]))?.succeeded()?;
    for file in ["bin/offtrace", "lib/libofftrace.so"] {
        let symbols = run(prefix.command("objdump").args(["-T", file]))?.succeeded()?.out;
        let minor = |version: &str| version.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok();
        assert!((Some(2)..=Some(17)).contains(&symbols.split("GLIBC_2.").filter_map(minor).max()), "{symbols}");
    }
    for file in [
        "bash-completion/completions/offtrace",
        "zsh/site-functions/_offtrace",
        "fish/vendor_completions.d/offtrace.fish",
    ] {
        says(fs::read_to_string(prefix.path("share").join(file))?, "until-failure");
    }
    assert_eq!(Sandbox::new(&prefix.path("bin/offtrace"))?.shim()?, prefix.path("lib/libofftrace.so"));
    works_alone(&prefix.path("bin/offtrace"))
}
