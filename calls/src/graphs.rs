//! Follows what each CUDA graph holds, through capture, editing, cloning and instantiation.

use crate::Handle;
use crate::op::{GraphOp, Op, Work};
use crate::order::{Capture, Placement};
use rustc_hash::FxHashMap;

/// CUDA allows no cycles. A trace that has one is cut off at this depth.
const MAX_DEPTH: usize = 32;

type GraphId = u64;

#[derive(Clone)]
struct Node<T> {
    payload: Option<T>,
    children: Vec<GraphId>,
    enabled: bool,
    destroyed: bool,
}

struct Graph<T> {
    nodes: Vec<Node<T>>,
    /// The graph that this is a copy of. A node has the same position in both.
    origin: GraphId,
}

/// Every graph of a process, with a `T` of the caller's choice for each node.
pub struct Graphs<T> {
    graphs: FxHashMap<GraphId, Graph<T>>,
    next: GraphId,
    by_handle: FxHashMap<Handle, GraphId>,
    captures: FxHashMap<Capture, GraphId>,
    nodes: FxHashMap<Handle, (GraphId, usize)>,
}

impl<T> Default for Graphs<T> {
    fn default() -> Self {
        let (graphs, by_handle, captures, nodes) = Default::default();
        Graphs { graphs, next: 0, by_handle, captures, nodes }
    }
}

impl<T: Clone> Graphs<T> {
    /// Applies a call that has succeeded. `payload` describes its work, if that becomes a node.
    pub fn apply(&mut self, op: &Op, placement: Placement, payload: impl FnOnce() -> Option<T>) {
        let capture = if let Placement::Captured(capture) = placement { Some(capture) } else { None };
        let captured = capture.and_then(|capture| self.captures.get(&capture).copied());
        let Op::Graph(op) = op else {
            if let Some(graph) = captured {
                self.add(graph, op.work().unwrap_or(&Work::Other), payload());
            }
            return;
        };
        match *op {
            GraphOp::BeginCapture { into } => {
                let graph = if let Some(handle) = into { self.named(handle) } else { self.create(None) };
                self.captures.extend(capture.map(|capture| (capture, graph)));
            }
            GraphOp::CaptureInfo { graph, ref last } => {
                let Some(id) = captured else { return };
                self.by_handle.insert(graph, id);
                // A node that shows for the first time, as the only thing to follow, is the one just captured.
                if let ([node], Some(position)) = (&last[..], self.len(id).checked_sub(1))
                    && self.nodes.get(node).is_none_or(|&(home, _)| home != id)
                {
                    self.nodes.insert(*node, (id, position));
                }
            }
            GraphOp::EndCapture { graph } => {
                self.by_handle.extend(capture.and_then(|capture| self.captures.remove(&capture)).map(|id| (graph, id)));
            }
            GraphOp::Copy { to, from } => self.overwrite(to, from),
            GraphOp::Destroy(graph) => self.by_handle.remove(&graph).into_iter().for_each(|id| self.destroy(id)),
            GraphOp::AddNode { graph, node, ref work } => {
                let graph = self.named(graph);
                self.nodes.insert(node, (graph, self.len(graph)));
                self.add(graph, work, payload());
            }
            GraphOp::SetNode { exec, node, ref work } => {
                let children = self.children(work);
                if let Some(node) = self.node(exec, node) {
                    node.payload = payload();
                    std::mem::replace(&mut node.children, children).into_iter().for_each(|old| self.destroy(old));
                }
            }
            GraphOp::EnableNode { exec, node, enabled } => {
                if let Some(node) = self.node(exec, node) {
                    (node.enabled, node.destroyed) = (enabled, exec.is_none());
                }
            }
            GraphOp::ListNodes { graph, ref nodes } => {
                // The driver lists nodes in the order of their creation.
                let id = self.named(graph);
                let live = self.graphs.get(&id).into_iter().flat_map(|graph| graph.nodes.iter().enumerate());
                let positions = live.filter(|(_, node)| !node.destroyed).map(|(position, _)| (id, position));
                self.nodes.extend(nodes.iter().copied().zip(positions));
            }
            GraphOp::FindNode { graph, node, original } => {
                self.nodes.extend(self.locate(Some(graph), original).map(|place| (node, place)));
            }
            GraphOp::ChildGraph { node, graph } => {
                let child = self.node(None, node).and_then(|node| node.children.first().copied());
                self.by_handle.extend(child.map(|child| (graph, child)));
            }
        }
    }

    /// Visits the payload of every node that a launch of this graph may run, in the order of their creation.
    pub fn visit(&self, graph: Handle, mut visitor: impl FnMut(&T)) {
        if let Some(&id) = self.by_handle.get(&graph) {
            self.walk(id, 0, &mut visitor);
        }
    }

    fn walk(&self, id: GraphId, depth: usize, visitor: &mut impl FnMut(&T)) {
        let nodes = self.graphs.get(&id).filter(|_| depth < MAX_DEPTH).map_or(&[][..], |graph| &graph.nodes);
        for node in nodes.iter().filter(|node| node.enabled) {
            node.payload.iter().for_each(&mut *visitor);
            node.children.iter().for_each(|&child| self.walk(child, depth + 1, visitor));
        }
    }

    fn add(&mut self, graph: GraphId, work: &Work, payload: Option<T>) {
        let node = Node { payload, children: self.children(work), enabled: true, destroyed: false };
        self.graphs.entry(graph).and_modify(|graph| graph.nodes.push(node));
    }

    fn children(&mut self, work: &Work) -> Vec<GraphId> {
        match work {
            Work::Graph(child) => {
                let child = self.named(*child);
                vec![self.copy(child, 0)]
            }
            Work::Bodies(bodies) => {
                bodies.iter().for_each(|body| _ = self.by_handle.remove(body));
                bodies.iter().map(|&body| self.named(body)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn len(&self, id: GraphId) -> usize {
        self.graphs.get(&id).map_or(0, |graph| graph.nodes.len())
    }

    fn create(&mut self, origin: Option<GraphId>) -> GraphId {
        self.next += 1;
        self.graphs.insert(self.next, Graph { nodes: Vec::new(), origin: origin.unwrap_or(self.next) });
        self.next
    }

    fn named(&mut self, handle: Handle) -> GraphId {
        let known = self.by_handle.get(&handle).copied().filter(|id| self.graphs.contains_key(id));
        let id = known.unwrap_or_else(|| self.create(None));
        self.by_handle.insert(handle, id);
        id
    }

    /// Makes a handle stand for a copy of a graph.
    fn overwrite(&mut self, to: Handle, from: Handle) {
        let from = self.named(from);
        let copy = self.copy(from, 0);
        let Some(old) = self.by_handle.insert(to, copy).filter(|&old| old != from) else { return };
        // An updated executable still answers to the nodes of the graph that it was made from.
        if let Some(origin) = self.graphs.get(&old).map(|old| old.origin) {
            self.graphs.entry(copy).and_modify(|graph| graph.origin = origin);
        }
        self.destroy(old);
    }

    fn copy(&mut self, from: GraphId, depth: usize) -> GraphId {
        let mut nodes =
            self.graphs.get(&from).filter(|_| depth < MAX_DEPTH).map_or_default(|graph| graph.nodes.clone());
        for child in nodes.iter_mut().flat_map(|node| &mut node.children) {
            *child = self.copy(*child, depth + 1);
        }
        let id = self.create(Some(from));
        self.graphs.entry(id).and_modify(|graph| graph.nodes = nodes);
        id
    }

    fn destroy(&mut self, id: GraphId) {
        for node in self.graphs.remove(&id).into_iter().flat_map(|graph| graph.nodes) {
            node.children.into_iter().for_each(|child| self.destroy(child));
        }
    }

    /// Where a node lies: in its own graph, or its counterpart in a copy of that graph.
    fn locate(&self, copy: Option<Handle>, node: Handle) -> Option<(GraphId, usize)> {
        let &(home, position) = self.nodes.get(&node)?;
        let Some(copy) = copy else { return Some((home, position)) };
        let mut candidates = vec![*self.by_handle.get(&copy)?];
        while let Some(id) = candidates.pop() {
            let graph = self.graphs.get(&id)?;
            if graph.origin == home {
                return Some((id, position));
            }
            candidates.extend(graph.nodes.iter().flat_map(|node| &node.children).filter(|&&child| child < id));
        }
        None
    }

    fn node(&mut self, copy: Option<Handle>, node: Handle) -> Option<&mut Node<T>> {
        let (graph, position) = self.locate(copy, node)?;
        self.graphs.get_mut(&graph)?.nodes.get_mut(position)
    }
}
