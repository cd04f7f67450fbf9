//! A declaration, as parsed. Its parts keep their source tokens, for errors.

use std::collections::BTreeSet;

use heck::ToUpperCamelCase;
use proc_macro2::TokenStream;
use syn::ext::IdentExt;
use syn::{Expr, ExprClosure, Ident, ItemFn, Path, Type};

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
}

pub struct Residuals {
    pub keyword: Ident,
    pub terms: Vec<(Term, TokenStream)>,
}

#[derive(Clone, Copy)]
pub enum Term {
    AllInputs,
    One(Residual),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Residual {
    Input(usize),
    Output(usize),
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
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    pub params: Vec<Param>,
    /// The kernel's arguments in the order written.
    pub order: Vec<Argument>,
    /// The parameter that gives the type parameter which no input uses.
    pub selector: Option<usize>,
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
}

pub struct Slot {
    pub name: Ident,
    pub ty: SlotType,
    pub many: bool,
    /// In the scalar form, a type that is taken for an alias of `f64`. Only the compiler can tell whether it is one.
    pub alias: Option<Type>,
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
    pub transposes: Vec<Block<Transpose>>,
    pub shape: Option<Block<Expr>>,
    pub lower: Option<Block<Expr>>,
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

pub enum Check {
    Samples(Vec<(Ident, Expr)>),
    Skip,
}

pub enum JvpRule {
    Closure(ExprClosure),
    /// `vjp!`, which stands in place of `jvp!`.
    Reverse(ExprClosure),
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

impl Signature {
    /// The positions of the slots whose type can be real or complex. The runtime's `Rule::may_be_differentiable` must agree.
    pub fn differentiable(&self, slots: &[Slot]) -> Vec<usize> {
        let can_be = |&index: &usize| match slots[index].ty {
            SlotType::Param(param) | SlotType::RealOf(param) => {
                self.type_params[param].dtypes.iter().any(|dtype| dtype.is_differentiable())
            }
            SlotType::Fixed(dtype) => dtype.is_differentiable(),
            SlotType::ComplexOf(_) | SlotType::Any => true,
            SlotType::Index => false,
        };
        (0..slots.len()).filter(can_be).collect()
    }

    /// Whether `name` is taken by an input or a parameter.
    pub fn binds(&self, name: &str) -> bool {
        self.inputs.iter().any(|slot| slot.name == name) || self.params.iter().any(|param| param.name == name)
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
            JvpRule::Reverse(closure) => Some((closure, Direction::Reverse)),
            _ => None,
        });
        jvp.chain(self.blocks.transposes.iter().filter_map(|block| match &block.content.adjoint {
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
        is_derived && self.closures().next().is_none()
    }

    fn all_inputs(&self) -> impl Iterator<Item = Residual> + use<> {
        (0..self.signature.inputs.len()).map(Residual::Input)
    }

    /// What `residuals = …` lists.
    pub fn declared(&self) -> BTreeSet<Residual> {
        let terms = self.options.residuals.iter().flat_map(|residuals| &residuals.terms);
        let residuals = terms.flat_map(|(term, _)| match *term {
            Term::AllInputs => self.all_inputs().collect(),
            Term::One(residual) => vec![residual],
        });
        residuals.collect()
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

impl std::fmt::Display for Residual {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Input(index) => write!(f, "input({index})"),
            Self::Output(index) => write!(f, "output({index})"),
        }
    }
}
