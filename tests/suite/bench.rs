//! What recording costs, beside Nsight Systems in the same run.
//!
//! Each workload is started several times in each mode. All those processes stay alive on the same few cores and take
//! turns at short rounds, so that drift in the machine falls on every mode alike.

use crate::{packed, sandbox};
use anyhow::{Context, Result, ensure};
use calls::op::Work;
use offtrace_tests::Sandbox;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Stdio};

/// The third is the peer: nsys on a GPU, and the runtime's own log for OpenMP on the host device.
const MODES: [&str; 3] = ["untraced", "offtrace", "peer"];

struct Workload {
    name: &'static str,
    command: Vec<OsString>,
    cores: usize,
    processes: usize,
    rounds: usize,
    /// How many launches a round makes at the least, which its trace must hold.
    launches: usize,
}

struct Player {
    mode: usize,
    child: Child,
    lines: std::io::Lines<BufReader<ChildStdout>>,
    sandbox: Sandbox,
    times: Vec<f64>,
}

pub fn run(is_wanted: &dyn Fn(&str) -> bool) -> Result<()> {
    let launches = |threads: &str| vec![packed("bench/launches").into(), threads.into()];
    let training = vec!["python3".into(), packed("python/train.py").into(), "--time".into()];
    let workloads = [
        Workload { name: "launch", command: launches("1"), cores: 4, processes: 4, rounds: 20, launches: 10_000 },
        Workload {
            name: "launch, 8 threads",
            command: launches("8"),
            cores: 12,
            processes: 2,
            rounds: 5,
            launches: 80_000,
        },
        Workload {
            name: "region",
            command: vec![packed("bench/regions").into()],
            cores: 4,
            processes: 3,
            rounds: 20,
            launches: 10_000,
        },
        Workload { name: "training step", command: training, cores: 4, processes: 5, rounds: 12, launches: 2_000 },
    ];
    let nsys = find_nsys();
    if nsys.is_none() {
        println!("skipped: nsys, which is not installed");
    }
    println!(
        "{:<20} {:<9} {:>12} {:>25} {:>12} {:>8}",
        "workload", "mode", "median ns", "quartiles", "added ns", "added"
    );
    workloads
        .iter()
        .filter(|workload| is_wanted(workload.name) && (workload.is_on_gpu() || packed("bench/regions").exists()))
        .try_for_each(|workload| measure(workload, nsys.as_ref()))
}

fn find_nsys() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let bundled = std::fs::read_dir("/opt/nvidia/nsight-compute")
        .into_iter()
        .flatten()
        .flatten()
        .map(|version| version.path().join("host/target-linux-x64"));
    std::env::split_paths(&path).chain(bundled).map(|folder| folder.join("nsys")).find(|nsys| nsys.is_file())
}

fn measure(workload: &Workload, nsys: Option<&PathBuf>) -> Result<()> {
    let has_peer = nsys.is_some() || !workload.is_on_gpu();
    let peer = if workload.is_on_gpu() { "nsys" } else { "INFO=16" };
    let modes = if has_peer { MODES.len() } else { MODES.len() - 1 };
    let mut players = (0..workload.processes * modes)
        .map(|number| Player::start(workload, number % modes, nsys))
        .collect::<Result<Vec<_>>>()?;
    players.iter_mut().try_for_each(|player| player.expect("ready").map(drop))?;
    pin_descendants(workload.cores)?;
    for _ in 0..workload.rounds {
        for player in &mut players {
            writeln!(player.child.stdin.as_ref().context("the workload has no input")?)?;
            let time = player.expect("ns ")?.parse()?;
            player.times.push(time);
        }
    }

    let quartiles = |mode| {
        let mut times: Vec<f64> =
            players.iter().filter(|player| player.mode == mode).flat_map(|player| player.times.clone()).collect();
        times.sort_by(f64::total_cmp);
        [1, 2, 3].map(|quarter| times[times.len() * quarter / 4])
    };
    let base = quartiles(0)[1];
    for (mode, name) in [MODES[0], MODES[1], peer].into_iter().enumerate().take(modes) {
        let [low, median, high] = quartiles(mode);
        let (spread, added) = (format!("{low:.0} to {high:.0}"), median - base);
        println!(
            "{:<20} {name:<9} {median:>12.0} {spread:>25} {added:>12.0} {:>7.1}%",
            workload.name,
            100.0 * added / base
        );
    }
    if has_peer {
        println!(
            "{:<20} offtrace adds {:.3} of what {peer} adds",
            workload.name,
            (quartiles(1)[1] - base) / (quartiles(2)[1] - base)
        );
    }
    players.iter_mut().for_each(|player| drop(player.child.stdin.take()));
    let sizes = players.into_iter().map(|player| player.finish(workload)).collect::<Result<Vec<_>>>()?;
    println!("{:<20} {}", workload.name, sizes.into_iter().flatten().next().unwrap_or_default());
    Ok(())
}

/// Confines every thread of every process that we have started, recorders and profilers included, to the same cores.
/// They start unconfined only because that is quicker.
fn pin_descendants(cores: usize) -> Result<()> {
    let (allowed, mut chosen) = (sched_getaffinity(None)?, CpuSet::new());
    (0..CpuSet::MAX_CPU).rev().filter(|&core| allowed.is_set(core)).take(cores).for_each(|core| chosen.set(core));
    let mut processes = vec![std::process::id().to_string()];
    let is_nsys_helper = |pid: &String| {
        std::fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|program| program.to_string_lossy().contains("nsys"))
    };
    let is_our_own = |pid: &String| {
        std::fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|folder| folder.starts_with(std::env::temp_dir()))
    };
    // nsys detaches the process that runs the program, so that one is found by its name and its folder.
    processes.extend(
        std::fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
            .filter(|pid| is_nsys_helper(pid) && is_our_own(pid)),
    );
    while let Some(pid) = processes.pop() {
        for task in std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            let children = std::fs::read_to_string(task.path().join("children")).unwrap_or_default();
            processes.extend(children.split_whitespace().map(str::to_owned));
            if pid != std::process::id().to_string() {
                _ = sched_setaffinity(
                    task.file_name().to_str().and_then(|id| Pid::from_raw(id.parse().ok()?)),
                    &chosen,
                );
            }
        }
    }
    Ok(())
}

impl Workload {
    fn is_on_gpu(&self) -> bool {
        self.name != "region"
    }
}

impl Player {
    fn start(workload: &Workload, mode: usize, nsys: Option<&PathBuf>) -> Result<Player> {
        let (sandbox, program) = (sandbox()?, &workload.command[0]);
        let mut command = match (MODES[mode], nsys) {
            ("offtrace", _) => sandbox.recording("", program),
            ("peer", _) if !workload.is_on_gpu() => {
                let mut command = sandbox.command(program);
                command.env("LIBOMPTARGET_INFO", "16");
                command
            }
            ("peer", Some(nsys)) => {
                let mut command = sandbox.command(nsys);
                command.args("profile -t cuda -s none --cpuctxsw=none -o profile".split(' ')).arg(program);
                command
            }
            _ => sandbox.command(program),
        };
        command.args(&workload.command[1..]).env("PYTHONHASHSEED", "0").env("OMP_NUM_THREADS", "4");
        // The runtime's log is kept in a file, as a trace is.
        let log = std::fs::File::create(sandbox.path("log"))?;
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn()?;
        let lines = BufReader::new(child.stdout.take().context("the workload has no output")?).lines();
        Ok(Player { mode, child, lines, sandbox, times: Vec::new() })
    }

    /// The rest of the next line that starts with `prefix`.
    fn expect(&mut self, prefix: &str) -> Result<String> {
        let found =
            self.lines.by_ref().map_while(Result::ok).find_map(|line| line.strip_prefix(prefix).map(str::to_owned));
        found.with_context(|| format!("the {} run ended early", MODES[self.mode]))
    }

    /// Checks that a trace holds all the work, with arguments and stacks, and says how large it is.
    fn finish(mut self, workload: &Workload) -> Result<Option<String>> {
        self.lines.by_ref().map_while(Result::ok).for_each(drop);
        self.child.wait()?;
        if MODES[self.mode] != "offtrace" {
            return Ok(None);
        }
        let trace = format::Trace::open(&self.sandbox.path("run.trace"))?;
        let mut launches = 0;
        for call in trace.calls() {
            let call = call?;
            let kernel = match call.view().op().work() {
                Some(Work::Kernel(launch)) => Some(launch.kernel),
                _ => call.view().construct().and_then(|construct| construct.region).map(|region| region.kernel),
            };
            let is_whole = kernel.is_some_and(|kernel| trace.kernels.contains_key(&kernel));
            launches += usize::from(is_whole && trace.stack(call.body.stack).next().is_some());
        }
        ensure!(
            launches >= workload.launches * workload.rounds && trace.end.is_some(),
            "the trace holds only {launches} whole launches"
        );
        let bytes = std::fs::metadata(self.sandbox.path("run.trace"))?.len() - trace.stored_data_bytes();
        let calls = trace.call_count();
        Ok(Some(format!(
            "a trace holds {launches} launches among {calls} calls, in {:.1} bytes a launch besides data",
            bytes as f64 / launches as f64
        )))
    }
}
