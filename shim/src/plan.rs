//! Each row of the call table, digested so that a hook decides little.

use crate::launch;
use crate::reuse::Stock;
use calls::Row;
use calls::cuda::{self, Kind, id};
use calls::op::{Space, Verb};
use calls::shape::{Count, Flow, Role, Shape};
use channel::Shortcut;

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// The arguments are all that the driver reads, and each output is one number or handle.
    Plain,
    /// Its pointers have to be followed.
    Deep,
    /// Deep a thread's first time, and from then on by a short path in its own hook.
    Short,
    CaptureInfo,
    Poll,
    /// It looks up a module's variable.
    Variable,
}

/// It fills one cache line, and repeats what the short paths would need of its row.
#[repr(align(64))]
pub struct Plan {
    pub row: &'static Row,
    pub verb: Verb,
    pub has_outputs: bool,
    pub way: Way,
    pub wants_stack: bool,
    /// It takes or returns a context or a function, and is no launch: those are described as they are captured.
    pub shows_handles: bool,
    /// It shows no more of them than that they exist, so a repeat of those handles shows nothing new.
    pub only_asks: bool,
    /// A bit for each argument that is such a handle, or points to one.
    pub handle_arguments: u16,
    pub takes_callback: bool,
    pub hands_out: Option<Stock>,
    /// For a plain call, the size of the output behind each argument, or 0.
    pub output_sizes: [u8; driver::MAX_ARGS],
    /// For a plain call. The other short paths find theirs on the thread's board.
    pub shortcut: Shortcut,
}

impl Plan {
    pub fn all() -> Vec<Plan> {
        calls::rows().take(cuda::COUNT).map(Plan::of).collect()
    }

    fn of(row: &'static Row) -> Plan {
        let is_followed = |shape: &Shape| {
            let target = if let Role::Pointer { to, .. } = &shape.role { to } else { shape };
            matches!(target.role, Role::Handle(Kind::CUcontext | Kind::CUfunction | Kind::CUkernel))
        };
        let followed = row.args.fields().iter().filter(|field| is_followed(&field.shape));
        let handle_arguments = followed.fold(0, |bits, field| bits | 1 << (field.offset / 8));
        let changes_functions = row.verb == Verb::Load || row.verb.ends_functions() || row.id == id::cuLibraryGetModule;
        let takes_callback = matches!(row.verb, Verb::Callback | Verb::AddNode | Verb::SetNode);

        let (mut output_sizes, mut is_plain) = ([0; driver::MAX_ARGS], !takes_callback && row.verb != Verb::Init);
        for field in row.args.fields().iter().filter(|field| !field.shape.is_flat()) {
            match &field.shape.role {
                Role::Pointer { flow: Flow::Out, count: Count::Fixed(1), to }
                    if to.is_flat() && matches!(to.size, 4 | 8) && field.when.is_none() =>
                {
                    output_sizes[field.offset / 8] = to.size as u8
                }
                _ => is_plain = false,
            }
        }
        let way = match row.verb {
            Verb::None if row.repeats => Way::Short,
            Verb::Launch if launch::has_short_path(row.id) => Way::Short,
            Verb::CaptureInfo => Way::CaptureInfo,
            Verb::Alloc(Space::Global | Space::ManagedGlobal) => Way::Variable,
            verb if verb.is_poll() => Way::Poll,
            _ if is_plain => Way::Plain,
            _ => Way::Deep,
        };
        Plan {
            row,
            verb: row.verb,
            has_outputs: row.has_outputs,
            shortcut: Shortcut::default(),
            way,
            wants_stack: row.verb.wants_stack(),
            shows_handles: row.verb != Verb::Launch
                && row.class != calls::Class::Query
                && (changes_functions || handle_arguments != 0),
            only_asks: row.verb == Verb::None && !changes_functions,
            handle_arguments,
            takes_callback,
            hands_out: Stock::handed_out_by(row),
            output_sizes,
        }
    }
}

const _: () = assert!(size_of::<Plan>() == 64);
