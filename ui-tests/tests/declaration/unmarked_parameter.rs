use primula::prelude::*;

#[primitive]
fn same<T: Real>(x: T, name: String) -> T {
    jvp!(zero);
    x
}

fn main() {}
