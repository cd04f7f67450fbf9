//! An op with a large static parameter.

use primula::prelude::*;

/// A matrix that stores only some entries, as `(row, column, value)`. Repeated ones add up.
pub struct SparseMatrix {
    shape: [usize; 2],
    entries: Vec<(usize, usize, f64)>,
}

impl SparseMatrix {
    /// A matrix that ops can share, or an error if an entry lies outside it.
    pub fn new(shape: [usize; 2], entries: Vec<(usize, usize, f64)>) -> Result<Shared<Self>> {
        for &(row, column, _) in &entries {
            ensure!(
                row < shape[0] && column < shape[1],
                "the entry at ({row}, {column}) lies outside {shape:?}"
            );
        }
        Ok(Shared::new(Self { shape, entries }))
    }
}

/// The product of a sparse matrix, or of its transpose, with a vector. No call copies or hashes the matrix.
#[primitive]
pub fn spmv<T: FieldScalar>(
    x: In<T>,
    y: Out<T>,
    #[param] matrix: Shared<SparseMatrix>,
    #[param] transposed: bool,
) {
    shape!({
        let [rows, columns] = [transposed, !transposed].map(|axis| matrix.shape[usize::from(axis)]);
        ensure!(x.shape() == [columns], "it takes a vector of {columns} elements");
        x.with_shape([rows])
    });
    transpose!(|ct| spmv(ct, matrix, !transposed));
    check!(
        matrix = [Shared::new(SparseMatrix {
            shape: [2, 3],
            entries: vec![(0, 2, 1.5), (1, 0, -2.0), (1, 2, 0.5)]
        })]
    );
    for &(row, column, value) in &matrix.entries {
        let (to, from) = if transposed { (column, row) } else { (row, column) };
        y[to] += x[from] * value.cast();
    }
}
