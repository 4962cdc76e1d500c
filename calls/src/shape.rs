//! What each argument and struct field means: a C type with the table's annotations applied.

use crate::ctype::CType;
use crate::cuda::Kind;
use rustc_hash::FxHashMap;

/// Where a number lies within its struct.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub offset: usize,
    pub size: usize,
}

/// Who fills the memory behind a pointer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    In,
    Out,
    InOut,
    /// The driver does, and the trace does not care: a log buffer.
    Scratch,
}

/// How many items lie behind a pointer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    Fixed(usize),
    /// As many as a neighbouring field says.
    Field(Place),
    /// As many as the number of `size` bytes that a neighbouring pointer leads to.
    Behind(Place),
}

#[derive(Debug)]
pub enum Role {
    Int {
        signed: bool,
    },
    Float,
    Bytes,
    Address,
    Handle(Kind),
    /// A function of the program's. Replay supplies its own.
    Callback,
    /// A pointer that is recorded as a number and replayed as null.
    Dropped,
    /// `deep` are the positions of the fields that take more to record than their own bytes.
    Struct {
        name: &'static str,
        fields: Vec<Field>,
        deep: Vec<usize>,
    },
    Pointer {
        flow: Flow,
        count: Count,
        to: Box<Shape>,
    },
    Text,
    /// Device code, which comes without a length.
    Image,
    /// The name of a file of device code.
    File,
    /// A launch's `kernelParams`. The offsets are those of the neighbours that go with it.
    Params {
        function: usize,
        kernel: Option<usize>,
        extra: Option<usize>,
    },
    /// A launch's `extra`, which is handled with its `Params`.
    Extra,
    /// The values of an option list. Bit `n` of `plain` is set if option `n` is a number, not a pointer.
    Options {
        keys: usize,
        count: Place,
        plain: u64,
    },
}

#[derive(Debug)]
pub struct Shape {
    pub size: usize,
    pub role: Role,
}

/// A test on a neighbouring number.
#[derive(Clone, Debug)]
pub struct Condition {
    pub place: Place,
    values: Vec<u64>,
    negated: bool,
}

#[derive(Debug)]
pub struct Field {
    pub name: &'static str,
    pub offset: usize,
    pub shape: Shape,
    /// The field has a meaning only while this holds, as in a tagged union.
    pub when: Option<Condition>,
    /// A call can be replayed only if this holds.
    pub only: Option<Condition>,
    /// The driver writes this field of a struct that the program passed in.
    pub result: bool,
}

impl Condition {
    pub fn accepts(&self, value: u64) -> bool {
        self.values.contains(&value) != self.negated
    }
}

impl Role {
    pub(crate) fn structure(name: &'static str, fields: Vec<Field>) -> Role {
        Role::Struct {
            name,
            deep: (0..fields.len()).filter(|&position| !fields[position].shape.is_flat()).collect(),
            fields,
        }
    }
}

impl Shape {
    pub fn fields(&self) -> &[Field] {
        match &self.role {
            Role::Struct { fields, .. } => fields,
            _ => &[],
        }
    }

    pub fn is_flat(&self) -> bool {
        match &self.role {
            Role::Struct { deep, .. } => deep.is_empty(),
            Role::Int { .. } | Role::Float | Role::Bytes | Role::Address | Role::Handle(_) => true,
            Role::Callback | Role::Dropped | Role::Extra => true,
            _ => false,
        }
    }
}

/// The JIT options that are numbers. The others point to logs and symbol lists, or are outputs.
const PLAIN_JIT_OPTIONS: u64 = !(0b11111 << 2 | 0b111 << 17 | 0b1111 << 25) & ((1 << 36) - 1);

/// `name=word+word` items from the table, in order.
pub(crate) type Annotations<'a> = Vec<(&'a str, &'a str)>;

/// A field as the header declares it: name, offset, whether it is in a union, and type.
pub(crate) type Declared = (&'static str, usize, bool, &'static CType);

/// Applies annotations to C types.
pub(crate) struct Resolver<'a> {
    pub structs: FxHashMap<&'a str, Annotations<'a>>,
}

impl Resolver<'_> {
    /// Gives a shape to each field. `default` is the annotation of a field that has none.
    pub fn fields(
        &self,
        declared: &[Declared],
        annotations: &Annotations,
        default: impl Fn(&CType) -> &'static str,
    ) -> Vec<Field> {
        let mut fields = Vec::new();
        for &(name, offset, in_union, ty) in declared {
            let covers =
                |key: &str| name.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
            let mut specs: Vec<&str> =
                annotations.iter().filter(|(key, _)| covers(key)).map(|(_, spec)| *spec).collect();
            if specs.is_empty() && !in_union {
                specs.push(default(ty));
            }
            fields.extend(specs.into_iter().map(|spec| self.field(name, offset, ty, spec, declared)));
        }
        fields
    }

    fn field(&self, name: &'static str, offset: usize, ty: &CType, spec: &str, neighbours: &[Declared]) -> Field {
        let condition = |(tag, values): (&str, &str)| Condition {
            place: place(neighbours, tag).unwrap_or_else(|| panic!("{name}: no field {tag}")),
            negated: values.starts_with('!'),
            values: values.trim_start_matches('!').split('/').map(|value| value.parse().expect("a number")).collect(),
        };
        let (mut when, mut only, mut result, mut words) = (None, None, false, Vec::new());
        for word in spec.split('+').filter(|word| !word.is_empty()) {
            match word.split_once(':') {
                Some(("only", values)) => only = Some(condition((name, values))),
                Some(test) => when = Some(condition(test)),
                None if word == "result" => result = true,
                None if word == "always" => {}
                None => words.push(word),
            }
        }
        let shape = self.shape(ty, &words, neighbours);
        Field { name, offset, shape, when, only, result }
    }

    /// Each of `words` is used up by one level of pointer, from the outside in.
    fn shape(&self, ty: &CType, words: &[&str], neighbours: &[Declared]) -> Shape {
        let role = match *ty {
            CType::Int { signed, .. } => Role::Int { signed },
            CType::Float => Role::Float,
            CType::Void | CType::Char | CType::Bytes(_) => Role::Bytes,
            CType::Address => Role::Address,
            CType::Handle(kind) => Role::Handle(kind),
            CType::Callback if words.is_empty() => Role::Callback,
            CType::Callback => Role::Dropped,
            CType::Struct { name, fields, .. } => {
                let declared: Vec<Declared> = fields.iter().map(|f| (f.name, f.offset, f.in_union, f.ty)).collect();
                let none = Annotations::new();
                Role::structure(name, self.fields(&declared, self.structs.get(name).unwrap_or(&none), |_| ""))
            }
            CType::Pointer { to, .. } => self.pointer(to, words, neighbours),
        };
        Shape { size: ty.size(), role }
    }

    fn pointer(&self, to: &CType, words: &[&str], neighbours: &[Declared]) -> Role {
        let find = |names: &[&str]| names.iter().find_map(|name| place(neighbours, name));
        let need = |name: &str| find(&[name]).unwrap_or_else(|| panic!("no field {name}"));
        let word = words.first().copied().unwrap_or("dropped");
        let (word, operands) =
            word.split_once('[').map_or((word, ""), |(word, rest)| (word, rest.trim_end_matches(']')));
        let flow = match word {
            "dropped" => return Role::Dropped,
            "address" => return Role::Address,
            "text" => return Role::Text,
            "image" => return Role::Image,
            "file" => return Role::File,
            "extra" => return Role::Extra,
            "params" => {
                let function = find(&["f", "func"]).expect("parameters need a function").offset;
                let offset = |name| find(&[name]).map(|place| place.offset);
                return Role::Params { function, kernel: offset("kern"), extra: offset("extra") };
            }
            "jit-options" | "library-options" => {
                let (keys, count) = operands.split_once(',').expect("keys and a count");
                let plain = if word == "jit-options" { PLAIN_JIT_OPTIONS } else { 0b10 };
                return Role::Options { keys: need(keys).offset, count: need(count), plain };
            }
            "in" => Flow::In,
            "out" => Flow::Out,
            "inout" => Flow::InOut,
            "scratch" => Flow::Scratch,
            _ => panic!("unknown annotation {word}"),
        };
        let count = match (operands.parse(), neighbours.iter().find(|field| field.0 == operands)) {
            _ if operands.is_empty() => Count::Fixed(1),
            (Ok(fixed), _) => Count::Fixed(fixed),
            (_, Some(&(_, offset, _, CType::Pointer { to, .. }))) => Count::Behind(Place { offset, size: to.size() }),
            _ => Count::Field(need(operands)),
        };
        Role::Pointer { flow, count, to: Box::new(self.shape(to, &words[1..], neighbours)) }
    }
}

fn place(fields: &[Declared], name: &str) -> Option<Place> {
    fields.iter().find(|field| field.0 == name).map(|&(_, offset, _, ty)| Place { offset, size: ty.size() })
}
