//! The text of exported modules, and what cannot be exported. `xla.rs` runs them.

use primula::prelude::*;
use primula::{ErrorKind, Interface, Split, stablehlo};

use crate::support::assert_fails;

#[primitive]
fn opaque_root(x: f64) -> f64 {
    jvp!(zero);
    check!(skip);
    x.cbrt()
}

/// Its form has a fault of this number.
#[primitive]
fn misstated(x: In<f32>, y: Out<f32>, #[param] fault: u8) {
    shape!(x);
    jvp!(zero);
    check!(skip);
    stablehlo!(match fault {
        0 => x.sum(),
        1 => misstated(x, fault),
        2 => stablehlo::require(x, "it is no bool", x)?,
        3 => stablehlo::require(x.gt(0), "it is negative", x).map(|_| x)?,
        _ => panic!("no form"),
    });
    y.copy_from_slice(&x);
}

#[test]
fn each_operation_has_its_callers_line() -> Result<()> {
    let (line, slope) = (line!(), trace([Type::f32([3])], |[x]| x.sin().sum())?);
    let text = slope.grad(&[0])?.to_stablehlo("slope")?;
    let expected =
        format!("stablehlo.cosine %0 : tensor<3xf32> loc(\"derivative of sin\"(\"{}\":{line}:", file!());
    assert!(text.contains(&expected), "{text}");
    Ok(())
}

#[test]
fn a_long_formula_is_printed_once() -> Result<()> {
    let text = trace([Type::f32([3])], |[x]| x.erf().erf().erf())?.to_stablehlo("thrice")?;
    assert_eq!(
        [text.matches("func.func private").count(), text.matches("func.call @\"erf.0\"").count()],
        [1, 3],
        "{text}"
    );
    Ok(())
}

#[test]
fn a_convolution_and_both_its_gradients_stay_convolutions() -> Result<()> {
    let types = [Type::f32([2, 4, 9, 9]), Type::f32([6, 2, 3, 3])];
    let loss = trace(types, |[x, w]| conv(x, w, [2, 1], [(1, 1); 2], [1, 2], 2).sin().sum())?;
    let text = loss.value_and_grad(&[0, 1])?.to_stablehlo("layer")?;
    let in_main =
        text.lines().filter(|line| line.starts_with("    %") && line.contains("stablehlo.convolution"));
    assert!(in_main.count() == 3 && !text.contains("gather") && !text.contains("dot_general"), "{text}");
    Ok(())
}

#[test]
fn a_recomputed_checkpoint_stays_behind_a_barrier() -> Result<()> {
    let loss = trace([Type::f32([3])], |[x]| checkpoint(|| x.sin().sin()).sum())?;
    assert!(loss.value_and_grad(&[0])?.to_stablehlo("twice")?.contains("optimization_barrier"));
    Ok(())
}

#[test]
fn what_cannot_be_exported_is_named() -> Result<()> {
    let export = |function: fn(Var) -> Var| trace([Type::f64([2, 2])], |[x]| function(x).sum());
    for (graph, name) in [(export(|x| opaque_root(x))?, "opaque_root"), (export(|x| svd(x).1)?, "svd")] {
        let error = graph.to_stablehlo("f").unwrap_err();
        assert!(error.kind() == ErrorKind::OpaqueKernel && error.to_string().contains(name), "{error}");
        assert_eq!(error.location().map(|at| at.file()), Some(file!()));
    }
    let halving = export(|x| while_loop(x, |x| x.sum().gt(1), |x| x.sin()))?;
    assert!(halving.to_stablehlo("f")?.contains("stablehlo.while"));
    assert_fails(halving.grad(&[0])?.to_stablehlo("f"), &["while_loop", "needs a bound"]);
    Ok(())
}

#[test]
fn a_wrong_form_is_an_error() {
    for (fault, cause) in (0..).zip([
        "gives (f32[]), but its `shape!` gives (f32[2])",
        "call it again",
        "takes bools",
        "does not use the result of the `require` for \"it is negative\"",
        "panicked: no form",
    ]) {
        assert_fails(
            trace([Type::f32([2])], |[x]| misstated(x, fault)).unwrap().to_stablehlo("f"),
            &["misstated", cause],
        );
    }
    assert_fails(
        trace([Type::f32([2])], |[x]| stablehlo::op("stablehlo.cbrt", &[x], "", [x.ty()])),
        &["only be called in a `stablehlo!` block"],
    );
}

#[test]
fn a_split_must_fit() {
    let graph = trace([Type::f32([6, 3]), Type::f32([6])], |[x, y]| x.sum() * y).unwrap();
    let export = |devices, split| {
        graph.to_stablehlo(Interface::new("f").inputs(["batch.x", "batch.y"]).split(devices, &split))
    };
    assert_eq!(
        export(3, Split::new().input("batch", 0).output("y0", 0)).unwrap().matches("{\"devices\"}").count(),
        3
    );
    assert_fails(
        export(4, Split::new().input("batch", 0)),
        &["`batch.x` is f32[6, 3]", "6 of its axis 0 do not divide among 4 devices"],
    );
    assert_fails(export(3, Split::new().input("batch", 1)), &["`batch.y` is f32[6], which has no axis 1"]);
    assert_fails(export(2, Split::new().input("bat", 0)), &["no input `bat`", r#""batch.x", "batch.y""#]);
    assert_fails(export(0, Split::new()), &["0 devices"]);
    assert_fails(
        graph.to_stablehlo(Interface::new("f").inputs(["x"])),
        &["names 1 input, but the graph has 2"],
    );
}

#[test]
fn an_output_that_replaces_an_input_must_be_like_it() {
    let graph = trace([Type::f32([4, 4]), Type::f32([4])], |[w, x]| (w + x, w.sum())).unwrap();
    let export = |inputs: [&str; 2], outputs: [&str; 2], split| {
        graph.to_stablehlo(Interface::new("f").inputs(inputs).outputs(outputs).split(2, &split))
    };
    let by_rows = || Split::new().input("w", 0);
    assert_eq!(export(["w", "x"], ["w", "loss"], by_rows()).unwrap().matches("primula.axis = 0").count(), 2);
    assert_fails(export(["w", "x"], ["w", "loss"], by_rows().output("w", 1)), &["output `w`", "split alike"]);
    assert_fails(
        export(["w", "x"], ["w", "loss"], Split::new().output("w", 0)),
        &["output `w`", "split alike"],
    );
    assert_fails(
        export(["w", "x"], ["loss", "w"], Split::new()),
        &["output `w`", "must be f32[4, 4], not f32[]"],
    );
    assert_fails(export(["w", "w"], ["a", "b"], Split::new()), &["two inputs have the name `w`"]);
}
