//! The command line and the environment of an attempt's process.

use crate::plan::{Plan, Probe, file};
use crate::sanitizer;
use anyhow::Result;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::Command;

/// The recorded variables that govern loading, blocking, connections and team sizes.
/// A replay gets exactly the recorded values, so none of these may name a file.
const APPLIED_VARIABLES: [&str; 12] = [
    "OMP_NUM_TEAMS",
    "OMP_TEAMS_THREAD_LIMIT",
    "OMP_NUM_THREADS",
    "CUDA_MODULE_LOADING",
    "CUDA_MODULE_DATA_LOADING",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_DEVICE_MAX_COPY_CONNECTIONS",
    "CUDA_SCALE_LAUNCH_QUEUES",
    "CUDA_FORCE_PTX_JIT",
    "CUDA_FORCE_JIT",
    "CUDA_DISABLE_PTX_JIT",
];

/// `context` is the trace's.
pub fn for_attempt(context: &BTreeMap<String, String>, plan: &Plan) -> Result<Command> {
    let offtrace = std::env::current_exe()?;
    let mut command = match plan.probe {
        Probe::Sanitizer => sanitizer::command(&plan.file(file::SANITIZER), &offtrace),
        _ => Command::new(offtrace),
    };
    command.arg("attempt").arg(serde_json::to_string(plan)?);
    apply_variables(&mut command, context);
    // A shell that preloads the shim everywhere would otherwise record the replay.
    command.envs(std::env::var_os("LD_PRELOAD").map(|preload| ("LD_PRELOAD", without_shim(&preload))));
    // A runtime that cannot run a region must say so, where it would otherwise abort or do nothing.
    command.env_remove("OMP_TARGET_OFFLOAD");
    command.env_remove("CUDA_ENABLE_COREDUMP_ON_EXCEPTION").env_remove("CUDA_DEVICE_WAITS_ON_EXCEPTION");
    if plan.probe.dumps() {
        command.envs([("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1"), ("CUDA_ENABLE_USER_TRIGGERED_COREDUMP", "1")]);
        command.env("CUDA_COREDUMP_GENERATION_FLAGS", images::coredump::SMALL);
        command.env("CUDA_COREDUMP_FILE", plan.file(file::CORE)).env("CUDA_COREDUMP_PIPE", plan.file(file::PIPE));
    }
    Ok(command)
}

fn apply_variables(command: &mut Command, context: &BTreeMap<String, String>) {
    for name in APPLIED_VARIABLES {
        // No process can have had a value with a zero in it.
        match context.get(&format!("env.{name}")).filter(|value| !value.contains('\0')) {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

fn without_shim(preload: &OsStr) -> OsString {
    let libraries = preload.as_bytes().split(|byte| b": ".contains(byte));
    let is_shim = |library: &[u8]| {
        std::path::Path::new(OsStr::from_bytes(library))
            .file_name()
            .is_some_and(|name| name.as_bytes().starts_with(b"libofftrace"))
    };
    OsString::from_vec(libraries.filter(|library| !is_shim(library)).collect::<Vec<_>>().join(&b':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_listed_variables_get_their_recorded_values_whatever_those_are() {
        let recorded = [
            ("OMP_NUM_THREADS", "4,2"),
            ("OMP_NUM_TEAMS", " +8"),
            ("CUDA_FORCE_JIT", "1\0"),
            ("LD_LIBRARY_PATH", "/elsewhere"),
        ];
        let mut command = Command::new("offtrace");
        apply_variables(&mut command, &recorded.map(|(name, value)| (format!("env.{name}"), value.into())).into());
        let set: Vec<_> = command.get_envs().filter_map(|(name, value)| name.to_str().zip(value?.to_str())).collect();
        assert_eq!(set, [("OMP_NUM_TEAMS", " +8"), ("OMP_NUM_THREADS", "4,2")]);
        assert_eq!(command.get_envs().count(), APPLIED_VARIABLES.len());
    }

    #[test]
    fn other_preloaded_libraries_stay() {
        assert_eq!(without_shim("liba.so /opt/libofftrace.so:/opt/libb.so".as_ref()), "liba.so:/opt/libb.so");
    }
}
