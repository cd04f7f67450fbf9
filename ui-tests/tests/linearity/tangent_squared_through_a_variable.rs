use primula::prelude::*;

#[primitive]
fn cube<T: Real>(x: T) -> T {
    jvp!(|dx| {
        let doubled = 2.0 * dx;
        doubled * dx
    });
    x * x * x
}

fn main() {}
