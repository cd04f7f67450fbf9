//! A fused loop, as every code generator reads it.

use std::sync::Arc;

use primula_ir::prelude::*;
use primula_ir::{Label, Layout, Program, Reduction};

use crate::memory::ArrayId;

/// A program with the memory that it reads and writes at each of `length` positions.
#[derive(Clone, Default)]
pub(crate) struct Loop {
    pub length: usize,
    /// The tapes of a template share it.
    pub program: Arc<Program>,
    pub ports: Vec<Port>,
    /// One per input of the program.
    pub loads: Vec<Load>,
    /// One per output of the program.
    pub sinks: Vec<Sink>,
    pub hints: Vec<Hint>,
    /// The nodes that were fused into this loop, possibly with duplicates.
    pub ops: Vec<Label>,
}

/// A buffer that is passed to a loop.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Port {
    /// An array. A complex array is addressed as interleaved real and imaginary parts.
    Array(ArrayId),
    /// The `f64` or `i64` accumulators of a reduction, one per element of the array, for its real or imaginary part.
    Totals(ArrayId, usize),
    /// The compensation terms of `Totals`.
    Errors(ArrayId, usize),
    /// One `f32` partial sum per element of `Totals`, which holds the terms of the current block.
    Partials(ArrayId, usize),
}

#[derive(Clone)]
pub(crate) struct Load {
    /// With no port, no memory is read, and the value is the layout's offset, as in an iota.
    pub port: Option<usize>,
    /// Adjacent axes are merged where possible.
    pub layout: Layout,
    /// Whether the load reads one part of a complex array. The layout's start is even for the real part.
    pub is_paired: bool,
}

#[derive(Clone)]
pub(crate) struct Sink {
    pub port: usize,
    /// Adjacent axes are merged where possible.
    pub layout: Layout,
    pub fold: Option<Fold>,
}

/// A prefetch hint, which a code generator may ignore. The addresses may lie outside the array.
#[derive(Clone)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only machine code reads them"))]
pub(crate) struct Hint {
    pub port: usize,
    pub layout: Layout,
    /// The size of an element.
    pub size: usize,
    /// 0 to prefetch the even cache lines, 1 for the odd ones.
    pub parity: usize,
}

/// How a sink combines a value with the total that is already there.
#[derive(Clone, Copy)]
pub(crate) struct Fold {
    pub reduction: Reduction,
    /// The port of the compensation terms, if the sum is long enough to need them.
    pub errors: Option<usize>,
    /// The port of the partial sums, to which a code generator may add in place of the totals.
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
    /// Each sink, with the type of the values that it writes.
    pub fn typed_sinks(&self) -> impl Iterator<Item = (&Sink, DType)> {
        self.sinks.iter().zip(self.program.outputs.iter().map(|&reg| self.program.dtype(reg)))
    }

    /// The arrays that the loop loads from.
    pub fn reads(&self) -> impl Iterator<Item = ArrayId> {
        self.loads.iter().filter_map(|load| Some(self.ports[load.port?].array()))
    }

    /// The arrays that the loop stores to or reduces into.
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

    /// The size in bytes of the widest live type, but at least 4.
    pub fn width(&self) -> usize {
        let uses = self.program.uses();
        let live = self.program.instrs.iter().filter(|&(reg, _)| uses[reg] > 0);
        live.map(|(_, (_, dtype))| dtype.size()).fold(4, usize::max)
    }

    /// The estimated run time, in `f32` additions.
    pub fn work(&self) -> usize {
        let cost = self.program.cost() + self.loads.len() + 3 * self.sinks.len();
        self.length.saturating_mul(cost * self.width() / 4)
    }

    /// A shape on which every load and sink is strided, if one exists.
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

/// How a loop of one position runs as the whole step of a `scan` or a `while_loop`.
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only machine code reads it"))]
pub(crate) struct Repetition {
    /// One per port.
    pub motions: Vec<Motion>,
    /// The port to which a `while_loop` stores its condition.
    pub condition: Option<usize>,
}

/// How the memory of a port changes from one step to the next.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Motion {
    Fixed,
    /// It moves by this many bytes.
    Sliced(isize),
    /// It stays, and has the same memory as the port of the carry's input, if the step reads that.
    Carried {
        input: Option<usize>,
    },
}
