//! Finds, for each kernel of a graph's launch, the call with which it was captured.
//!
//! A graph of one stream runs in the order of its capture. In one with branches that holds only for
//! work of one shape, and only if all of that is of one stream. Whatever does not fit gets nothing.

use std::{
    cell::{Cell, OnceCell},
    rc::Rc,
};

use rocprof_bpf_model::{Correlation, StackId, StreamName, Time};
use rustc_hash::FxHashMap;

use super::{
    operators::{Called, Correlations},
    timeline::Awaited,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shape {
    /// With its grid and its workgroup, where the call tells them.
    Kernel(Option<[[u32; 3]; 2]>),
    Copy {
        bytes: Option<u64>,
    },
    /// HIP may make several kernels of one.
    Fill,
}

/// One call that was captured.
pub struct Node {
    pub shape: Shape,
    pub stream: StreamName,
    pub tid: u32,
    pub time: Time,
    pub stack: Option<StackId>,
    pub operator: Awaited,
    /// The call around it that stands in for an operator.
    pub stand_in: Option<Rc<Called>>,
}

impl Node {
    fn operator(&self) -> Option<&Rc<Called>> {
        self.operator.get().and_then(Option::as_ref).or(self.stand_in.as_ref())
    }
}

pub struct Capture {
    nodes: Vec<Node>,
    /// Of a graph with branches: the places of the nodes of each shape whose order is known.
    by_shape: Option<FxHashMap<Shape, Vec<usize>>>,
    has_anything: OnceCell<bool>,
}

impl Capture {
    pub fn new(nodes: Vec<Node>) -> Self {
        let has_branches = nodes.iter().any(|node| node.stream != nodes[0].stream);
        let by_shape = has_branches.then(|| {
            let mut by_shape = FxHashMap::<_, Vec<_>>::default();
            for (place, node) in nodes.iter().enumerate() {
                by_shape.entry(node.shape).or_default().push(place);
            }
            // A kernel of no known shape could be taken for any other.
            let is_blind = by_shape.contains_key(&Shape::Kernel(None));
            let has_one_stream = |places: &[usize]| {
                places.iter().all(|place| nodes[*place].stream == nodes[places[0]].stream)
            };
            by_shape.retain(|shape, places| {
                !is_blind && *shape != Shape::Fill && has_one_stream(places)
            });
            by_shape
        });
        Self { nodes, by_shape, has_anything: OnceCell::new() }
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether a kernel that does not fit lacks anything.
    fn has_anything(&self) -> bool {
        let has_anything = |node: &Node| node.operator().is_some() || node.stack.is_some();
        *self.has_anything.get_or_init(|| self.nodes.iter().any(has_anything))
    }
}

/// One launch of a graph.
pub struct Replay {
    capture: Rc<Capture>,
    /// In a graph of one stream: the first node that has not run. `None` once a kernel has not fitted.
    next_node: Option<usize>,
    /// In one with branches: how many of each shape have run.
    counts: FxHashMap<Shape, usize>,
    /// The place in `calls` of each call of the capture that has been made again.
    places: FxHashMap<Correlation, usize>,
    calls: Vec<Rc<Called>>,
    correlations: Correlations,
    misfits: Rc<Cell<u64>>,
}

impl Replay {
    /// `misfits` counts the kernels that get nothing.
    pub fn new(capture: Rc<Capture>, correlations: Correlations, misfits: Rc<Cell<u64>>) -> Self {
        Self {
            capture,
            next_node: Some(0),
            counts: FxHashMap::default(),
            places: FxHashMap::default(),
            calls: Vec::new(),
            correlations,
            misfits,
        }
    }

    fn next_in_order(&mut self, shape: Shape) -> Option<usize> {
        let nodes = &self.capture.nodes;
        let first = self.next_node?;
        let is_kernel = |place: &usize| matches!(nodes[*place].shape, Shape::Kernel(_));
        let mut before_next_kernel = (first..nodes.len()).take_while(|place| !is_kernel(place));
        let fits =
            |place: &usize| [shape, Shape::Copy { bytes: None }].contains(&nodes[*place].shape);
        match shape {
            Shape::Kernel(_) => {
                let fits =
                    |place: &usize| [shape, Shape::Kernel(None)].contains(&nodes[*place].shape);
                let place = (first..nodes.len()).find(is_kernel).filter(fits);
                self.next_node = place.map(|place| place + 1);
                place
            }
            Shape::Copy { .. } => {
                before_next_kernel.find(fits).inspect(|place| self.next_node = Some(place + 1))
            }
            Shape::Fill => {
                let mut candidates = before_next_kernel.filter(fits);
                let place = candidates.next()?;
                let call_at =
                    |place: usize| nodes[place].operator().map(|called| called.correlation);
                candidates.all(|other| call_at(other) == call_at(place)).then_some(place)
            }
        }
    }

    fn next_of_shape(&mut self, shape: Shape) -> Option<usize> {
        let places = self.capture.by_shape.as_ref()?.get(&shape)?;
        let count = self.counts.entry(shape).or_default();
        *count += 1;
        places.get(*count - 1).copied()
    }

    /// The call and those around it are each made once for this launch.
    fn made_again(&mut self, captured: &Called) -> Rc<Called> {
        if let Some(place) = self.places.get(&captured.correlation) {
            return self.calls[*place].clone();
        }
        let parent = captured.parent.as_ref().map(|parent| self.made_again(parent));
        let called =
            Rc::new(Called::new(captured.operator.clone(), self.correlations.next(), parent));
        self.places.insert(captured.correlation, self.calls.len());
        self.calls.push(called.clone());
        called
    }

    /// The operator and the stack of the launch's next piece of work.
    pub fn next(&mut self, shape: Shape) -> Option<(Option<Rc<Called>>, Option<StackId>)> {
        let place = if self.capture.by_shape.is_some() {
            self.next_of_shape(shape)
        } else {
            self.next_in_order(shape)
        };
        let Some(place) = place else {
            let is_missed = matches!(shape, Shape::Kernel(_)) && self.capture.has_anything();
            self.misfits.update(|count| count + u64::from(is_missed));
            return None;
        };
        let node = &self.capture.nodes[place];
        let stack = node.stack;
        Some((node.operator().cloned().map(|captured| self.made_again(&captured)), stack))
    }

    pub fn calls(self) -> impl Iterator<Item = Rc<Called>> {
        self.calls.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernel(size: u32) -> Shape {
        Shape::Kernel(Some([[size, 1, 1], [64, 1, 1]]))
    }

    /// Each node is on a stream, and has the stack with its own place for an id. Also gives the misfits.
    fn places_of(captured: &[(u64, Shape)], replayed: &[Shape]) -> (Vec<Option<u32>>, u64) {
        let nodes = captured.iter().zip(0..).map(|((stream, shape), place)| Node {
            shape: *shape,
            stream: StreamName::Address(*stream),
            tid: 1,
            time: Time(0),
            stack: Some(StackId(place)),
            operator: Awaited::default(),
            stand_in: None,
        });
        let misfits = Rc::default();
        let mut replay = Replay::new(
            Rc::new(Capture::new(nodes.collect())),
            Correlations::default(),
            Rc::clone(&misfits),
        );
        (replayed.iter().map(|shape| Some(replay.next(*shape)?.1?.0)).collect(), misfits.get())
    }

    #[test]
    fn a_graph_of_one_stream_runs_in_the_order_of_its_capture() {
        let copy = |bytes| Shape::Copy { bytes: Some(bytes) };
        let captured =
            [kernel(64), Shape::Fill, kernel(64), copy(8), copy(16), Shape::Kernel(None)]
                .map(|shape| (8, shape));
        let replayed = [kernel(64), Shape::Fill, Shape::Fill, kernel(64), copy(16), kernel(128)];
        assert_eq!(places_of(&captured, &replayed), ([0, 1, 1, 2, 4, 5].map(Some).into(), 0));
    }

    #[test]
    fn after_a_kernel_that_does_not_fit_none_is_believed() {
        let captured = [64, 128, 64].map(|size| (8, kernel(size)));
        assert_eq!(
            places_of(&captured, &[64, 64, 128].map(kernel)),
            (vec![Some(0), None, None], 2)
        );
    }

    #[test]
    fn kernels_of_one_shape_on_two_branches_are_not_guessed_at() {
        let captured = [
            (8, kernel(64)),
            (8, kernel(256)),
            (16, kernel(128)),
            (16, kernel(256)),
            (8, kernel(64)),
        ];
        let found = places_of(&captured, &[128, 64, 256, 256, 64].map(kernel));
        assert_eq!(found, (vec![Some(2), Some(0), None, None, Some(4)], 2));
    }
}
