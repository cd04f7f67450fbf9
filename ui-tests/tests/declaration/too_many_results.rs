use primula::prelude::*;

#[primitive]
fn cube<T: Real>(x: T) -> T {
    jvp!(|dx| (dx, dx));
    x * x * x
}

fn main() {}
