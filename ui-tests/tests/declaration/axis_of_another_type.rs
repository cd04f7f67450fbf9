use primula::prelude::*;

#[primitive]
fn total(x: Var, #[axis] axis: isize) -> Var {
    x.reduce_sum([axis as usize])
}

fn main() {}
