use primula::prelude::*;

#[primitive]
fn plus<T: Real>(a: T, b: T) -> T {
    transpose!((a, b), |ct| ct);
    a + b
}

fn main() {}
