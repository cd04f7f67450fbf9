use primula::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Table(std::rc::Rc<u8>);

#[primitive]
fn same<T: Real>(x: T, #[param] table: Table) -> T {
    jvp!(zero);
    x
}

fn main() {}
