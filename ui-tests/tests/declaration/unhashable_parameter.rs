use primula::prelude::*;

#[derive(Clone, Debug)]
struct Table;

#[primitive]
fn same<T: Real>(x: T, #[param] table: Table) -> T {
    jvp!(zero);
    x
}

fn main() {}
