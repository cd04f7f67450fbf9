use primula::prelude::*;

#[primitive]
fn same<T: Copy>(x: T, #[param] n: usize) -> T {
    jvp!(zero);
    x
}

mod elsewhere {
    pub fn call(x: primula::Var) -> primula::Var {
        2.0 * super::same(x, 3)
    }
}

primitive_set! {
    enum Mine { Same }
}

#[primitive]
fn twice(x: Var) -> Var {
    jvp!(|dx| same(dx, 2));
    same(x, 2) * 2.0
}

fn main() {
    let _ = (trace([Type::f64([])], |[x]| same(x, 1) + 1.0), Same::RESIDUALS);
}
