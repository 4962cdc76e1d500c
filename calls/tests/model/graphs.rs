use offtrace_calls::Handle;
use offtrace_calls::graphs::Graphs;
use offtrace_calls::op::{GraphOp, Op, Work};
use offtrace_calls::order::{Capture, Placement};

const GRAPH: Handle = Handle(1);
const OTHER: Handle = Handle(2);
const EXEC: Handle = Handle(3);

/// Each node's payload is a letter, which is also its handle.
#[derive(Default)]
struct Letters(Graphs<char>);

fn node(letter: char) -> Handle {
    Handle(letter.into())
}

impl Letters {
    fn apply(&mut self, op: GraphOp, payload: Option<char>) {
        self.0.apply(&Op::Graph(op), Placement::Nowhere, || payload);
    }

    fn add(&mut self, graph: Handle, letters: &str) {
        for letter in letters.chars() {
            self.apply(GraphOp::AddNode { graph, node: node(letter), work: Work::Other }, Some(letter));
        }
    }

    fn copy(&mut self, to: Handle, from: Handle) {
        self.apply(GraphOp::Copy { to, from }, None);
    }

    fn set(&mut self, exec: Option<Handle>, letter: char, to: char) {
        self.apply(GraphOp::SetNode { exec, node: node(letter), work: Work::Other }, Some(to));
    }

    fn runs(&self, graph: Handle) -> String {
        let mut letters = String::new();
        self.0.visit(graph, |&letter| letters.push(letter));
        letters
    }
}

#[test]
fn an_executable_and_its_graph_change_apart() {
    let mut graphs = Letters::default();
    graphs.add(GRAPH, "abc");
    graphs.copy(EXEC, GRAPH);
    graphs.set(None, 'a', 'x');
    graphs.set(Some(EXEC), 'b', 'y');
    graphs.apply(GraphOp::EnableNode { exec: Some(EXEC), node: node('c'), enabled: false }, None);
    assert_eq!([graphs.runs(GRAPH), graphs.runs(EXEC)], ["xbc", "ay"]);
    graphs.apply(GraphOp::Destroy(GRAPH), None);
    assert_eq!([graphs.runs(GRAPH), graphs.runs(EXEC)], ["", "ay"]);
}

#[test]
fn an_updated_executable_answers_to_the_nodes_of_its_first_graph() {
    let mut graphs = Letters::default();
    graphs.add(GRAPH, "ab");
    graphs.add(OTHER, "cd");
    graphs.copy(EXEC, GRAPH);
    graphs.copy(EXEC, OTHER);
    graphs.set(Some(EXEC), 'b', 'x');
    assert_eq!(graphs.runs(EXEC), "cx");
}

#[test]
fn a_child_graph_is_copied_when_it_is_added() {
    let mut graphs = Letters::default();
    graphs.add(OTHER, "b");
    graphs.add(GRAPH, "a");
    graphs.apply(GraphOp::AddNode { graph: GRAPH, node: node('k'), work: Work::Graph(OTHER) }, None);
    graphs.add(OTHER, "x");
    graphs.apply(GraphOp::ChildGraph { node: node('k'), graph: Handle(9) }, None);
    graphs.add(Handle(9), "c");
    graphs.copy(EXEC, GRAPH);
    graphs.set(Some(EXEC), 'c', 'd');
    assert_eq!([graphs.runs(GRAPH), graphs.runs(EXEC)], ["abc", "abd"]);
}

#[test]
fn captured_work_becomes_nodes_that_a_listing_names() {
    let (mut graphs, captured) = (Letters::default(), Placement::Captured(Capture(0)));
    graphs.0.apply(&Op::Graph(GraphOp::BeginCapture { into: None }), captured, || None);
    for (letter, placement) in [('a', captured), ('z', Placement::Nowhere), ('b', captured), ('c', captured)] {
        graphs.0.apply(&Op::Enqueue(Work::Other), placement, || Some(letter));
    }
    graphs.0.apply(&Op::Graph(GraphOp::EndCapture { graph: GRAPH }), captured, || None);
    graphs.apply(GraphOp::ListNodes { graph: GRAPH, nodes: "pqr".chars().map(node).collect() }, None);
    graphs.apply(GraphOp::EnableNode { exec: None, node: node('p'), enabled: false }, None);
    graphs.apply(GraphOp::ListNodes { graph: GRAPH, nodes: "st".chars().map(node).collect() }, None);
    graphs.set(None, 't', 'x');
    assert_eq!(graphs.runs(GRAPH), "bx");
}
