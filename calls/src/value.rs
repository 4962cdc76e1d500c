//! Reads the deep copies that [`capture`](crate::capture) makes.
//!
//! Nothing here fails or panics: what a damaged or foreign copy lacks reads as zero or as empty.

use crate::capture::Link;
use crate::shape::{Field, Flow, Place, Role, Shape};
use crate::table::Operand;
use crate::{Address, Handle, KernelId, Row};

/// One call's arguments, and its outputs if it has succeeded.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub row: &'static Row,
    pub input: &'a [u8],
    pub output: &'a [u8],
}

/// One argument, field or item within a deep copy.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    copy: &'a [u8],
    /// Where the value lies in the copy.
    pub at: usize,
    pub shape: &'static Shape,
}

static NOTHING: Shape = Shape { size: 0, role: Role::Bytes };

impl<'a> View<'a> {
    pub fn inputs(self) -> Value<'a> {
        Value { copy: self.input, at: 0, shape: &self.row.args }
    }

    pub fn outputs(self) -> Value<'a> {
        Value { copy: self.output, at: 0, shape: &self.row.args }
    }

    /// The argument of this name: as the driver left it if it is an output, and otherwise as it was passed.
    pub fn arg(self, name: &str) -> Value<'a> {
        self.row.args.fields().iter().find(|field| field.name == name).map_or(Value::NONE, |field| self.field(field))
    }

    pub(crate) fn field(self, field: &'static Field) -> Value<'a> {
        let is_output = matches!(field.shape.role, Role::Pointer { flow: Flow::Out, .. });
        Value { copy: if is_output { self.output } else { self.input }, at: field.offset, shape: &field.shape }
    }

    pub(crate) fn operand(self, position: usize) -> Value<'a> {
        match self.row.operands.get(position) {
            Some(&Operand::Field(field)) => self.field(&self.row.args.fields()[field]),
            _ => Value::NONE,
        }
    }

    /// An operand's number, through its pointer if it is one.
    pub(crate) fn number(self, position: usize) -> Option<u64> {
        Some(match *self.row.operands.get(position)? {
            Operand::Number(number) => number,
            Operand::Field(_) => self.operand(position).target().number(),
        })
    }
}

impl<'a> Value<'a> {
    pub const NONE: Value<'static> = Value { copy: &[], at: 0, shape: &NOTHING };

    pub fn bytes(self) -> &'a [u8] {
        self.copy.get(self.at..self.at + self.shape.size).unwrap_or_default()
    }

    /// The number that lies at `place` within this struct.
    pub fn read(self, place: Place) -> u64 {
        let bytes = self.copy.get(self.at + place.offset..).unwrap_or_default();
        match bytes.first_chunk() {
            Some(word) if place.size > 0 => u64::from_le_bytes(*word) & u64::MAX >> (64 - 8 * place.size.min(8)),
            _ => bytes.iter().take(place.size).rev().fold(0, |number, &byte| number << 8 | u64::from(byte)),
        }
    }

    pub fn number(self) -> u64 {
        self.read(Place { offset: 0, size: self.shape.size })
    }

    pub fn handle(self) -> Handle {
        Handle(self.number())
    }

    pub fn address(self) -> Address {
        Address(self.number())
    }

    /// Where this pointer leads, if it was followed.
    pub fn link(self) -> Option<Link> {
        Link::decode(self.number()).filter(|link| link.offset + link.len <= self.copy.len())
    }

    /// The bytes behind this pointer.
    pub fn pointee(self) -> &'a [u8] {
        self.link().map_or(&[], |link| &self.copy[link.offset..][..link.len])
    }

    pub fn text(self) -> String {
        String::from_utf8_lossy(self.pointee().split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
    }

    /// The items behind a pointer, or else the value itself.
    pub fn items(self) -> impl Iterator<Item = Value<'a>> {
        let (shape, start, count) = match (&self.shape.role, self.link()) {
            (Role::Pointer { to, .. }, Some(link)) => (&**to, link.offset, link.len / to.size.max(1)),
            (Role::Pointer { .. }, None) => (self.shape, 0, 0),
            _ => (self.shape, self.at, 1),
        };
        (0..count).map(move |index| Value { copy: self.copy, at: start + index * shape.size, shape })
    }

    /// The first of [`items`](Self::items).
    pub fn target(self) -> Value<'a> {
        self.items().next().unwrap_or(Value::NONE)
    }

    /// The fields of this struct that have a meaning now.
    pub fn fields(self) -> impl Iterator<Item = (&'static Field, Value<'a>)> {
        let active = move |field: &&Field| field.when.as_ref().is_none_or(|when| when.accepts(self.read(when.place)));
        self.shape.fields().iter().filter(active).map(move |field| (field, self.at_field(field)))
    }

    pub fn field(self, name: &str) -> Value<'a> {
        self.fields().find(|(field, _)| field.name == name).map_or(Value::NONE, |(_, value)| value)
    }

    /// The field at this offset, by which a shape names a neighbour.
    pub fn field_by_offset(self, offset: usize) -> Value<'a> {
        self.fields().find(|(field, _)| field.offset == offset).map_or(Value::NONE, |(_, value)| value)
    }

    pub fn at_field(self, field: &'static Field) -> Value<'a> {
        Value { copy: self.copy, at: self.at + field.offset, shape: &field.shape }
    }

    pub fn struct_name(self) -> &'static str {
        if let Role::Struct { name, .. } = self.shape.role { name } else { "" }
    }

    /// The kernel and the parameter bytes behind a launch's `kernelParams` or `extra`.
    pub(crate) fn params(self) -> Option<(KernelId, &'a [u8])> {
        let (id, bytes) = self.pointee().split_first_chunk()?;
        Some((KernelId(u64::from_le_bytes(*id) as u32), bytes))
    }
}
