//! The exported program's memory: allocations at their recorded addresses, and data from files.

use super::literal;
use super::program::Program;
use anyhow::{Result, bail, ensure};
use calls::content::Content;
use calls::notes::Note;
use calls::op::{Op, Side, Space, Stream};
use calls::order::Residence;
use calls::{Address, Region};
use driver::PAGE;
use format::Call;
use std::ops::Range;

impl Program<'_> {
    pub fn allocate(&mut self, call: &Call, space: Space, region: Region, fills: &[u8]) -> Result<()> {
        let (span, start, bytes) = (region.span(), region.start, region.bytes());
        match space {
            Space::Registered => bail!("it pins the program's own memory, whose address cannot be kept"),
            Space::Mapped => self.call(call, Vec::new())?,
            Space::Global | Space::ManagedGlobal => {
                let name = self.declare("CUdeviceptr", "variable");
                self.call(call, vec![(0, format!("&{name}"))])?;
                self.variables.push((span, name));
                return Ok(());
            }
            Space::Reserved => self.spans.push(span),
            _ => {
                let is_foreign =
                    |(range, stream): &(Range<u64>, Stream)| region.overlaps(range) && *stream != call.view().stream();
                ensure!(!self.freed.iter().any(is_foreign), "it reuses pool memory that another stream has freed");
                let home = if space.is_shared() { "HOST_NUMA" } else { "DEVICE" };
                self.statements.push(format!("allocate({start}, {bytes}, CU_MEM_LOCATION_TYPE_{home});"));
                self.pages = self.pages.saturating_add(bytes / PAGE + 2);
                self.spans.push(span);
            }
        }
        for byte in fills {
            self.statements.push("// New memory may hold anything.".into());
            self.check(&format!("cuMemsetD8({start}, {byte:#04x}, {bytes})"));
            self.check("cuStreamSynchronize(NULL)");
        }
        Ok(())
    }

    /// A pool keeps its pages.
    pub fn free(&mut self, call: &Call, address: Address) {
        match self.model.allocations.find(address).map(|own| own.range.clone()) {
            Some(range) if call.row.takes_stream() => self.freed.push((range, call.view().stream())),
            Some(Range { start, end }) => self.statements.push(format!("release({start:#x}, {});", end - start)),
            None => {}
        }
    }

    pub fn write(&mut self, region: Region, content: &Content) -> Result<()> {
        let block = self.model.allocations.find(region.start).filter(|block| block.freed_by.is_none());
        let is_mapped = block.is_some_and(|block| {
            matches!(block.space, Space::Pinned | Space::Managed) && region.span().end <= block.range.end
        });
        ensure!(is_mapped, "it reads host memory whose address cannot be kept");
        let data = self.data(region, content)?;
        self.statements.push(format!("memcpy((void *){}, {data}, {});", region.start, content.len()));
        Ok(())
    }

    fn data(&mut self, region: Region, content: &Content) -> Result<String> {
        let span = region.span();
        ensure!(span.end - span.start == content.len(), "it reads host memory that has gaps between its rows");
        Ok(format!("load({}, {})", self.file(content, false)?, content.len()))
    }

    pub fn pageable_sides(&self, call: &Call, op: &Op) -> impl Iterator<Item = Side> + use<> {
        op.sides()
            .filter(|side| self.model.residence(call, side) == Residence::Pageable)
            .collect::<Vec<_>>()
            .into_iter()
    }

    /// Buffers of our own for the pageable sides of a copy.
    pub fn pageable(&mut self, call: &Call, op: &Op) -> Result<Vec<(usize, String)>> {
        let sides = self.pageable_sides(call, op);
        let buffer = |side: Side| {
            let upload = call.body.notes.iter().find_map(|note| match note {
                Note::Upload { region, content } if *region == side.region => Some(content),
                _ => None,
            });
            ensure!(upload.is_none() || side.pointer == side.region.start, "it reads from the middle of a host array");
            let blank = format!("calloc({}, 1)", side.region.span().end.saturating_sub(side.pointer.0));
            Ok((side.slot, upload.map_or(Ok(blank), |content| self.data(side.region, content))?))
        };
        sides.map(buffer).collect()
    }

    /// The name of the file with this content, as a literal.
    pub fn file(&mut self, content: &Content, is_code: bool) -> Result<String> {
        let (stem, what) = if is_code { ("code", "device code") } else { ("data", "data") };
        ensure!(self.trace.holds(content), "its {what} is not in the trace");
        let known = self.files.iter().find(|(own, _)| own == content).map(|(_, name)| name.clone());
        let name = known.unwrap_or_else(|| {
            let name = self.name(stem) + ".bin";
            *if is_code { &mut self.holdings.code_bytes } else { &mut self.holdings.data_bytes } += content.len();
            self.files.push((content.clone(), name.clone()));
            name
        });
        Ok(literal(name.as_bytes()))
    }
}
