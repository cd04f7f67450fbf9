use primula::prelude::*;

#[primitive]
fn cube<T: Real>(x: T) -> T {
    jvp!(|dx| dx * 3.0 * x * x);
    x * x * x
}

fn main() {}
