use primula::prelude::*;

#[primitive]
fn cube<T: Real>(x: T) -> T {
    jvp!(|dx| sin(dx));
    x * x * x
}

fn main() {}
