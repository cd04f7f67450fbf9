//! Losses as problems for the solvers of the crate `argmin`. It needs the feature `argmin`.

use std::fmt;
use std::sync::{Arc, OnceLock};

use argmin::core::{CostFunction, Error as SolverError, Gradient, Hessian};
use argmin_math::{ArgminDot, ArgminInv};
use nalgebra::DMatrix;

use crate::Parameters;
use crate::prelude::*;

/// A real loss of a structure of parameters, as a function of one `Vec<f64>`.
///
/// It implements [`CostFunction`], [`Gradient`] and [`Hessian`]. The Hessian is compiled when a solver first asks for it.
/// Clones are cheap, so keep one to [`unflatten`](Self::unflatten) the solution.
///
/// ```
/// use argmin::core::{Executor, State};
/// use argmin::solver::{linesearch::MoreThuenteLineSearch, quasinewton::LBFGS};
/// use primula::argmin::Objective;
/// use primula::prelude::*;
///
/// let start = (Tensor::scalar(-1.2), Tensor::scalar(1.0));
/// let valley = Objective::new(&start, |(x, y)| (1 - x).powi(2) + 100 * (y - x * x).powi(2))?;
/// let solver = LBFGS::new(MoreThuenteLineSearch::new(), 7);
/// let run = Executor::new(valley.clone(), solver).configure(|state| state.param(valley.start()).max_iters(99)).run()?;
/// let (x, _) = valley.unflatten(run.state().get_best_param().unwrap())?;
/// assert!((x.item::<f64>()? - 1.0).abs() < 1e-6);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Objective<P> {
    start: P,
    tapes: Arc<Tapes>,
}

struct Tapes {
    start: Vec<f64>,
    graph: Graph,
    cost: Tape,
    gradient: Tape,
    hessian: OnceLock<Result<Tape>>,
}

impl<P: Parameters> Objective<P> {
    /// Traces and compiles a loss, for parameters like `start`. Each of them is `f32` or `f64`.
    #[track_caller]
    pub fn new<O: Tree<Vars = Var>>(start: &P, loss: impl FnOnce(P::Traced) -> O) -> Result<Self> {
        let mut numbers = Vec::new();
        for (name, leaf) in start.leaf_names().iter().zip(start.leaves()) {
            ensure!(
                leaf.dtype().kind() == Kind::Real,
                "the parameter `{name}` is {}, which is not real",
                leaf.ty()
            );
            numbers.extend(leaf.convert(DType::F64)?.into_vec::<f64>()?);
        }
        let graph = trace([Type::f64([numbers.len()])], |[all]| {
            let mut end = 0;
            let parameters = start.map_leaves(|leaf| {
                end += leaf.shape().size();
                all.at(end - leaf.shape().size()..end).reshape(leaf.shape()).convert(leaf.dtype())
            });
            loss(parameters).into_vars()
        })?;
        let (gradient, cost) = (graph.grad(&[0])?.compile()?, graph.compile()?);
        let tapes = Tapes { start: numbers, graph, cost, gradient, hessian: OnceLock::new() };
        Ok(Self { start: start.clone(), tapes: Arc::new(tapes) })
    }

    /// The numbers of the starting point, leaf by leaf, each in row-major order.
    pub fn start(&self) -> Vec<f64> {
        self.tapes.start.clone()
    }

    /// The parameters that have these numbers.
    pub fn unflatten(&self, numbers: &[f64]) -> Result<P> {
        let (mut rest, expected) = (numbers, self.tapes.start.len());
        ensure!(rest.len() == expected, "the parameters have {expected} numbers, but got {}", rest.len());
        self.start.try_map_leaves(|like| {
            let own;
            (own, rest) = rest.split_at(like.shape().size());
            Tensor::new(like.shape(), own.to_vec())?.convert(like.dtype())
        })
    }
}

fn numbers_of(tape: &Tape, point: &[f64]) -> Result<Vec<f64>> {
    tape.run(&[&point.into()])?.remove(0).convert(DType::F64)?.into_vec()
}

impl<P> CostFunction for Objective<P> {
    type Param = Vec<f64>;
    type Output = f64;

    fn cost(&self, point: &Vec<f64>) -> Result<f64, SolverError> {
        Ok(numbers_of(&self.tapes.cost, point)?[0])
    }
}

impl<P> Gradient for Objective<P> {
    type Param = Vec<f64>;
    type Gradient = Vec<f64>;

    fn gradient(&self, point: &Vec<f64>) -> Result<Vec<f64>, SolverError> {
        Ok(numbers_of(&self.tapes.gradient, point)?)
    }
}

impl<P> Hessian for Objective<P> {
    type Param = Vec<f64>;
    type Hessian = Matrix;

    fn hessian(&self, point: &Vec<f64>) -> Result<Matrix, SolverError> {
        let tape = self.tapes.hessian.get_or_init(|| self.tapes.graph.hessian(&[0])?.compile());
        let entries = numbers_of(tape.as_ref().map_err(Clone::clone)?, point)?;
        Ok(Matrix(entries.chunks(point.len().max(1)).map(<[f64]>::to_vec).collect()))
    }
}

impl<P: fmt::Debug> fmt::Debug for Objective<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Objective").field("start", &self.start).finish_non_exhaustive()
    }
}

/// The rows of a Hessian. Unlike a plain `Vec` of them, it has the inverse that `Newton` and `Dogleg` need.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix(pub Vec<Vec<f64>>);

impl std::ops::Deref for Matrix {
    type Target = Vec<Vec<f64>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl ArgminDot<Vec<f64>, Vec<f64>> for Matrix {
    fn dot(&self, vector: &Vec<f64>) -> Vec<f64> {
        self.0.dot(vector)
    }
}

impl ArgminInv<Self> for Matrix {
    fn inv(&self) -> Result<Self, SolverError> {
        let inverse = DMatrix::from_fn(self.len(), self.len(), |row, column| self[row][column]).try_inverse();
        let inverse = inverse.ok_or_else(|| crate::Error::new("the Hessian is singular"))?;
        Ok(Self(inverse.row_iter().map(|row| row.iter().copied().collect()).collect()))
    }
}
