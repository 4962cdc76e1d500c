//! A fault in an OpenMP target region: which run of which region, how wide, and on what data.

use super::Diagnosis;
use crate::arguments::{UNKNOWN, blocks, is_blanked, literal};
use crate::finding::Bearing;
use crate::run::Run;
use crate::walk::{Moment, Walk};
use crate::{Failure, Finding, words};
use calls::omp::map::LITERAL;
use calls::op::Work;
use calls::{CallIndex, KernelId};
use format::{Call, text};
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;

const MAX_MAPS: usize = 12;

/// How many teams a region had in its latest run, and in the runs before that.
struct Teams {
    latest: u64,
    earlier: Option<RangeInclusive<u64>>,
}

#[derive(Default)]
pub(super) struct Region {
    teams: FxHashMap<KernelId, Teams>,
    /// Which run each region that never returned was.
    open: FxHashMap<CallIndex, u64>,
}

impl Diagnosis for Region {
    fn see(&mut self, run: &Walk, now: &Moment) {
        if now.call.end_ns.is_none() {
            self.open.extend(run.model.construct(now.call).map(|(construct, number)| (construct.index, number)));
        }
        if let Some(Work::Kernel(launch)) =
            now.step.op.work().filter(|_| now.call.body.depth > 0 && now.stamp.is_some())
        {
            let latest = blocks(launch);
            let earlier = self.teams.get(&launch.kernel).map(|Teams { latest, earlier }| match earlier {
                Some(range) => *range.start().min(latest)..=*range.end().max(latest),
                None => *latest..=*latest,
            });
            self.teams.insert(launch.kernel, Teams { latest, earlier });
        }
    }

    fn conclude(&mut self, run: &Run) -> Vec<Finding> {
        let finding = match &run.recorded.failure {
            Some(Failure::Fault(call, status)) => self.fault(run, call, &status.to_string()),
            Some(Failure::Crash(call, signal)) => self.crash(run, call, *signal),
            _ => None,
        };
        finding.into_iter().collect()
    }
}

impl Region {
    /// With several launches in flight, no one region can be named.
    fn fault(&self, run: &Run, at: &Call, status: &str) -> Option<Finding> {
        let mut launches = run.in_flight(at).into_iter().filter(|queued| !queued.kernels.is_empty());
        let launch = launches.next().filter(|_| launches.next().is_none())?;
        let (construct, number) = launch.construct.and_then(|(index, number)| Some((run.call(index)?, number)))?;
        let (teams, device) = (self.teams.get(&launch.kernels[0].kernel)?, run.device(at));
        let multiprocessors = run.machine().number(device, "multiprocessors")?;
        let width = format!("{} on {multiprocessors} multiprocessors", text::count(teams.latest, "team"));
        let message = format!(
            "{} faults, with {width}: {} is the first to report {status}",
            words::region(run.trace, &construct, number)?,
            words::call(at)
        );
        let earlier = teams.earlier.as_ref().map(|range| {
            let (least, most) = (range.start(), range.end());
            let teams = if least == most { text::count(*most, "team") } else { format!("{least} to {most} teams") };
            format!("{} passed, with {teams}", text::count(number.saturating_sub(1), "run"))
        });
        let advice = match teams.latest > multiprocessors {
            true => format!(
                "Teams share multiprocessors here. If it passes with `num_teams({multiprocessors})`, look for storage \
                 that is indexed by multiprocessor, in the program or in an old OpenMP runtime. {MAPS}"
            ),
            false => MAPS.into(),
        };
        let finding =
            Finding::observed("target-region", Bearing::Cause, message).doubted(run.machine().uses_mps(device));
        Some(
            data(run, finding, &construct)
                .naming([launch.call.index, at.index])
                .show("earlier", earlier)
                .show("afterwards", aftermath(run))
                .advise(advice),
        )
    }

    fn crash(&self, run: &Run, call: &Call, signal: i32) -> Option<Finding> {
        let region = words::region(run.trace, call, *self.open.get(&call.index)?)?;
        let finding =
            Finding::observed("target-region", Bearing::Cause, format!("{region} dies of {}", words::signal(signal)));
        Some(data(run, finding, call).advise(MAPS))
    }
}

/// Users report the runtime's last words, which say nothing of the fault.
pub(super) fn aftermath(run: &Run) -> Option<String> {
    run.aborted_in().map(|_| "the runtime aborts with \"offloading is mandatory\", which is only an effect".into())
}

const MAPS: &str = "Check each index against the mapped sections. A replay names the source line.";

/// Adds a region, its variables, and the construct that mapped those which were already there.
fn data(run: &Run, finding: Finding, call: &Call) -> Finding {
    let construct = call.view().construct().unwrap_or_default();
    let mut mapped_by = None;
    let maps = construct.maps.iter().map(|map| {
        let name = map.variable().unwrap_or("an unnamed variable");
        match run.model.variables.find(map.begin) {
            _ if map.has(LITERAL) && is_blanked(run.trace) && map.base.0 == 0 => format!("{name} = {UNKNOWN}"),
            _ if map.has(LITERAL) => format!("{name} = {}", literal(map)),
            Some((variable, _)) => {
                mapped_by = mapped_by.or(Some(variable.mapped_by).filter(|&by| by != call.index));
                let name = if variable.name.is_empty() { name } else { &variable.name };
                format!("{name}: {}", text::size(variable.bytes()))
            }
            None => format!("{name}: not mapped"),
        }
    });
    let maps = words::at_most(MAX_MAPS, maps);
    let enclosing = mapped_by.and_then(|index| run.call(index)).filter(|call| call.view().construct().is_some());
    finding.cite("region", run.trace, [call]).show("variables", maps).cite("mapped by", run.trace, &enclosing)
}
