//! The model's OpenMP side: which construct a thread is in, and where each mapped variable lies on the device.

use super::Model;
use calls::Address;
use calls::omp::map;
use calls::op::{Declared, Op, Work};
use format::Call;

impl Model {
    /// The OpenMP call that the latest call is, or was made within, and which run of its region that is (0 if none).
    pub fn construct(&self, call: &Call) -> Option<(&Call, u64)> {
        let (construct, run) = self.constructs.get(&call.thread)?;
        (call.body.depth > 0 || construct.index == call.index).then_some((construct, *run))
    }

    pub(super) fn follow_offload(&mut self, call: &Call, op: &Op) {
        let view = call.view();
        if let Some(action) = view.action() {
            self.requirements |= view.requirements();
            view.library().iter().for_each(|library| self.variables.register(library, call.index));
            let construct = view.construct();
            construct.iter().for_each(|construct| self.variables.apply(action, construct, call.index));
            let run = construct
                .and_then(|construct| construct.region)
                .map_or(0, |region| self.launches.add(region.kernel, 1) + 1);
            self.constructs.insert(call.thread, (call.clone(), run));
            return;
        }
        match op.work().filter(|_| call.body.depth > 0) {
            Some(Work::Copy(transfers)) => {
                for (to, from) in transfers.iter().filter_map(|transfer| transfer.to.zip(transfer.from)) {
                    let (host, device) = if to.declared == Declared::Host { (to, from) } else { (from, to) };
                    self.variables.locate(host.pointer, device.pointer);
                }
            }
            Some(Work::Kernel(launch)) => {
                let Some(construct) =
                    self.constructs.get(&call.thread).and_then(|(construct, _)| construct.view().construct())
                else {
                    return;
                };
                // Since LLVM 18 the runtime puts an argument of its own first.
                let own = launch.words().count().saturating_sub(construct.parameters().count());
                for (parameter, word) in construct.parameters().zip(launch.words().skip(own)) {
                    if !parameter.has(map::LITERAL | map::PRIVATE | map::POINTER_AND_OBJECT) && word != 0 {
                        self.variables.locate(
                            parameter.begin,
                            Address(word.wrapping_add(parameter.begin.0.wrapping_sub(parameter.base.0))),
                        );
                    }
                }
            }
            _ => {}
        }
    }
}
