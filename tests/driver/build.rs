//! Links the library as NVIDIA links theirs, so that a preloaded library cannot intercept its own references.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1,-Bsymbolic");
    println!("cargo::rerun-if-changed=build.rs");
}
