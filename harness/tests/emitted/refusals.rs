//! What a target cannot express, and names that it cannot have.

use primula::Interface;
use primula::prelude::*;

use crate::support::assert_fails;

type Emitter = fn(&Graph, Interface) -> Result<primula::Source>;

const EMITTERS: [Emitter; 4] = [Graph::to_rust, Graph::to_wgsl, Graph::to_wgsl_body, Graph::to_wgsl_kernel];

#[primitive(residuals = output(0))]
fn cube_root(x: f32) -> f32 {
    jvp!(|dx| dx / (3.0 * output * output));
    check!(x = 0.5..2.0);
    x.cbrt()
}

fn pair() -> Graph {
    trace([Type::f32([]), Type::f32([8])], |[a, b]| (a * sum(b), a + b)).unwrap()
}

#[test]
fn an_opaque_kernel_is_named() {
    let scalar = trace([Type::f32([])], |[x]| scan(x, 0..9, |x, _| (cube_root(x), ())).0).unwrap();
    let array = trace([Type::f32([2, 2])], |[x]| cholesky(x)).unwrap();
    for emit in EMITTERS {
        assert_fails(emit(&scalar, "f".into()), "cube_root(f32[]): its kernel is a scalar function");
        assert_fails(emit(&array, "f".into()), "cholesky(f32[2, 2]): its kernel is an array function");
    }
}

#[test]
fn wgsl_names_the_op_that_needs_64_bits() {
    let through =
        |dtype| trace([Type::u32([])], |[n]| convert(convert(n, dtype) * n / 3, DType::U32)).unwrap();
    for emit in &EMITTERS[1..] {
        assert_fails(
            emit(&through(DType::F64), "f".into()),
            "`convert` computes in f64, and WGSL has no f64",
        );
        assert_fails(emit(&through(DType::I64), "f".into()), "`convert` computes an i64 that may not fit");
        let unchanged = trace([Type::f64([])], |[x]| x).unwrap();
        assert_fails(emit(&unchanged, "f".into()), r#""x0" is f64[], and WGSL has no f64"#);
    }
}

#[test]
fn an_index_that_may_fail_needs_a_way_to_say_so() {
    let taking = |index: fn(Var) -> Var| {
        trace([Type::f32([8]), Type::i32([2])], |[x, i]| take(x, index(i), 0)).unwrap()
    };
    for emit in EMITTERS {
        assert_fails(
            emit(&taking(|i| i), "f".into()),
            "an index may be out of range for axis 0, of extent 8",
        );
        emit(&taking(|i| i), Interface::new("f").fallible(true)).unwrap();
        emit(&taking(|i| i & 7), "f".into()).unwrap();
        emit(&taking(|i| clamp(i, 0, 7)), "f".into()).unwrap();
    }
}

#[test]
fn a_name_cannot_carry_code_or_be_a_keyword() {
    let places: [fn(&str) -> Interface; 6] = [
        |name| Interface::new("f").workspace(name),
        |name| name.into(),
        |name| Interface::new("f").inputs(["a", name]),
        |name| Interface::new("f").outputs([name, "b"]),
        |name| Interface::new("f").buffer_in("x1", name, 0),
        |name| Interface::new("f").buffer_in("x1", "heap", name),
    ];
    for (emit, place) in EMITTERS.into_iter().flat_map(|emit| places.map(|place| (emit, place))) {
        for name in
            ["", "_", "__x", "2x", "-1", "a b", "x\n", "f() {} fn g", "x*/", "a.b()", "a.", "größe", "r#fn"]
        {
            assert_fails(emit(&pair(), place(name)), "is not a name");
        }
        for name in ["fn", "loop", "self", "true", "f32"] {
            assert_fails(emit(&pair(), place(name)), "is reserved in");
        }
    }
    assert_fails(pair().to_wgsl("select"), "is reserved in WGSL");
    assert_fails(pair().to_rust("Ok"), "is reserved in Rust");
}

#[test]
fn an_interface_must_fit_its_graph() {
    let f = || Interface::new("f");
    let misfits = [
        (f().inputs(["a"]), "the graph has 2 inputs (f32[], f32[8]), but the interface gives 1 name"),
        (f().outputs(["a", "a"]), r#"two outputs are named "a""#),
        (f().inputs(["a", "b"]).outputs(["b", "c"]), "cannot replace the input of that name"),
        (f().workspace("y0"), "has the name of an input or an output"),
        (f().inputs(["y0", "b"]), "has the default name of an output"),
        (f().outputs(["x0", "b"]).buffer_in("x1", "heap", "x0"), "so it cannot be a base"),
        (f().buffer("table"), "is neither an input nor an output"),
        (f().inputs(["f", "b"]), "is already the name of the function"),
        (f().inputs(["is_valid", "b"]).fallible(true), "the flag that fallible code sets"),
        (f().buffer_in("x1", "x0", 0), "names both a host's array and a value"),
    ];
    for (interface, cause) in misfits {
        EMITTERS.iter().for_each(|emit| assert_fails(emit(&pair(), interface.clone()), cause));
    }
    let placed = |first: &str, second: &str| {
        pair().to_wgsl(f().buffer_in("x1", "heap", first).buffer_in("y1", "heap", second))
    };
    assert_fails(placed("3", "10"), r#""x1" and "y1" overlap in "heap""#);
    assert_fails(placed("params.base", "params.base"), "overlap");
    placed("3", "11").and(placed("params.first", "params.last")).unwrap();
    assert_fails(pair().to_wgsl_kernel(f().buffer("y1")), "only an input can be shared");
    assert_fails(pair().to_wgsl_kernel(f().buffer_in("x1", "heap", 4)), "a kernel declares its own bindings");
}

#[test]
fn what_exceeds_the_limits_of_webgpu_is_refused_or_reported() -> Result<()> {
    let total = |count| trace(vec![Type::f32([]); count], |terms| terms.into_iter().reduce(add).unwrap());
    total(255)?.to_wgsl("f")?;
    total(256)?.to_wgsl_body("f")?;
    assert_fails(total(256)?.to_wgsl("f"), "256 parameters, and WebGPU guarantees only 255");
    let many = trace([Type::i32([])], |[x]| Vec::from_iter((0..1024).map(|k| x + k)))?;
    assert_fails(many.to_wgsl("f"), "1024 results");

    for (inputs, is_reported) in [(7, false), (8, true)] {
        let kernel = total(inputs)?.to_wgsl_kernel("f")?;
        assert_eq!(
            (kernel.storage_buffers(), kernel.contains("maxStorageBuffersPerShaderStage")),
            (inputs + 1, is_reported)
        );
    }

    let table = |length| trace([Type::i32([])], |[at]| load(Tensor::from(Vec::from_iter(0..length)), at));
    for emit in &EMITTERS[1..] {
        emit(&table(2047)?, "f".into())?;
        assert_fails(emit(&table(2048)?, "f".into()), "2048 numbers, and WebGPU guarantees only 2047");
    }
    Ok(())
}

#[test]
fn no_literal_of_wgsl_is_above_the_largest_float() -> Result<()> {
    let source =
        trace([Type::f32([17])], |[x]| x.sum().maximum(f64::from(f32::MIN)))?.to_wgsl_kernel("total")?;
    let words = source.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
    let literals = words.filter_map(|word| word.trim_end_matches('f').parse::<f64>().ok());
    assert_eq!(literals.fold(0.0, f64::max), f64::from(f32::MAX));
    primula_examples::targets::check_with_tint(&source).unwrap();
    Ok(())
}
