//! Solves Bratu's problem, `u″ + λ·eᵘ = 0` with `u(0) = u(1) = 0`, by Newton's method with a sparse Jacobian.

use primula::prelude::*;
use sprs::CsMatView;

const UNKNOWNS: usize = 99_999;
const LAMBDA: f64 = 1.0;

fn residual(u: Var) -> Var {
    let spacing = 1.0 / (UNKNOWNS + 1) as f64;
    let (left, right) = (pad(u, [1], [-1], [0]), pad(u, [-1], [1], [0]));
    (left - u) + (right - u) + LAMBDA * spacing * spacing * exp(u)
}

/// Elimination without pivoting, for a tridiagonal matrix whose diagonal dominates.
fn solve(matrix: CsMatView<'_, f64>, right: &[f64]) -> Vec<f64> {
    let (mut pivots, mut x) = (matrix.diag().into_raw_storage().1, right.to_vec());
    for row in 1..x.len() {
        let factor = matrix[[row, row - 1]] / pivots[row - 1];
        pivots[row] -= factor * matrix[[row - 1, row]];
        x[row] -= factor * x[row - 1];
    }
    for row in (0..x.len()).rev() {
        let known = matrix.get(row, row + 1).map_or(0.0, |entry| entry * x[row + 1]);
        x[row] = (x[row] - known) / pivots[row];
    }
    x
}

fn main() -> Result<()> {
    let equations = trace([Type::f64([UNKNOWNS])], |[u]| residual(u))?;
    let jacobian = equations.sparse_jacobian(&[0])?;
    let pattern = &jacobian.sparsity;
    println!("the Jacobian is {pattern}, and takes {} passes", jacobian.passes);
    let tape =
        trace(equations.input_types(), |u| (equations.call(&u), jacobian.graph.call(&u)))?.compile()?;

    let mut u = vec![0.0; UNKNOWNS];
    for round in 0..4 {
        let outputs = tape.run(&[&u.clone().into()])?;
        let matrix = CsMatView::new(
            pattern.shape(),
            pattern.row_offsets(),
            pattern.column_indices(),
            outputs[1].as_slice()?,
        );
        let step = solve(matrix, outputs[0].as_slice()?);
        u.iter_mut().zip(&step).for_each(|(u, step)| *u -= step);
        println!("round {round}: u(½) = {:.9}, after a step of {:.1e}", u[UNKNOWNS / 2], -step[UNKNOWNS / 2]);
    }
    Ok(())
}
