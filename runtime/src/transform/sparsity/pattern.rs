//! The pattern of a sparse matrix.

use std::fmt;

/// Where a matrix may have nonzero entries, in compressed sparse row form.
///
/// The rows are the elements of all the outputs, and the columns those of the inputs at `wrt`, each in order.
#[derive(Clone, PartialEq, Eq)]
pub struct Sparsity {
    pub(super) columns: usize,
    pub(super) row_offsets: Vec<usize>,
    pub(super) column_indices: Vec<usize>,
}

impl Sparsity {
    /// The numbers of rows and of columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.row_offsets.len() - 1, self.columns)
    }

    /// The offset of each row among the entries, followed by the number of entries.
    pub fn row_offsets(&self) -> &[usize] {
        &self.row_offsets
    }

    /// The column of each entry. Columns ascend within a row.
    pub fn column_indices(&self) -> &[usize] {
        &self.column_indices
    }

    /// The row and the column of each entry.
    pub fn entries(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.shape().0).flat_map(|row| self.row(row).iter().map(move |&column| (row, column)))
    }

    pub(super) fn row(&self, row: usize) -> &[usize] {
        &self.column_indices[self.row_offsets[row]..self.row_offsets[row + 1]]
    }

    pub(super) fn transposed(&self) -> Self {
        let mut row_offsets = vec![0; self.columns + 1];
        self.column_indices.iter().for_each(|&column| row_offsets[column + 1] += 1);
        (0..self.columns).for_each(|column| row_offsets[column + 1] += row_offsets[column]);
        let (mut next, mut column_indices) = (row_offsets.clone(), vec![0; self.column_indices.len()]);
        for (row, column) in self.entries() {
            column_indices[next[column]] = row;
            next[column] += 1;
        }
        Self { columns: self.shape().0, row_offsets, column_indices }
    }
}

impl fmt::Display for Sparsity {
    /// Prints the size of the pattern, and draws it if it is small.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_DRAWN: usize = 40;
        let (rows, columns) = self.shape();
        write!(f, "{rows} × {columns} with {} entries", self.column_indices.len())?;
        for row in (0..rows).take_while(|_| rows.max(columns) <= MOST_DRAWN) {
            let marks = (0..columns).map(|column| if self.row(row).contains(&column) { 'x' } else { '.' });
            write!(f, "\n{}", String::from_iter(marks))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Sparsity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
