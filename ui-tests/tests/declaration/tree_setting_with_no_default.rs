use primula::prelude::*;

#[derive(Clone, Debug, PartialEq)]
enum Activation {
    Relu,
    Tanh,
}

#[derive(Clone, Tree)]
struct Layer<T> {
    weights: T,
    #[tree(setting)]
    activation: Activation,
}

fn main() {}
