//! The argument and result types of the kernels that op authors write.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};

use primula_ir::{AnyScalar, Data};

use super::prepare::SCRATCH_ALIGNMENT;
use super::{Op, Preparation};
use crate::prelude::*;

/// An input of an array kernel: a row-major slice with its shape.
#[derive(Clone, Copy, Debug)]
pub struct In<'a, T> {
    elements: &'a [T],
    shape: &'a Shape,
}

/// An output of an array kernel: a mutable row-major slice with its shape. It starts as zeros.
#[derive(Debug)]
pub struct Out<'a, T> {
    elements: &'a mut [T],
    shape: &'a Shape,
    is_read: bool,
}

impl<'a, T> In<'a, T> {
    /// The extents.
    pub fn shape(&self) -> &'a Shape {
        self.shape
    }
}

impl<'a, T> Out<'a, T> {
    /// The extents. They do not borrow the elements, so they can be read while writing.
    pub fn shape(&self) -> &'a Shape {
        self.shape
    }

    /// Whether anything reads this output. If not, the kernel may skip the work for it.
    pub fn is_read(&self) -> bool {
        self.is_read
    }
}

impl<'a, T> IntoIterator for In<'a, T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.elements.iter()
    }
}

impl<T> Deref for In<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.elements
    }
}

impl<T> Deref for Out<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.elements
    }
}

impl<T> DerefMut for Out<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        self.elements
    }
}

/// One item per operand of a call, indexed by declared input. A slice input spans several operands.
pub struct Inputs<'a, T> {
    pub(crate) op: &'a Op,
    operands: &'a [T],
}

impl<'a, T: Clone> Inputs<'a, T> {
    pub(crate) fn new(op: &'a Op, operands: &'a [T]) -> Self {
        Self { op, operands }
    }

    /// An input that is not a slice.
    pub fn one(&self, input: usize) -> T {
        self.many(input)[0].clone()
    }

    /// A slice of inputs.
    pub fn many(&self, input: usize) -> &'a [T] {
        &self.operands[self.range(input)]
    }

    fn range(&self, input: usize) -> Range<usize> {
        self.op.operands_of(input, self.operands.len())
    }
}

/// The buffers of one call of an array kernel. They may be longer than their types need.
///
/// Its methods are not inlined, since a kernel is compiled for every choice of element types.
pub struct ArrayArgs<'a> {
    pub(crate) types: Inputs<'a, Type>,
    pub(crate) inputs: &'a [&'a [u8]],
    pub(crate) outputs: &'a mut dyn Iterator<Item = (Storage<'a>, &'a Type)>,
    /// Covers the outputs that have not been handed out.
    pub(crate) unread: Unread,
    pub(crate) preparation: Option<&'a Preparation>,
    /// The scratch memory that has not been handed out. It holds zeros, and is aligned for any element.
    pub(crate) scratch: &'a mut [u8],
}

/// A bit for each output of a call that nothing reads. The first output has the lowest bit.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Unread(pub u16);

/// The buffer that an output is written to.
pub(crate) enum Storage<'a> {
    Data(&'a mut Data),
    Bytes(&'a mut [u8]),
}

impl<'a> ArrayArgs<'a> {
    /// An input that is not a slice.
    #[inline(never)]
    pub fn one<T: AnyScalar>(&self, input: usize) -> In<'a, T> {
        self.view(self.types.range(input).start)
    }

    /// A slice of inputs.
    #[inline(never)]
    pub fn many<T: AnyScalar>(&self, input: usize) -> SmallVec<[In<'a, T>; 4]> {
        self.types.range(input).map(|operand| self.view(operand)).collect()
    }

    /// The next output.
    #[inline(never)]
    pub fn output<T: AnyScalar>(&mut self) -> Out<'a, T> {
        let (storage, ty) = self.outputs.next().expect("`shape!` gave a type per output");
        let elements = match storage {
            Storage::Data(data) => data.slice_mut(),
            Storage::Bytes(bytes) => T::from_bytes_mut(bytes),
        };
        let is_read = self.unread.0 & 1 == 0;
        self.unread.0 >>= 1;
        Out { elements, shape: ty.shape(), is_read }
    }

    /// A `#[prepared]` argument.
    pub fn prepared<T: 'static>(&self, index: usize) -> &'a T {
        self.preparation.and_then(|all| all.states[index].downcast_ref()).expect("`prepare!` gave this type")
    }

    /// A `#[scratch]` argument. They must be taken in order.
    pub fn scratch<T: bytemuck::Pod>(&mut self, index: usize) -> &'a mut [T] {
        let bytes = self.preparation.map_or(0, |all| all.scratch[index]);
        let padded = self.scratch.split_off_mut(..bytes.next_multiple_of(SCRATCH_ALIGNMENT));
        bytemuck::cast_slice_mut(&mut padded.expect("`prepare!` reserved it")[..bytes])
    }

    fn view<T: AnyScalar>(&self, operand: usize) -> In<'a, T> {
        In { elements: T::from_bytes(self.inputs[operand]), shape: self.types.operands[operand].shape() }
    }
}

/// One element's inputs and outputs for a scalar kernel, with a complex number as two parts.
pub struct ScalarArgs<'a> {
    pub(crate) inputs: std::iter::Copied<std::slice::Iter<'a, Literal>>,
    pub(crate) outputs: &'a mut Vec<Literal>,
}

impl ScalarArgs<'_> {
    /// The next input.
    #[inline]
    pub fn input<T: AnyScalar>(&mut self) -> T {
        T::from_literal(Literal::from_parts(T::DTYPE, &mut self.inputs))
    }

    /// Appends an output.
    #[inline]
    pub fn output<T: AnyScalar>(&mut self, value: T) {
        match value.to_literal() {
            Literal::Complex(z) => self.outputs.extend([z.re, z.im].map(Literal::Real)),
            real => self.outputs.push(real),
        }
    }

    /// The next input, whose type the macro took for an alias of `f64`.
    #[inline]
    pub fn aliased_input<T: AliasOfF64>(&mut self) -> T {
        self.input()
    }

    /// Appends an output whose type the macro took for an alias of `f64`.
    #[inline]
    pub fn aliased_output<T: AliasOfF64>(&mut self, value: T) {
        self.output(value);
    }
}

#[diagnostic::on_unimplemented(
    message = "in the scalar form, a type that has another name must be `f64`, but this is `{Self}`",
    note = "write `Complex<f64>`, `i32`, `i64`, `u32` and `bool` by those names, and mark a static argument `#[param]`"
)]
pub trait AliasOfF64: AnyScalar {}

#[diagnostic::do_not_recommend]
impl AliasOfF64 for f64 {}

/// What an array kernel returns: nothing, or a `Result` with any printable error.
#[diagnostic::on_unimplemented(
    message = "an array kernel returns nothing or a `Result<()>`, not `{Self}`",
    note = "it writes its results to its `Out` arguments"
)]
pub trait KernelResult {
    /// The kernel's error type.
    type Error;
    /// Converts the return value to a `Result`.
    fn into_result(self) -> Result<(), KernelError<Self::Error>>;
}

impl KernelResult for () {
    type Error = Error;

    fn into_result(self) -> Result<(), KernelError<Error>> {
        Ok(())
    }
}

impl<E: fmt::Display> KernelResult for Result<(), E> {
    type Error = E;

    fn into_result(self) -> Result<(), KernelError<E>> {
        self.map_err(KernelError)
    }
}

/// The error of an array kernel. Generated code calls `into_error`, which resolves to the inherent method if `E`
/// converts to a boxed error, and otherwise to [`Printable`].
pub struct KernelError<E>(E);

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> KernelError<E> {
    /// Wraps the error as the source of an [`Error`]. A Primula error keeps its kind, unless that is the default
    /// `InvalidArgument`.
    pub fn into_error(self) -> Error {
        let error = Error::from_source(self.0);
        if error.kind() == ErrorKind::InvalidArgument { error.with_kind(ErrorKind::Kernel) } else { error }
    }
}

/// The fallback for an error that can only be printed.
pub trait Printable {
    /// Keeps the error's text.
    fn into_error(self) -> Error;
}

impl<E: fmt::Display> Printable for KernelError<E> {
    fn into_error(self) -> Error {
        KernelError(self.0.to_string()).into_error()
    }
}

/// The return type of a composite or a `shape!` block: `N` values of type `T`, optionally in a `Result`.
#[diagnostic::on_unimplemented(
    message = "expected one `{T}` per output ({N} in all), but this gives `{Self}`",
    note = "several are written as a tuple; in `shape!`, write `x` or `x.with_shape(…)` for each"
)]
pub trait Results<T, const N: usize> {
    /// The values in order.
    fn into_results(self) -> Result<Vec<T>>;
}

impl Results<Type, 1> for Type {
    fn into_results(self) -> Result<Vec<Type>> {
        Ok(vec![self])
    }
}

impl Results<Type, 1> for &Type {
    fn into_results(self) -> Result<Vec<Type>> {
        Ok(vec![self.clone()])
    }
}

#[diagnostic::do_not_recommend]
impl<T, R: Results<T, N>, const N: usize> Results<T, N> for Result<R> {
    fn into_results(self) -> Result<Vec<T>> {
        self?.into_results()
    }
}

macro_rules! tuple_results {
    ($count:literal $($A:ident $a:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<T, $($A: Results<T, 1>),*> Results<T, $count> for ($($A,)*) {
            fn into_results(self) -> Result<Vec<T>> {
                let ($($a,)*) = self;
                Ok([$($a.into_results()?),*].into_iter().flatten().collect())
            }
        }
    };
}

for_each_tuple!(tuple_results);
