//! A pretend process, whose calls are captured as the shim would capture them.

use offtrace_calls::capture::{Memory, Phase, capture};
use offtrace_calls::{CallId, Row, View};

/// Its memory. An address is an offset, and all that lies outside reads as zero.
pub struct Process(pub Vec<u8>);

#[derive(Clone)]
pub struct Made {
    pub row: &'static Row,
    pub input: Vec<u8>,
    pub output: Vec<u8>,
}

impl Made {
    pub fn view(&self) -> View<'_> {
        View { row: self.row, input: &self.input, output: &self.output }
    }
}

impl Process {
    pub fn new() -> Process {
        Process(vec![0; 8])
    }

    pub fn put(&mut self, bytes: &[u8]) -> u64 {
        self.0.extend(bytes);
        (self.0.len() - bytes.len()) as u64
    }

    pub fn put_words(&mut self, words: &[u64]) -> u64 {
        self.put(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
    }

    /// A call that has succeeded. Its outputs are already in memory.
    pub fn call(&mut self, id: CallId, words: &[u64]) -> Made {
        let (row, words) = (id.row().unwrap(), self.put_words(words));
        let [input, output] = [Phase::Entry, Phase::Exit].map(|phase| {
            let mut copy = Vec::new();
            capture(row, words, phase, self, &mut copy);
            copy
        });
        Made { row, input, output }
    }

    /// A call whose first argument points to its only output.
    pub fn create(&mut self, id: CallId, output: u64, words: &[u64]) -> Made {
        let output = self.put_words(&[output]);
        self.call(id, &[&[output], words].concat())
    }

    fn at(&self, address: u64) -> &[u8] {
        self.0.get(address as usize..).unwrap_or_default()
    }
}

impl Memory for Process {
    fn number(&mut self, address: u64, size: usize) -> u64 {
        self.at(address).iter().take(size).rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    fn bytes(&mut self, address: u64, len: usize, out: &mut Vec<u8>) {
        out.extend(self.at(address).iter().chain(std::iter::repeat(&0)).take(len));
    }

    fn text(&mut self, address: u64, out: &mut Vec<u8>) {
        out.extend(self.at(address).iter().take_while(|&&byte| byte != 0).chain(&[0]));
    }

    fn code(&mut self, address: u64, _is_file: bool, out: &mut Vec<u8>) {
        self.bytes(address, 24, out);
    }

    /// A kernel's id is its handle, and it has one word of parameters.
    fn params(&mut self, function: u64, params: u64, extra: u64, out: &mut Vec<u8>) {
        out.extend(function.to_le_bytes());
        let first = if params != 0 { self.number(params, 8) } else { self.number(extra.wrapping_add(8), 8) };
        self.bytes(first, 8, out);
    }
}
