use primula::prelude::*;

fn main() {
    let x = Tensor::from([1.0, 2.0]);
    grad(&x, |x| (x * x).sum());
}
