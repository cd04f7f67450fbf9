//! Joins Primula's tapes to the `levenberg-marquardt` crate.

use std::cell::OnceCell;

use levenberg_marquardt::{LeastSquaresProblem, LevenbergMarquardt};
use nalgebra::{DMatrix, DVector, Dyn, Owned};
use primula::Error;
use primula::prelude::*;

use crate::dataset::Dataset;
use crate::model;

/// Both tapes take the parameters, then the columns.
pub struct Regression {
    residuals: Tape,
    jacobian: Tape,
    columns: Vec<Tensor>,
    rows: usize,
}

impl Regression {
    pub fn new(dataset: &Dataset) -> Result<Self> {
        let parameters = dataset.parameters.iter().map(|parameter| parameter.name.as_str());
        let names: Vec<_> =
            parameters.chain(dataset.columns.iter().map(|column| column.name.as_str())).collect();
        if let Some(at) = (0..names.len()).find(|&at| names[..at].contains(&names[at])) {
            bail!("`{}` names two things", names[at]);
        }
        let residual = |values: Vec<Var>| {
            model::residual(&dataset.equations, names.iter().copied().zip(values).collect())
        };

        let (rows, count) =
            (dataset.columns.first().map_or(0, |column| column.values.len()), dataset.parameters.len());
        let types = Vec::from_iter(
            (0..names.len()).map(|at| if at < count { Type::f64([]) } else { Type::f64([rows]) }),
        );
        let residuals = trace(types, residual)?;
        ensure!(residuals.output_types() == [Type::f64([rows])], "the model does not use the data");
        Ok(Self {
            residuals: residuals.compile()?,
            jacobian: residuals.jacfwd(&Vec::from_iter(0..count))?.compile()?,
            columns: dataset.columns.iter().map(|column| column.values.clone().into()).collect(),
            rows,
        })
    }

    /// The parameters at which the search from `start` ends.
    pub fn fit(&self, start: Vec<f64>) -> Result<Vec<f64>> {
        let search = Search { regression: self, parameters: start.into(), error: OnceCell::new() };
        let (search, _) =
            LevenbergMarquardt::new().with_tol(f64::EPSILON).with_patience(1000).minimize(search);
        search.error.into_inner().map_or(Ok(search.parameters.data.into()), Err)
    }

    /// The outputs of a tape, as the columns of a matrix.
    fn run(&self, tape: &Tape, parameters: &[f64]) -> Result<DMatrix<f64>> {
        let parameters = Vec::from_iter(parameters.iter().copied().map(Tensor::scalar));
        let outputs = tape.run(&Vec::from_iter(parameters.iter().chain(&self.columns)))?;
        let columns = outputs.iter().map(Tensor::as_slice).collect::<Result<Vec<&[f64]>>>()?;
        Ok(DMatrix::from_vec(self.rows, columns.len(), columns.concat()))
    }
}

struct Search<'a> {
    regression: &'a Regression,
    parameters: DVector<f64>,
    /// The driver's interface has no room for an error, so the first is kept here.
    error: OnceCell<Error>,
}

impl Search<'_> {
    fn run(&self, tape: &Tape) -> Option<DMatrix<f64>> {
        self.regression.run(tape, self.parameters.as_slice()).map_err(|error| self.error.set(error)).ok()
    }
}

impl LeastSquaresProblem<f64, Dyn, Dyn> for Search<'_> {
    type ResidualStorage = Owned<f64, Dyn>;
    type JacobianStorage = Owned<f64, Dyn, Dyn>;
    type ParameterStorage = Owned<f64, Dyn>;

    fn set_params(&mut self, parameters: &DVector<f64>) {
        self.parameters.copy_from(parameters);
    }

    fn params(&self) -> DVector<f64> {
        self.parameters.clone()
    }

    fn residuals(&self) -> Option<DVector<f64>> {
        self.run(&self.regression.residuals).map(|matrix| matrix.column(0).into())
    }

    fn jacobian(&self) -> Option<DMatrix<f64>> {
        self.run(&self.regression.jacobian)
    }
}
