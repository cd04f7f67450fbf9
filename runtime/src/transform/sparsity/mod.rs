//! Sparse Jacobians and Hessians.
//!
//! [`detect`] runs the derivative's graph on [`fact`]s, which hold a [`set`] of columns for each element, with the
//! transfer functions of [`classes`]. The result is a [`pattern`](mod@pattern). [`colour`] then groups the columns that
//! share no row, so that one product with the Jacobian computes a whole group.

mod classes;
mod colour;
mod detect;
mod fact;
mod pattern;
mod set;

use primula_ir::if_supported;

use self::colour::Colouring;
pub use self::pattern::Sparsity;
use super::jacobian::{AdMode, check_matrix, products, starts};
use crate::graph::{Def, Graph, Values};
use crate::prelude::*;
use crate::trace::{apply_to_values, build, declare, reshape, roles, with_builder};

/// A sparse Jacobian or Hessian, as a function.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SparseDerivative {
    /// Takes the inputs of the original graph, and gives a vector with the value of each entry of the pattern.
    pub graph: Graph,
    /// The pattern.
    pub sparsity: Sparsity,
    /// How many forward and reverse products the graph computes. They run as a batch.
    pub passes: usize,
}

impl Graph {
    /// The entries of the Jacobian by the inputs at `wrt` that can be nonzero, for any values of the inputs.
    ///
    /// Constant indices, masks and zero factors are taken into account. An index that depends on an input may select
    /// any element along its axis, and each output of an array kernel may depend on all its inputs.
    pub fn jacobian_sparsity(&self, wrt: &[usize]) -> Result<Sparsity> {
        Ok(pattern(self, wrt).map_err(|error| error.within("jacobian_sparsity"))?.0)
    }

    /// Like [`jacobian_sparsity`](Self::jacobian_sparsity), for the Hessian of a real scalar.
    pub fn hessian_sparsity(&self, wrt: &[usize]) -> Result<Sparsity> {
        let found = self.grad(wrt).and_then(|gradient| pattern(&gradient, wrt));
        Ok(found.map_err(|error| error.within("hessian_sparsity"))?.0)
    }

    /// The Jacobian of real outputs by the real inputs at `wrt`, in as few passes as colouring its pattern allows.
    ///
    /// ```
    /// # use primula::prelude::*;
    /// let jacobian = trace([Type::f64([3])], |[x]| x.at(1..) - x.at(..2))?.sparse_jacobian(&[0])?;
    /// assert_eq!(Vec::from_iter(jacobian.sparsity.entries()), [(0, 0), (0, 1), (1, 1), (1, 2)]);
    /// assert_eq!(jacobian.graph.compile()?.run(&[&[0.0; 3].into()])?, [[-1.0, 1.0, -1.0, 1.0].into()]);
    /// # Ok::<(), primula::Error>(())
    /// ```
    pub fn sparse_jacobian(&self, wrt: &[usize]) -> Result<SparseDerivative> {
        sparse_jacobian(self, wrt).map_err(|error| error.within("sparse_jacobian"))
    }

    /// Like [`sparse_jacobian`](Self::sparse_jacobian), for the Hessian of a real scalar. Both triangles are included.
    pub fn sparse_hessian(&self, wrt: &[usize]) -> Result<SparseDerivative> {
        let hessian = self.grad(wrt).and_then(|gradient| sparse_jacobian(&gradient, wrt));
        hessian.map_err(|error| error.within("sparse_hessian"))
    }
}

/// The Jacobian's pattern, and the JVP if the graph supports forward mode.
fn pattern(graph: &Graph, wrt: &[usize]) -> Result<(Sparsity, Option<Graph>)> {
    check_matrix(graph, wrt, &[])?;
    let forward = if_supported(AdMode::Forward.derive(graph, wrt))?;
    let sparsity = match &forward {
        Some(forward) => detect::pattern(forward, graph.input_count)?,
        None => detect::pattern(&AdMode::Reverse.derive(graph, wrt)?, graph.input_count)?.transposed(),
    };
    Ok((sparsity, forward))
}

fn sparse_jacobian(graph: &Graph, wrt: &[usize]) -> Result<SparseDerivative> {
    check_matrix(graph, wrt, &[AdMode::Forward, AdMode::Reverse])?;
    ensure!(!graph.outputs.is_empty(), "the graph has no outputs");
    let (sparsity, forward) = pattern(graph, wrt)?;
    let mut is_dense =
        if forward.is_some() { colour::dense_rows(&sparsity) } else { vec![true; sparsity.shape().0] };
    let reverse = match (&forward, is_dense.contains(&true)) {
        (None, _) => Some(AdMode::Reverse.derive(graph, wrt)?),
        // The result should run wherever the graph does.
        (_, true) => if_supported(AdMode::Reverse.derive(graph, wrt))?
            .filter(|reverse| !reverse.has_growing_residuals()),
        (_, false) => None,
    };
    is_dense.iter_mut().for_each(|is_dense| *is_dense &= reverse.is_some());
    let colourings = [
        Colouring::new(&sparsity.transposed(), |_, row| !is_dense[row]),
        Colouring::new(&sparsity, |row, _| is_dense[row]),
    ];

    let values = build(graph.roles, || {
        let (primals, mut parts) = (declare(graph.input_types()), Compression::default());
        let mut run = |derived: &Option<Graph>, colouring| match derived {
            Some(derived) => parts.add(derived, &primals, colouring),
            None => Ok(Places::default()),
        };
        let (by_columns, by_rows) = (run(&forward, &colourings[0])?, run(&reverse, &colourings[1])?);
        let places = sparsity.entries().map(|(row, column)| match is_dense[row] {
            true => by_rows.find(colourings[1].colours[row], column),
            false => by_columns.find(colourings[0].colours[column], row),
        });
        let all = apply_to_values(roles().concatenate((0,))?, &parts.vectors)?;
        Ok(vec![apply_to_values(roles().take((0,))?, &[all, constant(places.collect())])?])
    })?;
    let passes = colourings.iter().map(|colouring| colouring.count).sum();
    Ok(SparseDerivative { graph: values, sparsity, passes })
}

fn constant(numbers: Vec<i64>) -> ValueId {
    with_builder(|builder| builder.push(&Def::constant(Tensor::from(numbers)), Values::new())[0])
}

/// The compressed Jacobian: the products with the seeds, as flat vectors to be concatenated.
#[derive(Default)]
struct Compression {
    vectors: Vec<ValueId>,
    length: usize,
}

/// The layout of one mode's products in the concatenated vector. Each output has a row for each of `count` seeds.
#[derive(Default)]
struct Places {
    first: usize,
    count: usize,
    starts: Vec<usize>,
}

impl Compression {
    fn add(&mut self, derived: &Graph, primals: &[ValueId], colouring: &Colouring) -> Result<Places> {
        let seeds = starts(&derived.input_types()[primals.len()..]);
        let labels =
            seeds.array_windows().map(|&[start, end]| constant(colouring.colours[start..end].into()));
        let products = products(derived, primals, &Vec::from_iter(labels), colouring.count)?;
        let types = derived.output_types();
        let places = Places { first: self.length, count: colouring.count, starts: starts(&types) };
        for (product, ty) in products.into_iter().zip(types) {
            let size = ty.size() * colouring.count;
            self.vectors.push(reshape(product, [size])?);
            self.length += size;
        }
        Ok(places)
    }
}

impl Places {
    fn find(&self, seed: i64, element: usize) -> i64 {
        let output = self.starts.partition_point(|&start| start <= element) - 1;
        let (start, size) = (self.starts[output], self.starts[output + 1] - self.starts[output]);
        (self.first + start * self.count + element - start) as i64 + seed * size as i64
    }
}
