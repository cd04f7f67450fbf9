//! Fourier transforms over several axes, and the lengths that they refuse.

use std::f64::consts::TAU;

use primula::prelude::*;

use crate::support::*;

#[test]
fn a_plane_wave_has_one_term() {
    let (rows, columns) = (6, 35);
    let phase = |at: usize| {
        TAU * (2.0 * (at / columns) as f64 / rows as f64 + 9.0 * (at % columns) as f64 / columns as f64)
    };
    let x = tabulate(&Type::c64([rows, columns]), |at| Complex::cis(phase(at)));
    let want = tabulate(&x.ty(), |at| if at == 2 * columns + 9 { 210.0 } else { 0.0 }.into());
    assert_close(&run(&graph_at([&x], |[x]| fftn(x, [0, 1])), &[&x]), &[want]);
}

#[test]
fn each_inverse_gives_the_signal_back() {
    for n in [1, 6, 7] {
        let x = wave(&Type::f64([n, 3, 20]));
        let graph =
            graph_at([&x], |[x]| (irfftn(rfftn(x, [2, 0]), n, [2, 0]), ifftn(fftn(x, [1, 0]), [0, 1]).re()));
        assert_close(&run(&graph, &[&x]), &[x.clone(), x]);
    }
}

#[test]
fn a_length_of_zero_or_past_the_limit_is_an_error() {
    assert_fails(trace([Type::c32([0])], |[x]| fft(x, 0)), &["fft", "length 0"]);
    assert_fails(trace([Type::f32([1 << 40])], |[x]| rfft(x, 0)), &["rfft", "past the limit"]);
    assert_fails(trace([Type::c32([4])], |[x]| rfft(x, 0)), &["rfft", "c32"]);
}
