//! One run of a trace, in a process of its own. One thread reads the trace, and each recorded thread has a worker.

mod arguments;
mod callbacks;
mod dispatch;
mod handles;
mod host;
mod machine;
mod markers;
mod nudges;
mod offload;
mod placed;
mod stopwatch;
mod survey;
mod turns;
mod worker;
mod writes;

use crate::board::{Board, Mapped};
use crate::plan::{Message, Plan, Probe, Stop};
use anyhow::Result;
use driver::Driver;
use format::Trace;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, Signal};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use survey::Level;

/// What all the threads of an attempt share. It lives until the process is killed.
struct Shared {
    plan: Plan,
    trace: Trace,
    survey: survey::Survey,
    level: Level,
    nudges: nudges::Nudges,
    driver: Driver,
    board: &'static Board,
    turns: turns::Turns,
    handles: handles::Handles,
    host: host::Host,
    writes: writes::Writes,
    callbacks: callbacks::Callbacks,
    markers: markers::Markers,
    placed: Option<Mutex<placed::Placed>>,
    offload: Option<offload::Runtime>,
    machine_checked: std::sync::Once,
}

/// The sanitizer finishes its report only when its program exits.
static MUST_EXIT: AtomicBool = AtomicBool::new(false);

/// The whole life of an attempt's process. Its standard input is the board, and `plan` is what the supervisor wrote.
pub fn main(plan: &str) -> Result<()> {
    let mut plan: Plan = serde_json::from_str(plan)?;
    plan.nudges = serde_json::from_slice(&std::fs::read(plan.nudges_file())?)?;
    MUST_EXIT.store(plan.probe == Probe::Sanitizer, Relaxed);
    let board: &'static Board = Box::leak(Box::new(Mapped::open(std::io::stdin())?));
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // The driver aborts after its core dump, and one of this process would only waste time and space.
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    std::panic::set_hook(Box::new(|panic| {
        end(board, Stop::Unable { call: None, reason: format!("an internal error: {panic}") })
    }));
    end(board, prepare(plan, board).and_then(dispatch::run).err().unwrap_or(Stop::Finished))
}

fn prepare(plan: Plan, board: &'static Board) -> Result<&'static Shared, Stop> {
    let unable = |reason: String| Stop::Unable { call: None, reason };
    let trace = Trace::open(Path::new(&plan.trace))?;
    let mut survey = survey::Survey::read(&trace)?;
    let level = survey.level().map_err(unable)?;
    let offload =
        (level == Level::Offload).then(|| offload::Runtime::load(&trace, board)).transpose().map_err(unable)?;
    let mut driver = Driver::resolve(|_| 0);
    if survey.has_own_driver_calls || level == Level::Driver {
        driver = Driver::load().map_err(|error| unable(error.to_string()))?;
        let arena = if plan.placed { arch::SPARE_ARENA } else { arch::ARENA };
        driver::arena::steer(&driver, arena)
            .map_err(|error| unable(format!("the driver's addresses cannot be steered: {error}")))?;
    }
    Ok(Box::leak(Box::new(Shared {
        placed: plan.placed.then(|| Mutex::new(placed::Placed::new(&survey.addresses))),
        callbacks: callbacks::Callbacks::new(std::mem::take(&mut survey.callbacks)),
        nudges: nudges::Nudges::new(&plan.nudges),
        offload,
        level,
        plan,
        trace,
        survey,
        driver,
        board,
        turns: Default::default(),
        handles: Default::default(),
        host: Default::default(),
        writes: Default::default(),
        markers: Default::default(),
        machine_checked: std::sync::Once::new(),
    })))
}

fn say(board: &Board, message: Message) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    board.say(&message);
}

/// Reports how the attempt ended. The supervisor takes the first such report, and kills the process.
fn end(board: &Board, stop: Stop) -> ! {
    say(board, Message::Stop(stop));
    if MUST_EXIT.load(Relaxed) {
        std::process::exit(0);
    }
    loop {
        std::thread::park();
    }
}
