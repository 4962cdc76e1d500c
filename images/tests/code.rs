use offtrace_images::{code, kernel_params};

const ZSTD: &[u8] = include_bytes!("kernels/zstd.fatbin");
const LZ4: &[u8] = include_bytes!("kernels/lz4.fatbin");

fn targets(image: &[u8]) -> Vec<String> {
    code(image).iter().map(|code| code.target.to_string()).collect()
}

fn entry(image: &[u8], target: &str) -> Vec<u8> {
    code(image).iter().find(|code| code.target.to_string() == target).unwrap().bytes().unwrap().into_owned()
}

#[test]
fn every_kind_of_image_is_listed() {
    assert_eq!(targets(ZSTD), ["sm_80", "compute_80", "sm_90a", "sm_100f"]);
    assert_eq!(targets(LZ4), ["sm_80", "compute_80"]);
    for (image, target) in [(ZSTD, "sm_90a"), (ZSTD, "compute_80"), (LZ4, "sm_80"), (LZ4, "compute_80")] {
        assert_eq!(targets(&entry(image, target)), [target]);
    }
    let mut older_abi = entry(LZ4, "sm_80");
    older_abi[8] = 7;
    older_abi[0x30..0x34].copy_from_slice(&0x0056_0556u32.to_le_bytes());
    assert_eq!(targets(&older_abi), ["sm_86"]);
    assert_eq!(targets(b"// .target sm_10\n.version 8.0\n.target sm_90a, debug\n\0"), ["compute_90a"]);
    assert!(targets(&std::fs::read("/proc/self/exe").unwrap()).is_empty());
}

#[test]
fn code_runs_on_the_devices_that_nvidia_promises() {
    let fitting = |device| {
        let targets = code(ZSTD).into_iter().map(|code| code.target).filter(|target| target.runs_on(device));
        targets.map(|target| target.to_string()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        [75, 86, 90, 103, 120].map(fitting),
        ["", "sm_80 compute_80", "compute_80 sm_90a", "compute_80 sm_100f", "compute_80"]
    );
}

#[test]
fn ptx_gives_the_layout_that_the_assembler_chose() {
    assert_eq!(kernel_params(ZSTD, 90, "mixed").unwrap(), [(0, 1), (8, 8), (16, 4), (24, 8), (32, 16)]);
    assert_eq!(kernel_params(LZ4, 80, "large").unwrap(), [(0, 8), (16, 6000)]);
    assert_eq!(kernel_params(ZSTD, 90, "none").unwrap(), []);
    assert_eq!([kernel_params(ZSTD, 90, "mix"), kernel_params(ZSTD, 75, "mixed")], [None, None]);
    let ptx = entry(ZSTD, "compute_80");
    for (device, target) in [(80, "sm_80"), (90, "sm_90a"), (100, "sm_100f")] {
        for name in ["mixed", "large", "aligned", "none"] {
            let expected = kernel_params(&entry(ZSTD, target), device, name).unwrap();
            assert_eq!(kernel_params(&ptx, device, name).unwrap(), expected, "{name} on {target}");
        }
    }
    let pointee = b".target sm_80 .entry k(.param .u32 a, .param .u64 .ptr.global.align 1 b) {}";
    assert_eq!(kernel_params(pointee, 90, "k").unwrap(), [(0, 4), (8, 8)]);
}

#[test]
fn damage_is_survived() {
    let mut understood = 0;
    for image in [LZ4.to_vec(), ZSTD.to_vec(), entry(LZ4, "compute_80"), entry(ZSTD, "sm_90a")] {
        for at in (0..image.len()).filter(|at| *at < 160 || at % 29 == 0) {
            let mut damaged = image.clone();
            damaged[at] ^= 0xff;
            understood += [&damaged, &image[..at]].iter().filter_map(|image| kernel_params(image, 90, "mixed")).count();
        }
    }
    assert!(understood > 0);
}
