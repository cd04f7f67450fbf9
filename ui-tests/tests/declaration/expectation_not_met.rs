#![deny(unfulfilled_lint_expectations)]
use primula::prelude::*;

#[primitive]
#[expect(non_snake_case)]
pub fn doubled(x: Var) -> Var {
    x + x
}

fn main() {}
