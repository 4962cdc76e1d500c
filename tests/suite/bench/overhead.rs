//! What recording costs, beside a peer in the same run.
//!
//! A team is one process in each mode. Teams stay alive on the same few cores and take turns at short rounds, so that
//! drift in the machine falls on every mode alike.

use super::{cores, quartiles};
use crate::{packed, sandbox};
use anyhow::{Context, Result, ensure};
use offtrace_tests::Sandbox;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Stdio};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Untraced,
    Offtrace,
    Nsys,
    /// libomptarget's own log.
    Log,
}

#[derive(Clone, Copy)]
struct Workload {
    name: &'static str,
    /// A packed program and its arguments.
    command: &'static str,
    peer: Option<Mode>,
    cores: usize,
    teams: usize,
    rounds: usize,
    /// How many untimed rounds come straight before each timed one. A recorder lags by up to 100 ms, and without
    /// them that much of its work would slow the next process and not its own. The median of seven steps needs none.
    lead_in: usize,
    /// How many launches a round makes at the least, which its trace must hold.
    launches: usize,
}

/// Only so many teams of a heat have a peer, whose cost is large enough to show in few samples.
const PEERS: usize = 3;
/// More teams than this play in heats, to spare the GPU's memory.
const HEAT: usize = 16;

const LAUNCH: Workload = Workload {
    name: "launch, 1 thread",
    command: "bench/launches 1",
    peer: Some(Mode::Nsys),
    cores: 4,
    teams: 48,
    rounds: 8,
    lead_in: 1,
    launches: 30_000,
};
const BESIDE_MEMORY: Workload = Workload { peer: None, teams: 2, rounds: 10, ..LAUNCH };
const WORKLOADS: [Workload; 9] = [
    LAUNCH,
    Workload {
        name: "launch, 8 threads",
        command: "bench/launches 8",
        cores: 12,
        teams: 96,
        rounds: 3,
        launches: 80_000,
        ..LAUNCH
    },
    Workload { name: "memory, upload pending", command: "bench/launches 1 pending", ..BESIDE_MEMORY },
    Workload { name: "memory, 4 bytes held", command: "bench/launches 1 exposed", ..BESIDE_MEMORY },
    Workload { name: "memory, 4 GiB held", command: "bench/launches 1 holding", ..BESIDE_MEMORY },
    Workload { name: "memory, 4 GiB passed", command: "bench/launches 1 passing", ..BESIDE_MEMORY },
    Workload {
        name: "training step",
        command: "python/train.py --time",
        teams: 32,
        rounds: 16,
        lead_in: 0,
        launches: 1000,
        ..LAUNCH
    },
    Workload {
        name: "GPU-bound step",
        command: "python/train.py --time --large",
        teams: 3,
        rounds: 6,
        lead_in: 0,
        launches: 1000,
        ..LAUNCH
    },
    Workload {
        name: "region",
        command: "regions",
        peer: Some(Mode::Log),
        teams: 3,
        rounds: 20,
        lead_in: 8,
        launches: 10_000,
        ..LAUNCH
    },
];

struct Player {
    mode: Mode,
    child: Child,
    lines: std::io::Lines<BufReader<ChildStdout>>,
    sandbox: Sandbox,
    times: Vec<f64>,
}

pub fn run(is_wanted: &dyn Fn(&str) -> bool) -> Result<()> {
    for workload in WORKLOADS.iter().filter(|workload| is_wanted(workload.name)) {
        if workload.program().exists() {
            measure(workload)?;
        } else {
            println!("skipped: {}, whose program is not packed", workload.name);
        }
    }
    Ok(())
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

fn measure(workload: &Workload) -> Result<()> {
    let peer = workload.peer.filter(|&peer| peer != Mode::Nsys || find_nsys().is_some());
    if peer != workload.peer {
        println!("skipped: nsys, which is not installed");
    }
    let team = |number| {
        let modes = [Mode::Untraced, Mode::Offtrace].into_iter().chain(peer.filter(|_| number % HEAT < PEERS));
        modes.map(|mode| Player::start(workload, mode)).collect()
    };
    let (mut teams, mut footnotes) = (Vec::new(), None);
    for numbers in (0..workload.teams).collect::<Vec<_>>().chunks(HEAT) {
        let mut heat: Vec<Vec<Player>> = numbers.iter().copied().map(team).collect::<Result<_>>()?;
        footnotes = footnotes.or(Some(play(workload, &mut heat)?));
        teams.extend(heat);
    }
    print(workload, &teams);
    println!("{}", footnotes.unwrap_or_default());
    Ok(())
}

/// Plays all rounds and ends the processes. Returns lines on the first team's memory and trace.
fn play(workload: &Workload, teams: &mut [Vec<Player>]) -> Result<String> {
    teams.iter_mut().flatten().try_for_each(|player| player.expect("ready").map(drop))?;
    let folders: Vec<PathBuf> =
        teams.iter().flatten().map(|player| player.sandbox.path("").canonicalize()).collect::<Result<_, _>>()?;
    cores::pin_descendants(workload.cores, &folders)?;
    for round in 0..workload.rounds {
        for team in &mut *teams {
            // No mode always follows the same other one.
            let mut order: Vec<&mut Player> = team.iter_mut().collect();
            let count = order.len();
            order.rotate_left(round % count);
            if round / count % 2 == 1 {
                order.reverse();
            }
            order.into_iter().try_for_each(|player| player.play(workload))?;
        }
    }
    let memory = peak_memory(&teams[0][0], &teams[0][1])?;
    teams.iter_mut().flatten().for_each(|player| drop(player.child.stdin.take()));
    let sizes = std::thread::scope(|scope| {
        let checks: Vec<_> = teams.iter_mut().flatten().map(|player| scope.spawn(|| player.finish(workload))).collect();
        checks.into_iter().map(|check| check.join().expect("a check does not panic")).collect::<Result<Vec<_>>>()
    })?;
    Ok(format!("  {memory}\n  {}", sizes.into_iter().flatten().next().unwrap_or_default()))
}

/// What a mode adds is the median difference from its team's untraced process in the same round. Processes differ more
/// than rounds do, so the standard error is taken between the teams.
fn print(workload: &Workload, teams: &[Vec<Player>]) {
    println!("{:<24} {:>10} {:>23} {:>20}", workload.name, "median ns", "quartiles", "added ns");
    let mut added = Vec::new();
    for (position, player) in teams[0].iter().enumerate() {
        let teams: Vec<&Vec<Player>> = teams.iter().filter(|team| team.len() > position).collect();
        let times = |position: usize| quartiles(teams.iter().flat_map(|team| team[position].times.clone()));
        let base = times(0)[1];
        let differences = |team: &&Vec<Player>| -> Vec<f64> {
            team[position].times.iter().zip(&team[0].times).map(|(time, untraced)| time - untraced).collect()
        };
        let ([low, median, high], more) = (times(position), quartiles(teams.iter().flat_map(differences))[1]);
        let squares: f64 = teams.iter().map(|team| (quartiles(differences(team))[1] - more).powi(2)).sum();
        let error = (squares / (teams.len() * (teams.len() - 1)) as f64).sqrt();
        print!("  {:<22} {median:>10.0} {:>23}", player.mode.name(), format!("{low:.0} to {high:.0}"));
        match player.mode {
            Mode::Untraced => println!(),
            _ => println!(
                " {:>20}  {:.2} ± {:.2}%",
                format!("{more:.0} ± {error:.0}"),
                100.0 * more / base,
                100.0 * error / base
            ),
        }
        added.push(more);
    }
    if let [_, ours, theirs] = added[..] {
        println!("  offtrace adds {:.3} of what its peer adds", ours / theirs);
    }
}

fn peak_memory(untraced: &Player, recorded: &Player) -> Result<String> {
    let peak = |pid: &str| offtrace_tests::peak_memory(pid).map(|bytes| bytes >> 20);
    let [program, recorder] = &cores::children(&recorded.child.id().to_string())[..] else {
        anyhow::bail!("`record` has other children than the program and its recorder")
    };
    let (own, program, recorder) = (peak(&untraced.child.id().to_string())?, peak(program)?, peak(recorder)?);
    Ok(format!("peak memory: {own} MiB untraced, {program} MiB recorded, and {recorder} MiB in the recorder"))
}

impl Mode {
    fn name(self) -> &'static str {
        match self {
            Mode::Untraced => "untraced",
            Mode::Offtrace => "offtrace",
            Mode::Nsys => "nsys",
            Mode::Log => "LIBOMPTARGET_INFO=16",
        }
    }
}

impl Workload {
    fn program(&self) -> PathBuf {
        packed(self.command.split(' ').next().unwrap_or_default())
    }
}

impl Player {
    fn start(workload: &Workload, mode: Mode) -> Result<Player> {
        let (sandbox, file) = (sandbox()?, workload.program());
        let mut words = vec![file.clone()];
        words.extend(workload.command.split(' ').skip(1).map(PathBuf::from));
        if file.extension().is_some_and(|extension| extension == "py") {
            words.insert(0, "python3".into());
        }
        let mut command = match mode {
            Mode::Untraced | Mode::Log => sandbox.command(&words[0]),
            Mode::Offtrace => sandbox.recording("", &words[0]),
            Mode::Nsys => {
                let mut command = sandbox.command(find_nsys().context("nsys has gone")?);
                command.args("profile -t cuda -s none --cpuctxsw=none -o profile".split(' ')).arg(&words[0]);
                command
            }
        };
        command.args(&words[1..]).env("PYTHONHASHSEED", "0").env("OMP_NUM_THREADS", "4");
        command.envs((mode == Mode::Log).then_some(("LIBOMPTARGET_INFO", "16")));
        // The runtime's log is kept in a file, as a trace is.
        let log = std::fs::File::create(sandbox.path("log"))?;
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn()?;
        let lines = BufReader::new(child.stdout.take().context("the workload has no output")?).lines();
        Ok(Player { mode, child, lines, sandbox, times: Vec::new() })
    }

    fn play(&mut self, workload: &Workload) -> Result<()> {
        let mut input = self.child.stdin.as_ref().context("the workload has no input")?;
        input.write_all(&b"\n".repeat(workload.lead_in + 1))?;
        (0..workload.lead_in).try_for_each(|_| self.expect("ns ").map(drop))?;
        let time = self.expect("ns ")?.parse()?;
        self.times.push(time);
        Ok(())
    }

    /// The rest of the next line that starts with `prefix`.
    fn expect(&mut self, prefix: &str) -> Result<String> {
        let found =
            self.lines.by_ref().map_while(Result::ok).find_map(|line| line.strip_prefix(prefix).map(str::to_owned));
        found.with_context(|| {
            let log = std::fs::read_to_string(self.sandbox.path("log")).unwrap_or_default();
            format!("the {} run ended early: {log:.2000}", self.mode.name())
        })
    }

    /// Checks that a trace holds all the work, with arguments and stacks, and says how large it is.
    fn finish(&mut self, workload: &Workload) -> Result<Option<String>> {
        self.lines.by_ref().map_while(Result::ok).for_each(drop);
        self.child.wait()?;
        if self.mode != Mode::Offtrace {
            return Ok(None);
        }
        let trace = format::Trace::open(&self.sandbox.path("run.trace"))?;
        let mut launches = 0;
        for call in trace.calls() {
            let call = call?;
            let is_whole =
                analysis::arguments::kernel_of(&call).is_some_and(|kernel| trace.kernels.contains_key(&kernel));
            launches += usize::from(is_whole && trace.stack(call.body.stack).next().is_some());
        }
        ensure!(
            launches >= workload.launches * workload.rounds * (workload.lead_in + 1) && trace.end.is_some(),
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
