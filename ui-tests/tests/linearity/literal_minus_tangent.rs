use primula::prelude::*;

#[primitive]
fn cube<T: Real>(x: T) -> T {
    jvp!(|dx| 1.0 - dx);
    x * x * x
}

fn main() {}
