//! Builds the shim so that the binary can carry it, which makes `cargo install` the whole installation.

use std::env::var;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let (out, target) = (PathBuf::from(var("OUT_DIR").unwrap()), var("TARGET").unwrap());
    // One folder for all profiles, beside theirs: the shim is always optimised, so there is no need to build it twice.
    let profile = out.ancestors().find(|folder| folder.join(".cargo-lock").exists());
    let folder = profile.and_then(|profile| profile.parent()).unwrap_or(&out).join("embedded");
    let status = Command::new(var("CARGO").unwrap())
        .args(["build", "--package", "offtrace-shim", "--profile", "shim", "--target", &target, "--target-dir"])
        .arg(&folder)
        // Under clippy these would lint the shim a second time, and fail this script with its warnings.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CLIPPY_ARGS")
        .status()
        .expect("cargo runs");
    assert!(status.success(), "the shim does not build");
    std::fs::copy(folder.join(target).join("shim/libofftrace.so"), out.join("libofftrace.so"))
        .expect("the shim was built");
    for source in ["arch", "calls", "channel", "driver", "images", "shim", "Cargo.lock", "Cargo.toml"] {
        println!("cargo::rerun-if-changed=../{source}");
    }
}
