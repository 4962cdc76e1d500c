//! Images that do or do not fit the device.

use crate::prelude::*;

/// Holds sm_80 and compute_80.
const OLD: &[u8] = include_bytes!("../../../images/tests/kernels/lz4.fatbin");
/// Holds those, sm_90a and sm_100f.
const NEW: &[u8] = include_bytes!("../../../images/tests/kernels/zstd.fatbin");

fn used(image: &[u8], library: &str, launches: bool) -> Trace {
    let mut script = Script::started();
    script.within(library);
    let (module, kernel) = (script.load(image), script.kernel(if launches { "mixed" } else { "other" }, &[]));
    script.function(module, "mixed", kernel);
    script.pass()
}

#[test]
fn old_ptx_is_flagged_only_where_the_user_can_and_should_rebuild() {
    let found = finds(&used(OLD, "/opt/libsolver.so", true), &["architecture-mismatch"]);
    says(&found[0], &["libsolver.so holds code for sm_80 and compute_80 only", "just in time", "--offload-arch=sm_90"]);
    finds(&used(NEW, "/opt/libsolver.so", true), &[]);
    finds(&used(OLD, "/opt/libsolver.so", false), &[]);
    finds(&used(OLD, "/opt/libcufft.so.11", true), &[]);
    finds(&used(b".version 7.0\n.target sm_52\n\0", "/opt/libsolver.so", true), &[]);
}

/// A device that is older than all the code asks for a kernel, and gets this answer.
fn refused(status: Status) -> Script {
    let mut script = Script::started();
    script.set("device.0.architecture", "75");
    script.within("/opt/libsolver.so");
    let module = script.load(OLD);
    script.function(module, "mixed", 1);
    script.fails(status);
    script
}

#[test]
fn a_kernel_without_code_is_flagged_even_if_the_program_ignores_the_error() {
    for status in [Status::CUDA_ERROR_NO_BINARY_FOR_GPU, Status::CUDA_ERROR_NOT_FOUND] {
        says(&finds(&refused(status).pass(), &["architecture-mismatch"])[0], &["is sm_75", "code=sm_75"]);
    }
}

#[test]
fn a_library_may_try_another_image_or_survey_its_kernels() {
    for (place, name) in [(Some("/opt/libsolver.so"), "mixed"), (None, "other")] {
        let mut script = refused(Status::CUDA_ERROR_NO_BINARY_FOR_GPU);
        place.into_iter().for_each(|library| script.within(library));
        let module = script.load(b".target sm_75\0");
        script.function(module, name, 1);
        finds(&script.pass(), &[]);
    }
}

#[test]
fn a_misspelt_kernel_is_no_mismatch() {
    let mut script = Script::started();
    let module = script.load(NEW);
    script.function(module, "mixd", 1);
    script.fails(Status::CUDA_ERROR_NOT_FOUND);
    finds(&script.pass(), &[]);
}

#[test]
fn ptx_that_the_driver_cannot_compile_is_a_mismatch() {
    let mut script = Script::started();
    script.load(OLD);
    script.fails(Status::CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    says(&finds(&script.end(Ending::Exited(1)), &["architecture-mismatch"])[0], &["cannot compile that PTX"]);
}
