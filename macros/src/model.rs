//! A declaration, as parsed. Its parts keep their source tokens, for errors.

use std::collections::BTreeSet;

use heck::ToUpperCamelCase;
use proc_macro2::TokenStream;
use syn::ext::IdentExt;
use syn::{Expr, ExprClosure, Ident, ItemFn, Pat, Path, Type};

/// The runtime implements its traits for tuples up to this size.
pub const MOST_SLOTS: usize = 12;

pub struct Op {
    pub options: Options,
    /// The author's function, without its blocks and `#[param]` marks.
    pub kernel: ItemFn,
    pub signature: Signature,
    pub blocks: Blocks,
}

pub struct Options {
    pub krate: Path,
    pub set: Option<Path>,
    pub residuals: Option<Residuals>,
    pub is_shape_polymorphic: bool,
}

pub struct Residuals {
    pub keyword: Ident,
    pub terms: Vec<(Term, TokenStream)>,
}

pub enum Term {
    AllInputs,
    One(Residual),
    Saved(Ident),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Residual {
    Input(usize),
    Output(usize),
    Saved(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Lane,
    Scalar,
    Composite,
    Array,
}

pub struct Signature {
    pub form: Form,
    pub type_params: Vec<TypeParam>,
    /// A composite's type parameters, each of which stands for a structure.
    pub structures: Vec<Ident>,
    /// The inputs and outputs that callers see.
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    pub saved: Vec<Saved>,
    /// The `#[prepared]` and the `#[scratch]` arguments, with the type that each refers to, or that its elements have.
    pub prepared: Vec<Param>,
    pub scratch: Vec<Param>,
    pub params: Vec<Param>,
    pub axes: Vec<AxisParam>,
    /// The kernel's arguments in the order written.
    pub order: Vec<Argument>,
    /// The parameter that gives the type parameter which no input uses.
    pub selector: Option<usize>,
}

/// A parameter that is marked `#[axis]`, which callers may count from the end.
pub struct AxisParam {
    pub param: usize,
    /// The operand whose axis it is.
    pub operand: usize,
    pub is_list: bool,
    /// Whether it counts among the operand's axes and one more.
    pub is_new: bool,
}

pub struct TypeParam {
    pub name: Ident,
    pub dtypes: &'static [DType],
}

#[derive(Clone, Copy)]
pub enum Argument {
    Input(usize),
    Output,
    Param(usize),
    Saved(usize),
    Prepared(usize),
    Scratch(usize),
}

/// A `#[saved]` argument: an input that `save!` computes, or an output that the kernel writes.
pub struct Saved {
    pub slot: Slot,
    pub is_input: bool,
    /// Its position among all the inputs or all the outputs, of which the saved ones come last.
    pub position: usize,
}

/// How a composite's slot is flattened to operands, if it is not a `Var` or a slice of them.
pub enum Packed {
    Structure(usize),
    Function(Box<Function>),
}

/// A `TracedFn<argument, result>`, with the expression of its `#[traced_at(…)]`.
pub struct Function {
    pub argument: Layout,
    pub result: Layout,
    pub traced_at: Option<Expr>,
}

/// The type of a function's argument or result.
pub enum Layout {
    Var,
    Structure(usize),
    Tuple(Vec<Self>),
}

pub struct Slot {
    pub name: Ident,
    pub ty: SlotType,
    pub many: bool,
    /// In the scalar form, a type that is taken for an alias of `f64`. Only the compiler can tell whether it is one.
    pub alias: Option<Type>,
    pub packed: Option<Packed>,
    /// Whether it is marked `#[no_derivative]`.
    pub is_refused: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlotType {
    Param(usize),
    RealOf(usize),
    ComplexOf(usize),
    Fixed(DType),
    Any,
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DType {
    Bool,
    I32,
    I64,
    U32,
    F32,
    F64,
    C32,
    C64,
}

pub struct Param {
    pub name: Ident,
    pub ty: Type,
}

#[derive(Default)]
pub struct Blocks {
    /// The body's constants, functions and imports, which the blocks share with the kernel.
    pub items: Vec<syn::Stmt>,
    pub jvp: Option<Block<JvpRule>>,
    pub vjp: Option<Block<ExprClosure>>,
    pub transposes: Vec<Block<Transpose>>,
    pub save: Option<Block<Definitions>>,
    pub prepare: Option<Block<Definitions>>,
    pub shape: Option<Block<Expr>>,
    pub lower: Option<Block<Expr>>,
    pub stablehlo: Option<Block<Expr>>,
    pub batch: Option<Block<ExprClosure>>,
    pub check: Option<Block<Check>>,
}

pub struct Block<T> {
    /// The macro's name.
    pub keyword: Ident,
    pub attributes: Vec<syn::Attribute>,
    pub content: T,
}

impl Block<()> {
    pub fn with<T>(self, content: T) -> Block<T> {
        Block { keyword: self.keyword, attributes: self.attributes, content }
    }
}

/// The `pattern = value` entries of `save!` or `prepare!`, each of which sees those before it.
pub type Definitions = Vec<(Pat, Expr)>;

pub enum Check {
    Samples(Vec<(Ident, Expr)>),
    Skip,
}

pub enum JvpRule {
    Closure(ExprClosure),
    Derive,
    Zero,
    Unsupported,
}

pub struct Transpose {
    pub inputs: Vec<usize>,
    pub each: bool,
    pub adjoint: Adjoint,
}

pub enum Adjoint {
    Closure(ExprClosure),
    Body,
    Unsupported,
}

/// Which kind of block a closure is in.
#[derive(Clone, Copy)]
pub enum Direction<'a> {
    Forward,
    Reverse,
    Transpose(&'a Transpose),
}

impl<'a> Direction<'a> {
    pub fn transpose(self) -> Option<&'a Transpose> {
        if let Self::Transpose(transpose) = self { Some(transpose) } else { None }
    }
}

/// Where the forward rule comes from.
pub enum Forward<'a> {
    Written(&'a JvpRule),
    /// No input or no output is differentiable.
    NotNeeded,
    FromTransposes,
    FromBody,
    FromVjp,
    Missing,
}

impl DType {
    fn is_differentiable(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::C32 | Self::C64)
    }
}

impl SlotType {
    pub fn param(self) -> Option<usize> {
        match self {
            Self::Param(param) | Self::RealOf(param) | Self::ComplexOf(param) => Some(param),
            Self::Fixed(_) | Self::Any | Self::Index => None,
        }
    }
}

impl Slot {
    pub fn structure(&self) -> Option<usize> {
        if let Some(Packed::Structure(param)) = self.packed { Some(param) } else { None }
    }

    pub fn function(&self) -> Option<&Function> {
        if let Some(Packed::Function(function)) = &self.packed { Some(function) } else { None }
    }
}

impl Layout {
    /// Each type parameter in the layout, with the tuple positions that lead to it.
    pub fn structures(&self) -> Vec<(usize, Vec<usize>)> {
        match self {
            Self::Var => Vec::new(),
            Self::Structure(param) => vec![(*param, Vec::new())],
            Self::Tuple(members) => {
                let within = |(position, member): (usize, &Self)| {
                    member
                        .structures()
                        .into_iter()
                        .map(move |(param, path)| (param, [vec![position], path].concat()))
                };
                members.iter().enumerate().flat_map(within).collect()
            }
        }
    }
}

impl Signature {
    /// The positions of the slots whose type can be real or complex. The runtime's `Rule::may_be_differentiable` must agree.
    pub fn differentiable(&self, slots: &[Slot]) -> Vec<usize> {
        let can_be = |&index: &usize| match slots[index].ty {
            _ if slots[index].is_refused => false,
            SlotType::Param(param) | SlotType::RealOf(param) => {
                self.type_params[param].dtypes.iter().any(|dtype| dtype.is_differentiable())
            }
            SlotType::Fixed(dtype) => dtype.is_differentiable(),
            SlotType::ComplexOf(_) | SlotType::Any => true,
            SlotType::Index => false,
        };
        (0..slots.len()).filter(can_be).collect()
    }

    /// Whether the op takes a function or a structure.
    pub fn is_packed(&self) -> bool {
        self.inputs.iter().any(|slot| slot.packed.is_some())
    }

    /// The saved inputs, or the saved outputs.
    pub fn saved_slots(&self, is_input: bool) -> impl Iterator<Item = &Slot> {
        self.saved.iter().filter(move |saved| saved.is_input == is_input).map(|saved| &saved.slot)
    }

    /// The first input whose type is this type parameter of a composite.
    pub fn input_of_structure(&self, param: usize) -> Option<&Slot> {
        self.inputs.iter().find(|slot| slot.structure() == Some(param))
    }

    /// The residuals that a term of `residuals = …` stands for.
    pub fn resolve(&self, term: &Term) -> Vec<Residual> {
        match term {
            Term::AllInputs => (0..self.inputs.len()).map(Residual::Input).collect(),
            Term::One(residual) => vec![*residual],
            Term::Saved(name) => self
                .saved
                .iter()
                .position(|saved| saved.slot.name == *name)
                .map(Residual::Saved)
                .into_iter()
                .collect(),
        }
    }

    /// A residual as `residuals = …` spells it.
    pub fn spell(&self, residual: Residual) -> String {
        match residual {
            Residual::Input(index) => format!("input({index})"),
            Residual::Output(index) => format!("output({index})"),
            Residual::Saved(index) => format!("saved({})", self.saved[index].slot.name),
        }
    }

    /// Whether `name` is taken by an input, a saved value or a parameter.
    pub fn binds(&self, name: &str) -> bool {
        self.inputs.iter().chain(self.saved.iter().map(|saved| &saved.slot)).any(|slot| slot.name == name)
            || self.params.iter().any(|param| param.name == name)
    }
}

/// The type of the op whose function has this name.
pub fn type_name(function: &Ident) -> Ident {
    let name = function.unraw().to_string().to_upper_camel_case();
    let name = if syn::parse_str::<Ident>(&name).is_ok() { name } else { format!("Op{name}") };
    Ident::new(&name, function.span())
}

impl Op {
    pub fn forward(&self) -> Forward<'_> {
        let signature = &self.signature;
        let inputs = signature.differentiable(&signature.inputs);
        let is_covered =
            |input| self.blocks.transposes.iter().any(|block| block.content.inputs.contains(input));
        match &self.blocks.jvp {
            Some(Block { content: JvpRule::Derive, .. }) => Forward::FromBody,
            Some(block) => Forward::Written(&block.content),
            None if self.blocks.vjp.is_some() => Forward::FromVjp,
            None if inputs.is_empty() || signature.differentiable(&signature.outputs).is_empty() => {
                Forward::NotNeeded
            }
            None if inputs.iter().all(is_covered) => Forward::FromTransposes,
            None if signature.form == Form::Composite => Forward::FromBody,
            None => Forward::Missing,
        }
    }

    /// The closures of the derivative blocks.
    pub fn closures(&self) -> impl Iterator<Item = (&ExprClosure, Direction<'_>)> {
        let jvp = self.blocks.jvp.iter().filter_map(|block| match &block.content {
            JvpRule::Closure(closure) => Some((closure, Direction::Forward)),
            _ => None,
        });
        let vjp = self.blocks.vjp.iter().map(|block| (&block.content, Direction::Reverse));
        jvp.chain(vjp).chain(self.blocks.transposes.iter().filter_map(|block| match &block.content.adjoint {
            Adjoint::Closure(closure) => Some((closure, Direction::Transpose(&block.content))),
            _ => None,
        }))
    }

    /// Whether the derivative comes wholly from the body, which may read any input.
    pub fn has_implicit_residuals(&self) -> bool {
        let is_derived = match &self.blocks.jvp {
            Some(block) => matches!(block.content, JvpRule::Derive),
            None => self.signature.form == Form::Composite,
        };
        is_derived && self.closures().next().is_none() && self.signature.saved.is_empty()
    }

    /// Whether the closure of `jvp!` has `_` for the tangent of this input, and no `vjp!` may give it a cotangent.
    pub fn ignores_tangent(&self, input: usize) -> bool {
        let Some(Block { content: JvpRule::Closure(closure), .. }) = &self.blocks.jvp else { return false };
        let mut patterns = closure.inputs.iter().zip(self.signature.differentiable(&self.signature.inputs));
        self.blocks.vjp.is_none()
            && patterns.any(|(pattern, index)| index == input && matches!(pattern, Pat::Wild(_)))
    }

    /// The value that `check!` gives for a name.
    pub fn sample(&self, wanted: &Ident) -> Option<&Expr> {
        let Check::Samples(entries) = &self.blocks.check.as_ref()?.content else { return None };
        entries.iter().find(|(name, _)| name == wanted).map(|(_, value)| crate::parse::peel(value))
    }

    /// Whether a name in `check!` is a setting of the test. An argument of that name takes precedence.
    pub fn is_setting(&self, name: &Ident) -> bool {
        (name == "accuracy" || name == "unreached") && !self.signature.binds(&name.to_string())
    }

    /// Whether a name in `check!` is a value that one of the test's closures captures.
    pub fn is_captured(&self, name: &Ident) -> bool {
        let functions = self.signature.inputs.iter().filter(|slot| slot.function().is_some());
        !(self.signature.binds(&name.to_string()) || self.is_setting(name))
            && functions
                .filter_map(|slot| self.sample(&slot.name))
                .any(|closure| crate::scan::mentions(closure, name))
    }

    fn all_inputs(&self) -> impl Iterator<Item = Residual> + use<> {
        (0..self.signature.inputs.len()).map(Residual::Input)
    }

    /// What `residuals = …` lists.
    pub fn declared(&self) -> BTreeSet<Residual> {
        let terms = self.options.residuals.iter().flat_map(|residuals| &residuals.terms);
        terms.flat_map(|(term, _)| self.signature.resolve(term)).collect()
    }

    /// What the op's `RESIDUALS` holds.
    pub fn mask(&self) -> BTreeSet<Residual> {
        let mut mask = self.declared();
        let reads_body =
            self.blocks.transposes.iter().any(|block| matches!(block.content.adjoint, Adjoint::Body));
        if self.has_implicit_residuals() || reads_body || matches!(self.forward(), Forward::FromBody) {
            mask.extend(self.all_inputs());
        }
        mask
    }
}
