use primula::prelude::*;

#[derive(Clone, Tree)]
struct Attention<T> {
    weights: T,
    heads: usize,
}

fn main() {}
