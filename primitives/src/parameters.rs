//! The bound for code that takes any model.

use crate::prelude::*;

/// Any owned [`Structure`] of tensors, with the bounds that code needs to be generic over a model.
///
/// Its traced and eager forms are both [`Vars`], so a function of `M: Vars<V>` serves both modes.
///
/// ```
/// # use primula::prelude::*;
/// fn descend<V: Value, M: Vars<V>>(model: M) -> Result<M> {
///     let slopes = grad(&model, |model| model.leaves().iter().map(|x| (x * x).sum()).sum::<V>());
///     model.zip_leaves(&slopes, |x, slope| x - 0.25 * slope)
/// }
///
/// fn twice<P: Parameters>(start: P) -> Result<P> {
///     let halfway = compile(&start, descend)?.run(&start)?;
///     descend(halfway.map_leaves(|tensor| Eager::from(tensor)))?.try_map_leaves(Eager::tensor)
/// }
///
/// assert_eq!(twice((Tensor::scalar(4.0), Tensor::scalar(1.0)))?, (1.0.into(), 0.25.into()));
/// # Ok::<(), primula::Error>(())
/// ```
pub trait Parameters:
    Clone
    + Structure<Tensor, With<Tensor> = Self>
    + Structure<Tensor, With<Var> = <Self as Parameters>::Traced>
    + Structure<Tensor, With<Eager> = <Self as Parameters>::Eager>
{
    /// The same structure inside a trace.
    type Traced: Vars + Structure<Var, With<Tensor> = Self>;
    /// The same structure of eager values.
    type Eager: Vars<Eager> + Structure<Eager, With<Tensor> = Self>;
}

impl<P, T, E> Parameters for P
where
    P: Clone
        + Structure<Tensor, With<Tensor> = P>
        + Structure<Tensor, With<Var> = T>
        + Structure<Tensor, With<Eager> = E>,
    T: Vars + Structure<Var, With<Tensor> = P>,
    E: Vars<Eager> + Structure<Eager, With<Tensor> = P>,
{
    type Traced = T;
    type Eager = E;
}
