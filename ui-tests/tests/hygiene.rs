//! Generated code needs no imports, survives names that shadow the prelude, and raises no warning.

#![deny(warnings)]
#![forbid(unsafe_code)]

#[no_implicit_prelude]
mod hostile {
    use ::primula as renamed;

    #[expect(dead_code, reason = "they are here to be picked up by mistake")]
    struct Option<Result, Vec, Clone>(Result, Vec, Clone);

    #[renamed::primitive(crate = renamed, residuals = input(0) | input(1))]
    pub fn scaled<T: renamed::Real>(value: T, result0: T, #[param] _op: f64, #[param] _args: i32) -> T {
        transpose!(value, |ct| ct * result0 * _op * _args);
        transpose!(result0, |ct| ct * value * _op * _args);
        value * result0 * _op * _args
    }

    #[renamed::primitive(crate = renamed)]
    pub fn r#move<T: renamed::Scalar>(r#in: renamed::In<T>, output: renamed::Out<T>) {
        shape!(r#in);
        transpose!(|ct| ct);
        output.copy_from_slice(&r#in);
    }

    renamed::primitive_set! {
        #[primitive(crate = renamed)]
        pub enum Set { Scaled, Move }
    }
}

#[test]
fn ops_declared_among_hostile_names_work() -> primula::Result<()> {
    let graph =
        primula::trace([primula::Type::f64([])], |[x]| hostile::r#move(hostile::scaled(x, x, 0.5, 3)))?;
    let slope = graph.grad(&[0])?.compile()?.run(&[&primula::Tensor::scalar(2.0)])?;
    assert_eq!(slope[0].item::<f64>()?, 6.0);
    assert_eq!(hostile::Set::from_name("move"), Some(hostile::Set::Move));
    Ok(())
}
