use primula::prelude::*;

#[primitive]
fn cube<T: Real>(x: T) -> T {
    jvp!(|dx| dx);
    vjp!(|ct| ct);
    x * x * x
}

fn main() {}
