//! `Module`, the closed IR that every back end reads.
//!
//! A module knows no ops and no derivative rules. A node is a constant, an elementwise map, an array op of a known
//! `class`, a region or a call of an opaque kernel. Only an op's name and its caller's line remain, for errors and
//! profiles.

mod class;

use std::fmt::{self, Display};
use std::sync::Arc;

use itertools::{Either, Itertools};

pub use self::class::{AxisMap, Class, Contraction, IndexMap, Indexing, Placement, Reduction, Sliding};
use crate::lane::Program;
use crate::prelude::*;
use crate::ssa::{self, Control, Feed, Label, Operation, Site, Values};

pub type Def = ssa::Def<Module>;
pub type Node = ssa::Node<Module>;
pub type Nodes = ssa::Nodes<Module>;
pub type Region = ssa::Region<Module>;

/// A function from arrays to arrays, ready for a back end. It prints as a listing, and `{:#}` adds source lines.
#[derive(Clone)]
pub struct Module {
    pub nodes: Arc<Nodes>,
    /// The first values are the inputs.
    pub input_count: usize,
    pub outputs: Arc<[ValueId]>,
}

pub struct Call {
    /// The name of the op that the call comes from.
    pub name: &'static str,
    /// That op's parameters, as `name=value`.
    pub params: Vec<String>,
    pub operands: SmallVec<[Type; 2]>,
    /// The operands that are tangents, and so have strong zeros: zero times an infinity or a NaN is zero. A map has the
    /// guards for this in its program, and each back end guards a contraction itself.
    pub strong: SmallVec<[usize; 2]>,
    pub body: Body,
}

pub enum Body {
    /// Runs a lane program at each position. Operands broadcast to the shape of the results.
    Map(Program),
    Array(Class),
    /// Takes an array and parts, and adds each part at its place. The places may overlap.
    AddParts(Vec<Placement>),
    Kernel(Kernel),
}

/// An op author's array kernel.
pub struct Kernel {
    pub scratch_bytes: usize,
    pub run: Box<KernelFn>,
    /// Builds the kernel's StableHLO form, if it has one.
    pub export: Option<Box<dyn Fn() -> Result<Export> + Send + Sync>>,
}

/// What a kernel is in StableHLO. Only a form may contain the other two.
pub enum Export {
    /// A module with the kernel's operands and results.
    Form(Module),
    /// One operation of MLIR, with the text of its regions and attributes.
    Operation { name: String, details: String },
    /// Gives its second operand, and fails with this message unless all of the first is true.
    Requirement(String),
}

/// Takes the bytes of each operand, of each result and of the scratch memory. The last two start as zeros.
type KernelFn = dyn Fn(&[&[u8]], &mut [&mut [u8]], &mut [u8]) -> Result<()> + Send + Sync;

impl Ssa for Module {
    type Call = Call;
    type Meta = ();

    fn parts(&self) -> (&Nodes, usize, &[ValueId]) {
        (&self.nodes, self.input_count, &self.outputs)
    }

    fn adds_to(&self, call: &Call, operand: usize) -> bool {
        call.is_sum()
            || operand == 0
                && matches!(
                    call.body,
                    Body::Array(Class::Scatter(_) | Class::AddWindow | Class::Reshape) | Body::AddParts(_)
                )
    }
}

impl Module {
    /// Builds a module, without the nodes that no output needs.
    pub fn new(nodes: Nodes, input_count: usize, outputs: &[ValueId]) -> Self {
        let (nodes, outputs) = nodes.trimmed(&Vec::from_iter((0..input_count).map(ValueId::new)), outputs);
        Self { nodes: Arc::new(nodes), input_count, outputs }
    }

    /// A module of one node, whose operands are inputs of these types.
    pub fn of_node(def: Arc<Def>, operands: Vec<Type>, site: Site) -> Self {
        let (mut nodes, input_count) = (Nodes::default(), operands.len());
        let inputs = operands.into_iter().map(|ty| nodes.push(Def::input(ty), Values::new(), site).first);
        let inputs = inputs.collect();
        let outputs = Vec::from_iter(nodes.push(def, inputs, site).results());
        Self::new(nodes, input_count, &outputs)
    }

    /// The same function, wrapped in one sealed checkpoint.
    pub fn wrapped(&self) -> Self {
        let (control, feeds) = (Control::Checkpoint { is_sealed: true }, vec![Feed::Fixed; self.input_count]);
        let region = Region { control, graphs: vec![self.clone()], feeds };
        Self::of_node(region.into_def(), self.input_types(), Site::UNKNOWN)
    }
}

impl Region {
    pub fn into_def(self) -> Arc<Def> {
        let results = self.result_types().into();
        Def::new(Operation::Region(Box::new(self)), results)
    }
}

impl Node {
    /// Whether the node adds two arrays of one type.
    pub fn is_sum(&self) -> bool {
        self.def.results.len() == 1 && self.call().is_some_and(Call::is_sum)
    }

    pub fn body(&self) -> Option<&Body> {
        self.call().map(|call| &call.body)
    }

    pub fn label(&self) -> Option<Label> {
        let (op, can_fail) = match &self.def.operation {
            Operation::Call(call) => (call.name, call.can_fail()),
            Operation::Region(region) => {
                (region.control.name(), matches!(region.control, Control::While { bound: Some(_), .. }))
            }
            Operation::Input | Operation::Splat(_) | Operation::Constant(_) => return None,
        };
        Some(Label { op, site: self.site, can_fail })
    }
}

impl Call {
    fn is_sum(&self) -> bool {
        let (Body::Map(program), [a, b]) = (&self.body, &self.operands[..]) else { return false };
        a == b && program.is_sum(a.dtype())
    }

    /// Whether the result is the first operand with some elements changed, so that the call can run in place.
    pub fn is_update(&self) -> bool {
        matches!(
            self.body,
            Body::Array(Class::Overwrite | Class::Scatter(_) | Class::AddWindow) | Body::AddParts(_)
        )
    }

    pub fn is_indexing(&self) -> bool {
        matches!(&self.body, Body::Array(class) if class.is_indexing())
    }

    fn can_fail(&self) -> bool {
        match &self.body {
            Body::Map(program) => !program.calls.is_empty(),
            other => matches!(other, Body::Kernel(_) | Body::Array(Class::Gather(_) | Class::Scatter(_))),
        }
    }

    /// Prefixes an error with the op's name, operand types and parameters.
    pub fn blame(&self, error: Error) -> Error {
        error.within(call_text(self.name, &self.operands, &self.params))
    }

    /// The error for an index outside an axis of the first operand. `subject` is a phrase such as "index 7 is".
    #[cold]
    pub fn out_of_range(&self, subject: impl Display, axis: usize) -> Error {
        let extent = self.operands[0].shape()[axis];
        let message = format!("{subject} out of range for axis {axis}, of extent {extent}");
        self.blame(Error::new(message).with_kind(ErrorKind::IndexOutOfRange))
    }
}

/// Prints a call, such as `reduce_sum(v1, axes=[0])`.
pub fn call_text(name: &str, operands: impl IntoIterator<Item: Display>, params: &[String]) -> String {
    let arguments = operands.into_iter().map(Either::Left).chain(params.iter().map(Either::Right));
    format!("{name}({})", arguments.format(", "))
}

impl Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ssa::write_listing(f, "module", self, |call, operands| {
            let kind = match &call.body {
                Body::Map(_) => "map",
                Body::Array(class) => class.name(),
                Body::AddParts(_) => "add_parts",
                Body::Kernel(_) => "kernel",
            };
            format!("{kind} {}", call_text(call.name, operands, &call.params))
        })
    }
}
