use primula::prelude::*;

#[primitive]
fn copy(x: In<f64>, y: Out<f64>, #[prepared] _plan: &usize, #[scratch] _work: &mut [f64]) {
    shape!(x);
    transpose!(|ct| ct);
    y.copy_from_slice(&x);
}

fn main() {}
