//! A fused loop, as every back end reads it.

use rustc_hash::FxHashMap;

use super::dataflow::ArrayId;
use super::layout::Layout;
use crate::array::{DType, Shape};
use crate::lane::Program;
use crate::primitive::Reduction;

/// A program with the memory that it reads and writes at each of `length` positions.
#[derive(Clone, Default)]
pub(super) struct Loop {
    pub length: usize,
    pub program: Program,
    pub ports: Vec<Port>,
    /// One per input of the program.
    pub loads: Vec<Load>,
    /// One per output of the program.
    pub sinks: Vec<Sink>,
}

/// A stretch of memory that a loop is given.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Port {
    /// A complex array counts as an array of its parts.
    Array(ArrayId),
    /// An `f64` or an `i64` for each element of an array, in which one part of it is being reduced.
    Totals(ArrayId, usize),
    /// The rounding errors of those totals.
    Errors(ArrayId, usize),
}

#[derive(Clone)]
pub(super) struct Load {
    /// `None` loads the offsets themselves.
    pub port: Option<usize>,
    /// Merged.
    pub layout: Layout,
}

#[derive(Clone)]
pub(super) struct Sink {
    pub port: usize,
    /// Merged.
    pub layout: Layout,
    pub fold: Option<Fold>,
}

/// How a sink combines a value with the total that is already there.
#[derive(Clone, Copy)]
pub(super) struct Fold {
    pub reduction: Reduction,
    /// The port of the rounding errors, if the sum is so long that they must be kept.
    pub errors: Option<usize>,
}

impl Port {
    pub fn array(self) -> ArrayId {
        let (Self::Array(array) | Self::Totals(array, _) | Self::Errors(array, _)) = self;
        array
    }
}

impl Loop {
    /// Each sink, with the type of the values that it gets.
    pub fn typed_sinks(&self) -> impl Iterator<Item = (&Sink, DType)> {
        self.sinks.iter().zip(self.program.outputs.iter().map(|&reg| self.program.dtype(reg)))
    }

    /// Each port that is read or written, with the offsets.
    pub fn accesses(&self) -> impl Iterator<Item = (usize, &Layout)> {
        let loads = self.loads.iter().filter_map(|load| Some((load.port?, &load.layout)));
        loads.chain(self.sinks.iter().flat_map(|sink| {
            let errors = sink.fold.and_then(|fold| fold.errors);
            [Some(sink.port), errors].into_iter().flatten().map(|port| (port, &sink.layout))
        }))
    }

    /// The axes on which every load and sink has strides, if there are such.
    pub fn shape(&self) -> Option<Shape> {
        let loads = self.loads.iter().map(|load| &load.layout);
        Layout::common_shape(self.length, loads.chain(self.sinks.iter().map(|sink| &sink.layout)))
    }
}

/// Numbers the ports of a loop that is being built.
#[derive(Default)]
pub(super) struct Ports {
    pub list: Vec<Port>,
    numbers: FxHashMap<Port, usize>,
}

impl Ports {
    pub fn number(&mut self, port: Port) -> usize {
        *self.numbers.entry(port).or_insert_with(|| {
            self.list.push(port);
            self.list.len() - 1
        })
    }
}
