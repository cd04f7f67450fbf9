use primula::prelude::*;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Table;

#[primitive]
fn same<T: Real>(x: T, #[param] table: Table) -> T {
    jvp!(zero);
    x
}

fn main() {}
