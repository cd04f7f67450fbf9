use primula::prelude::*;

#[primitive]
fn step<T: Real>(x: T) -> T {
    jvp!(zero);
    if x < 0.0 { T::from(0.0) } else { T::from(1.0) }
}

fn main() {}
