//! Numbers each kernel's launches, those from graphs included.

use crate::Model;
use crate::arguments::kernel_of;
use crate::per_graph::PerGraph;
use calls::KernelId;
use calls::near::NearMap;
use calls::op::{Op, Work};
use format::Call;
use std::collections::BTreeMap;
use std::sync::Arc;

/// One launch of a kernel, directly or from a graph.
#[derive(Clone, Debug)]
pub struct KernelRun {
    pub kernel: KernelId,
    /// It is this kernel's `launch`th, from 1.
    pub launch: u64,
    /// For a launch from a graph, the call that put the kernel there.
    pub node: Option<Arc<Call>>,
}

/// The [`KernelRun`]s of one call, in a form that is cheap to make and to keep. Few are ever listed.
pub(crate) enum Runs {
    None,
    Direct { kernel: KernelId, launch: u64 },
    Graph(Box<GraphRuns>),
}

pub(crate) struct GraphRuns {
    kernels: Arc<GraphKernels>,
    /// How often each of its distinct kernels had been launched before.
    before: Vec<u64>,
}

struct GraphKernels {
    nodes: Vec<(KernelId, Arc<Call>)>,
    /// Each distinct kernel, and how many nodes have it.
    distinct: Vec<(KernelId, u64)>,
}

#[derive(Default)]
pub(super) struct Launches {
    counts: NearMap<KernelId, u64>,
    graphs: PerGraph<Arc<GraphKernels>>,
}

impl Runs {
    pub fn len(&self) -> usize {
        match self {
            Runs::None => 0,
            Runs::Direct { .. } => 1,
            Runs::Graph(graph) => graph.kernels.nodes.len(),
        }
    }

    pub fn list(&self) -> Vec<KernelRun> {
        match *self {
            Runs::None => Vec::new(),
            Runs::Direct { kernel, launch } => vec![KernelRun { kernel, launch, node: None }],
            Runs::Graph(ref graph) => {
                let (GraphKernels { nodes, distinct }, mut counts) = (&*graph.kernels, graph.before.clone());
                let run = |(kernel, node): &(KernelId, Arc<Call>)| {
                    let count = &mut counts[distinct.partition_point(|(other, _)| other < kernel)];
                    *count += 1;
                    KernelRun { kernel: *kernel, launch: *count, node: Some(node.clone()) }
                };
                nodes.iter().map(run).collect()
            }
        }
    }
}

impl Launches {
    /// Counts more launches of a kernel, and returns how many there were before.
    pub fn add(&mut self, kernel: KernelId, more: u64) -> u64 {
        let count = self.counts.entry(kernel).or_default();
        std::mem::replace(count, *count + more)
    }
}

impl Model {
    /// Counts the launches of work that has just been queued.
    pub(crate) fn count_launches(&mut self, op: &Op) -> Runs {
        match *op {
            Op::Enqueue(Work::Kernel(launch)) => {
                Runs::Direct { kernel: launch.kernel, launch: self.launches.add(launch.kernel, 1) + 1 }
            }
            Op::Enqueue(Work::Graph(graph)) => {
                let kernels = Arc::clone(self.launches.graphs.get(self.revision, graph, || {
                    let (mut nodes, mut distinct) = (Vec::new(), BTreeMap::new());
                    self.graphs.visit(graph, |node| nodes.extend(kernel_of(node).map(|id| (id, node.clone()))));
                    nodes.iter().for_each(|&(kernel, _)| *distinct.entry(kernel).or_default() += 1);
                    Arc::new(GraphKernels { nodes, distinct: distinct.into_iter().collect() })
                }));
                let before = kernels.distinct.iter().map(|&(kernel, nodes)| self.launches.add(kernel, nodes)).collect();
                Runs::Graph(Box::new(GraphRuns { kernels, before }))
            }
            _ => Runs::None,
        }
    }
}
