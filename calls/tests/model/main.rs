//! The deep copy of a call, and the models of ordering and of graphs that are built on it.

mod capture;
mod graphs;
mod order;
mod process;

/// A seeded generator, so that a failure repeats.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 24) % bound
    }
}
