primula::primitive_set! {
    enum Mine { #[role(plus)] primula::ops::Add }
}

fn main() {}
