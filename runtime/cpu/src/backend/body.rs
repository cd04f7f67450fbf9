//! A fused loop, as every back end reads it.

use primula_ir::prelude::*;
use primula_ir::{Label, Layout, Program, Reduction};

use crate::memory::ArrayId;

/// A program with the memory that it reads and writes at each of `length` positions.
#[derive(Clone, Default)]
pub(crate) struct Loop {
    pub length: usize,
    pub program: Program,
    pub ports: Vec<Port>,
    /// One per input of the program.
    pub loads: Vec<Load>,
    /// One per output of the program.
    pub sinks: Vec<Sink>,
    pub hints: Vec<Hint>,
    /// The nodes that it comes from, perhaps repeated.
    pub ops: Vec<Label>,
}

/// A stretch of memory that a loop is given.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Port {
    /// A complex array counts as an array of its parts.
    Array(ArrayId),
    /// An `f64` or an `i64` for each element of an array, in which one part of it is being reduced.
    Totals(ArrayId, usize),
    /// The rounding errors of those totals.
    Errors(ArrayId, usize),
    /// An `f32` for each of those totals, with the terms of the current block.
    Partials(ArrayId, usize),
}

#[derive(Clone)]
pub(crate) struct Load {
    /// `None` loads the offsets themselves.
    pub port: Option<usize>,
    /// Merged.
    pub layout: Layout,
    /// Whether it is one part of a complex element. Its start is even for the real part.
    pub is_paired: bool,
}

#[derive(Clone)]
pub(crate) struct Sink {
    pub port: usize,
    /// Merged.
    pub layout: Layout,
    pub fold: Option<Fold>,
    /// Whether it stores one part of a complex element. The sink of the imaginary part is the next.
    pub is_paired: bool,
}

/// Memory that will soon be needed, which a back end may ask for. It may lie outside its array.
#[derive(Clone)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only machine code reads them"))]
pub(crate) struct Hint {
    pub port: usize,
    pub layout: Layout,
    /// The size of an element.
    pub size: usize,
    /// Whether it is for the even or the odd cache lines.
    pub parity: usize,
}

/// How a sink combines a value with the total that is already there.
#[derive(Clone, Copy)]
pub(crate) struct Fold {
    pub reduction: Reduction,
    /// The port of the rounding errors, if the sum is so long that they must be kept.
    pub errors: Option<usize>,
    /// The port of the partial sums, to which a back end may add in place of the totals.
    pub partials: Option<usize>,
}

impl Port {
    pub fn array(self) -> ArrayId {
        let (Self::Array(array) | Self::Totals(array, _) | Self::Errors(array, _) | Self::Partials(array, _)) =
            self;
        array
    }
}

impl Loop {
    /// Each sink, with the type of the values that it gets.
    pub fn typed_sinks(&self) -> impl Iterator<Item = (&Sink, DType)> {
        self.sinks.iter().zip(self.program.outputs.iter().map(|&reg| self.program.dtype(reg)))
    }

    /// The array of each load that has one.
    pub fn reads(&self) -> impl Iterator<Item = ArrayId> {
        self.loads.iter().filter_map(|load| Some(self.ports[load.port?].array()))
    }

    /// The array of each sink.
    pub fn writes(&self) -> impl Iterator<Item = ArrayId> {
        self.sinks.iter().map(|sink| self.ports[sink.port].array())
    }

    /// Each port that is read or written, with the offsets.
    pub fn accesses(&self) -> impl Iterator<Item = (usize, &Layout)> {
        let loads = self.loads.iter().filter_map(|load| Some((load.port?, &load.layout)));
        loads.chain(self.sinks.iter().flat_map(|sink| {
            let others = sink.fold.into_iter().flat_map(|fold| [fold.errors, fold.partials]).flatten();
            [sink.port].into_iter().chain(others).map(|port| (port, &sink.layout))
        }))
    }

    /// The size of the widest type, but at least 4.
    pub fn width(&self) -> usize {
        let uses = self.program.uses();
        let live = self.program.instrs.iter().filter(|&(reg, _)| uses[reg] > 0);
        live.map(|(_, (_, dtype))| dtype.size()).fold(4, usize::max)
    }

    /// Roughly how long it takes, in additions of one `f32`.
    pub fn work(&self) -> usize {
        let cost = self.program.cost() + self.loads.len() + 3 * self.sinks.len();
        self.length.saturating_mul(cost * self.width() / 4)
    }

    /// The axes on which every load and sink has strides, if there are such.
    pub fn shape(&self) -> Option<Shape> {
        let loads = self.loads.iter().map(|load| &load.layout);
        Layout::common_shape(self.length, loads.chain(self.sinks.iter().map(|sink| &sink.layout)))
    }
}

/// Numbers the ports of a loop that is being built.
#[derive(Default)]
pub(crate) struct Ports {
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
