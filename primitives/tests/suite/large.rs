//! Holds the tape to the reference interpreter on a million elements with odd extents.

use primula::prelude::*;

use crate::support::*;

const M: usize = 997;
const N: usize = 1009;

#[test]
#[ignore = "slow unless optimised: cargo test --release -p primula large -- --ignored"]
fn each_family_and_its_gradient_agree() {
    let functions: &[fn(Var, Var) -> Var] = &[
        |x, _| gelu(x) * tanh(x) + pow(abs(x) + 1.0, x),
        |x, _| transpose(x, [1, 0]) * reshape(reverse(x, [0, 1]), [N, M]),
        |x, _| pad(slice(x, [1, 2], [M, N], [3, 2]), [-5, 7], [3, -4], [2, 1]),
        |x, _| concatenate([tril(x, -3), triu(x, 5)], 1),
        |x, _| embed_diag(extract_diag(x, 0, 1), 0, 1),
        |x, _| reduce_max(x, [0]) + mean(x, [0]) + reduce_min(x, [0, 1]),
        |x, _| reduce_sum_squares(x, [1]) * reduce_prod(1.0 + x / 1000.0, [1]),
        |x, _| cumsum(x, 0) + cumsum(x, 1) + argmax(x, 0),
        |x, _| softmax(x, 0) * 1000.0 + log_softmax(x, 1) + logsumexp(x, 0),
        |x, _| layer_norm(x, 1, 1e-5) + rms_norm(x, 0, 1e-5),
        |x, at| scatter_add(x, at, gather(x, at, 1), 0),
        |x, at| index_add(x, reduce_max(at, [1]), take(x, reduce_min(at, [1]), 0), 0),
        |x, at| {
            dynamic_update_slice(
                x,
                dynamic_slice(x, Tensor::from(vec![3, 5]), [901, 903]),
                slice(reshape(at, [M * N]), [0], [2], [1]),
            )
        },
        |x, _| matmul(x, slice(transpose(x, [1, 0]), [0, 0], [N, 7], [1, 1])),
        |x, _| einsum([x, x], "ij,ij->j"),
    ];
    let wave = |ty: &Type| tabulate(ty, |at| (at as f64 * 0.37).sin().into());
    let indices = tabulate(&Type::u32([M, N]), |at| ((at * 7919 % M) as f64).into());
    for dtype in [DType::F32, DType::F64] {
        let x = wave(&Type::new(dtype, [M, N]));
        for function in functions {
            let graph = graph_at([&x, &indices], |[x, at]| function(x, at));
            let inputs = [&x, &indices, &wave(&graph.output_types()[0])];
            run_within(
                &graph.vjp(&[0]).unwrap(),
                &inputs,
                |dtype| if dtype == DType::F32 { 1e-5 } else { 1e-12 },
            );
        }
    }
}
