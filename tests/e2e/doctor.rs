//! `doctor` passes a sound machine, and names what is wrong with any other.

use crate::prelude::*;

fn doctor(variable: &str, value: &str, options: &str) -> Result<Ran> {
    let mut gpu = gpu()?;
    gpu.set(variable, value);
    let ran = gpu.offtrace(&format!("doctor {options}"))?;
    assert_eq!(gpu.traces(), [""; 0]);
    Ok(ran)
}

#[test]
fn doctor_passes_a_sound_machine() -> Result<()> {
    let report = doctor("TEST_DRIVER_DEVICES", "2", "--json")?.succeeded()?.json()?;
    check(&report, json!({"ok": true, "can_record": true, "can_replay": true, "context": {"devices": "2"}}))
}

#[test]
fn doctor_gives_up_on_a_call_that_hangs() -> Result<()> {
    for call in ["cuInit", "cuDevicePrimaryCtxRetain", "cuMemFree"] {
        let ran = doctor("TEST_DRIVER_HANG", &format!("{call}:600"), "--hang-after 2")?;
        assert!(ran.code() == Some(1) && ran.time.as_secs() < 60, "{ran:?}");
        says_all(&ran.out, &[&format!("driver: {call}"), "has not returned after 2 s", "libtest_driver.so"]);
    }
    Ok(())
}

#[test]
fn doctor_names_what_is_wrong_with_the_set_up() -> Result<()> {
    let troubles = [
        ("CUDA_VISIBLE_DEVICES", "0,0", "names device 0 twice"),
        ("TEST_DRIVER_DEVICES", "0", "the driver sees no device"),
        ("TEST_DRIVER_COMPUTE_MODE", "2", "prohibited compute mode"),
        ("TEST_DRIVER_FAIL", "cuInit:803", "cannot work with this kernel module"),
    ];
    for (variable, value, phrase) in troubles {
        let ran = doctor(variable, value, "")?;
        assert_eq!(ran.code(), Some(1));
        says_all(&ran.out, &["cannot run GPU programs", phrase]);
    }
    says_all(&doctor("TEST_DRIVER_MPS", "1", "")?.succeeded()?.out, &["can record, but not replay", "MPS is on"]);
    Ok(())
}
