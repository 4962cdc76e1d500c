//! Reads PTX text. Whatever lies outside the subset is refused.

use super::{Instruction, Kernel, Operand, Operation};
use std::collections::HashMap;
use std::ops::Range;

/// The architecture that a module needs, and its kernels. `place` gives a variable of so many bytes its address.
pub fn parse(text: &str, mut place: impl FnMut(&str, u64) -> Option<u64>) -> Option<(i32, Vec<Kernel>)> {
    let lines = text.lines().map(|line| line.split("//").next().unwrap_or_default().trim());
    let text =
        lines.filter(|line| !line.starts_with(".loc ") && !line.starts_with(".file ")).collect::<Vec<_>>().join(" ");
    let (_, target) = text.split_once(".target sm_")?;
    let architecture = target.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    let (mut parts, mut variables) = (text.split(".entry "), HashMap::new());
    for declaration in parts.next()?.split(".global ").skip(1) {
        let (kind, name) = declaration.split_once(';')?.0.split_once(' ')?;
        variables.insert(name, place(name, size_of_type(kind)? as u64)?);
    }
    Some((architecture, parts.map(|text| kernel(text, &variables)).collect::<Option<_>>()?))
}

/// What the names within one kernel stand for.
#[derive(Default)]
struct Scope<'a> {
    constants: HashMap<&'a str, u64>,
    registers: HashMap<&'a str, usize>,
}

fn kernel<'a>(text: &'a str, variables: &HashMap<&'a str, u64>) -> Option<Kernel> {
    let (name, rest) = text.split_once('(')?;
    let (declarations, rest) = rest.split_once(')')?;
    let (body, _) = rest.split_once('{')?.1.split_once('}')?;
    let (mut scope, mut params) =
        (Scope { constants: variables.clone(), ..Scope::default() }, Vec::<Range<usize>>::new());
    for declaration in declarations.split(',').filter(|declaration| !declaration.trim().is_empty()) {
        let (name, alignment, size) = match declaration.split_whitespace().collect::<Vec<_>>()[..] {
            [".param", kind, name] => (name, size_of_type(kind)?, size_of_type(kind)?),
            [".param", ".align", alignment, ".b8", array] => {
                let (name, len) = array.strip_suffix(']')?.split_once('[')?;
                (name, alignment.parse().ok()?, len.parse().ok()?)
            }
            _ => return None,
        };
        let start = params.last().map_or(0, |last| last.end).checked_next_multiple_of(alignment)?;
        scope.constants.insert(name, start as u64);
        params.push(start..start + size);
    }
    let mut statements = Vec::new();
    for mut statement in body.split(';').map(str::trim) {
        while let Some((label, rest)) = statement.split_once(':') {
            scope.constants.insert(label, statements.len() as u64);
            statement = rest.trim();
        }
        statements.extend((!statement.is_empty() && !statement.starts_with(".reg")).then_some(statement));
    }
    let code = statements.into_iter().map(|statement| scope.instruction(statement)).collect::<Option<_>>()?;
    Some(Kernel { name: std::ffi::CString::new(name.trim()).ok()?, params, registers: scope.registers.len(), code })
}

fn size_of_type(name: &str) -> Option<usize> {
    match name.trim_start_matches('.') {
        "u32" | "b32" => Some(4),
        "u64" | "b64" | "pred" => Some(8),
        _ => None,
    }
}

impl<'a> Scope<'a> {
    fn instruction(&mut self, statement: &'a str) -> Option<Instruction> {
        let mut words = statement.split([' ', '\t', ',']).filter(|word| !word.is_empty()).peekable();
        let guard = words.next_if(|word| word.starts_with('@'));
        let guard = guard.map(|word| (self.register(word.trim_start_matches(['@', '!'])), !word.starts_with("@!")));
        let opcode = words.next()?;
        let (name, kind) = opcode.rsplit_once('.').unwrap_or((opcode, "b64"));
        let (operation, count) = match name {
            "mov" | "cvt.u64" | "cvta.to.global" => (Operation::Move, 2),
            "add" => (Operation::Compute(u64::wrapping_add), 3),
            "sub" => (Operation::Compute(u64::wrapping_sub), 3),
            "mul.lo" => (Operation::Compute(u64::wrapping_mul), 3),
            "shl" => (Operation::Compute(|a, b| a.unbounded_shl(b as u32)), 3),
            "and" => (Operation::Compute(|a, b| a & b), 3),
            "xor" => (Operation::Compute(|a, b| a ^ b), 3),
            "setp.eq" => (Operation::Compute(|a, b| (a == b).into()), 3),
            "setp.ne" => (Operation::Compute(|a, b| (a != b).into()), 3),
            "setp.lt" => (Operation::Compute(|a, b| (a < b).into()), 3),
            "setp.ge" => (Operation::Compute(|a, b| (a >= b).into()), 3),
            "mul.wide" => (Operation::MultiplyWide, 3),
            "mad.lo" => (Operation::MultiplyAdd, 4),
            "ld.param" => (Operation::LoadParam, 2),
            "ld.global" | "ld.volatile.global" => (Operation::Load, 2),
            "st.global" | "st.volatile.global" => (Operation::Store, 2),
            "atom.global.add" => (Operation::AtomicAdd, 3),
            "bra" => (Operation::Branch, 1),
            "ret" => (Operation::Return, 0),
            "trap" => (Operation::Trap, 0),
            _ => return None,
        };
        let operands: Vec<Operand> = words.map(|word| self.operand(word)).collect::<Option<_>>()?;
        (operands.len() == count).then_some(Instruction { guard, operation, size: size_of_type(kind)?, operands })
    }

    fn operand(&mut self, word: &'a str) -> Option<Operand> {
        let word = word.trim_matches(['[', ']']);
        let (name, offset) = word.split_once('+').unwrap_or((word, "0"));
        let offset: u64 = offset.parse().ok()?;
        Some(match name {
            "%tid.x" => Operand::Thread,
            "%ntid.x" => Operand::Threads,
            "%ctaid.x" => Operand::Block,
            "%globaltimer" => Operand::Clock,
            _ if name.starts_with('%') && !name.contains('.') => Operand::Register(self.register(name), offset),
            _ => Operand::Number(self.constants.get(name).copied().or_else(|| name.parse().ok())? + offset),
        })
    }

    fn register(&mut self, name: &'a str) -> usize {
        let next = self.registers.len();
        *self.registers.entry(name).or_insert(next)
    }
}
