use primula::prelude::*;

#[primitive]
fn copy(x: In<f64>, y: Out<f64>, #[prepared] _plan: &std::rc::Rc<usize>) {
    shape!(x);
    prepare!(_plan = std::rc::Rc::new(1));
    transpose!(|ct| ct);
    y.copy_from_slice(&x);
}

fn main() {}
