use primula::prelude::*;

#[primitive]
fn copy<T: Real>(x: T, #[scratch] work: &mut [f64]) -> T {
    transpose!(|ct| ct);
    x
}

fn main() {}
