use primula::prelude::*;

#[primitive]
fn pick<T: Real>(x: T) -> T {
    jvp!(zero);
    T::lookup(&["one", "two"], x)
}

fn main() {}
