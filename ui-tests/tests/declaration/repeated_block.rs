use primula::prelude::*;

#[primitive]
fn cube<T: Real>(x: T) -> T {
    jvp!(zero);
    jvp!(|dx| dx);
    x * x * x
}

fn main() {}
