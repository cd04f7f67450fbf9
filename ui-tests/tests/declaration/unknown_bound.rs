use primula::prelude::*;

#[primitive]
fn same<T: Copy>(x: T) -> T {
    jvp!(zero);
    x
}

fn main() {}
