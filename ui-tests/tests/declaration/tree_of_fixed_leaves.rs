use primula::prelude::*;

#[derive(Clone, Tree)]
struct Line {
    slope: Tensor,
}

fn main() {}
