use primula::prelude::*;

#[primitive]
fn cube<T: Real>(x: T) -> T {
    jvp!(|dx| maximum(dx, 0.0));
    x * x * x
}

fn main() {}
