//! Structs of parameters, other results beside a loss, and graphs that are built step by step.

use std::collections::BTreeMap;

use primula::prelude::*;
use primula::{CompileOptions, Error, GraphBuilder};

use crate::support::{assert_fails, run_reals, vector};

#[derive(Clone, Debug, PartialEq, Tree)]
struct Layer<T>(T, Option<T>);

#[derive(Clone, Debug, PartialEq, Tree)]
struct Model<T, const N: usize> {
    r#in: T,
    layers: Vec<Layer<T>>,
    scales: [T; N],
}

fn model() -> Model<f64, 1> {
    Model { r#in: 2.0, layers: vec![Layer(3.0, Some(1.0)), Layer(5.0, None)], scales: [7.0] }
}

/// `((2·3 + 1)·5)·7` at [`model`].
fn loss<V: Value>(model: Model<V, 1>) -> V {
    let layer = |x: V, Layer(weight, bias): Layer<V>| x * weight + bias.unwrap_or_else(|| V::lift(0.0));
    model.layers.into_iter().fold(model.r#in, layer) * &model.scales[0]
}

fn slopes() -> Model<f64, 1> {
    Model { r#in: 105.0, layers: vec![Layer(70.0, Some(35.0)), Layer(49.0, None)], scales: [35.0] }
}

#[test]
fn a_struct_of_parameters_gives_that_struct_of_gradients() -> Result<()> {
    let tensors = model().map_leaves(|&x| Tensor::scalar(x));
    let compiled = compile(&tensors, |model| grad(model, loss))?;
    assert_eq!(compiled.run(&tensors)?.try_map_leaves(Tensor::item)?, slopes());
    assert_fails(tensors.try_map_leaves(Tensor::item::<i32>), &["as i32"]);
    assert_eq!(compiled.output_names(), ["in", "layers[0].0", "layers[0].1", "layers[1].0", "scales[0]"]);

    let eager = tensors.map_leaves(|x| Eager::leaf(x));
    assert_eq!(grad(&eager, loss).map_leaves(|x| x.item::<f64>().unwrap()), slopes());
    Ok(())
}

#[test]
fn a_struct_is_a_carry_and_the_result_of_a_branch() -> Result<()> {
    let grow = compile(Type::f64([]), |x| {
        let step = |layer: Layer<Var>| cond(layer.0.lt(5), || layer.map_leaves(|x| 2 * x), || layer.clone());
        scan(Layer(x, Some(-x)), 0..9, |layer, _| (step(layer), ())).0
    })?;
    assert_eq!(grow.run(Tensor::scalar(1.0))?, Layer(8.0.into(), Some((-8.0).into())));
    assert_fails(
        trace([Type::f64([])], |[x]| cond(x.lt(0), || Layer(x, None), || Layer(x, Some(x)))),
        &["differ"],
    );
    Ok(())
}

#[test]
fn a_leaf_that_does_not_fit_is_named() -> Result<()> {
    let mut tensors = model().map_leaves(|&x| Tensor::scalar(x));
    let compiled = compile(&tensors, loss)?;
    tensors.layers[1].0 = vector(&[1.0]);
    assert_fails(
        compiled.run(&tensors),
        &["the input `layers[1].0` was compiled for f64[], but the tensor is f64[1]"],
    );
    // It has as many leaves as before, all of the right type.
    let mut moved = model();
    moved.layers.reverse();
    assert_fails(
        compiled.run(moved.map_leaves(|&x| Tensor::scalar(x))),
        &["expected `layers[0].1`, but got an empty `layers[0].1`"],
    );
    assert_fails(model().zip_leaves(&moved, |a, b| a + b), &["zip_leaves: the structures differ"]);
    Ok(())
}

#[primitive]
fn sealed<T: Real>(x: T) -> T {
    jvp!(unsupported);
    x + 1.0
}

#[test]
fn results_beside_a_loss_are_not_differentiated() -> Result<()> {
    let halvings = |x: Var| while_loop(x, |x| x.gt(1), |x| x / 2);
    let both = |x: Var| (x * x, (sealed(x), halvings(x), x.gt(0)));
    let three = Tensor::scalar(3.0);
    let expected = [[9.0], [4.0], [0.75], [1.0], [6.0]];
    assert_eq!(run_reals(&trace([three.ty()], |[x]| value_and_grad_with_aux(x, both))?, &[&three]), expected);
    assert_eq!(
        run_reals(&trace([three.ty()], |[x]| both(x))?.value_and_grad_with_aux(&[0])?, &[&three]),
        expected
    );
    assert_eq!(
        run_reals(&trace([three.ty()], |[x]| x * sealed(x).stop_gradient())?.grad(&[0])?, &[&three]),
        [[4.0]]
    );

    let ((loss, other), slope) = value_and_grad_with_aux(Eager::from(three), |x| (&x * &x, x.exp2()));
    assert_eq!([loss, other, slope].map(|x| x.item::<f64>().unwrap()), [9.0, 8.0, 6.0]);
    assert_fails(
        trace([Type::f64([2])], |[x]| value_and_grad_with_aux(x, |x| (x, x.sum()))),
        &["a real scalar"],
    );
    Ok(())
}

#[test]
fn a_builder_takes_inputs_between_its_ops() -> Result<()> {
    let mut builder = GraphBuilder::new();
    let doubled = 2 * builder.input(Type::f64([2]));
    let inner = trace([Type::f64([2])], |[x]| x + 1)?;
    let scale = builder.input(Type::f64([]));
    let graph = builder.finish(scan(0.0, inner.call(doubled)[0], |total, x| (total + scale * x, ())).0)?;
    assert_eq!(run_reals(&graph, &[&vector(&[1.0, 2.0]), &10.0.into()]), [[80.0]]);
    Ok(())
}

#[test]
fn builders_that_are_misused_give_errors_and_leave_the_thread_clean() {
    let started = || {
        let mut builder = GraphBuilder::new();
        (builder.input(Type::f64([2])), builder)
    };
    let (x, builder) = started();
    assert_fails(builder.finish(x.at(2)), &["2 is out of range for axis 0", "structures.rs"]);

    let ((x, first), (y, second)) = (started(), started());
    assert_fails(first.finish(x), &["not the latest trace"]);
    assert_eq!(second.finish(y + y).unwrap().op_count(), 1);

    let mut escaped = None;
    trace([Type::f64([])], |[x]| (x, escaped = Some(started()))).unwrap();
    let (x, builder) = escaped.unwrap();
    assert_fails(builder.finish(x), &["not the latest trace"]);

    let (x, builder) = started();
    _ = grad(x, |x| {
        drop(builder);
        x.sum()
    });
    // A leaf is an error while any trace is open.
    Eager::leaf(1.0).tensor().unwrap();
}

#[test]
fn a_scalar_function_gives_the_same_plain_and_traced() -> Result<()> {
    fn all<T: Traceable>(x: T, y: T) -> Vec<T> {
        let mut results =
            vec![x.abs(), x.recip(), x.sqrt(), x.floor(), x.ceil(), x.round_ties_even(), x.powi(-3)];
        results.extend([
            x.exp(),
            x.exp2(),
            x.exp_m1(),
            x.ln(),
            x.log2(),
            x.ln_1p(),
            x.powf(y),
            x.erf(),
            x.erfc(),
        ]);
        results.extend([x.sin(), x.cos(), x.tan(), x.asin(), x.acos(), x.atan(), x.atan2(y), x.hypot(y)]);
        results.extend([x.sinh(), x.cosh(), x.tanh(), x.asinh(), x.acosh(), x.atanh(), x.min(y), x.max(0.0)]);
        results
            .extend([x.lt(y), x.le(y), x.gt(y), !x.ge(y) & x.lt(1.0)].map(|holds| T::select(holds, y, 7.0)));
        results.extend([[x, y].into_iter().sum(), [x, y].into_iter().product(), 1.0 - -x / (2.0 * y)]);
        results
    }
    let traced = compile([Type::f64([]), Type::f64([])], |[x, y]| all(x, y))?;
    for point in [[0.5, 0.5], [-0.3, 2.0], [2.5, -1.5], [f64::NAN, 1.0], [1.0, f64::NAN]] {
        let results = traced.run(point.map(Tensor::scalar))?;
        for (index, (got, want)) in results.iter().zip(all(point[0], point[1])).enumerate() {
            let got = got.item::<f64>()?;
            assert!(
                approx::ulps_eq!(got, want) || got.is_nan() && want.is_nan(),
                "{index} at {point:?}: {got}, {want}"
            );
        }
    }
    Ok(())
}

#[test]
#[expect(clippy::reversed_empty_ranges, reason = "a negative end counts from the end")]
fn subscripts_are_numpys_but_never_clamp() -> Result<()> {
    let x = Eager::from(Tensor::from_fn([3, 4], |at| (10 * at[0] + at[1]) as i32)?);
    let last: usize = 2;
    let parts = [
        x.at(-1),
        x.at((.., 1)),
        x.at((1.., ..-2)),
        x.at((last, 1..=-1)),
        x.at((..=0, 0)),
        x.at(3..),
        x.t().at((3, 2)),
    ];
    let expected = ["[20 21 22 23]", "[ 1 11 21]", "[[10 11]\n [20 21]]", "[21 22 23]", "[0]", "[]", "23"];
    assert_eq!(parts.map(|part| part.to_string()), expected);
    for wrong in [x.at(3), x.at(-4), x.at((0, ..5)), x.at(-1..1), x.at(usize::MAX), x.at(..=3)] {
        assert_fails(wrong.tensor(), &["is out of range for axis"]);
    }
    assert_fails(x.at((0, 0, 0)).tensor(), &["more subscripts than axes"]);
    Ok(())
}

#[test]
fn a_struct_may_hold_itself() -> Result<()> {
    #[derive(Clone, Debug, PartialEq, Tree)]
    struct Node<T>(T, Vec<Node<T>>);

    let tree = Node(2.0, vec![Node(3.0, vec![]), Node(5.0, vec![])]).map_leaves(|&x| Tensor::scalar(x));
    let slopes = compile(&tree, |tree| grad(tree, |tree| tree.leaves().iter().product::<Var>()))?;
    assert_eq!(slopes.run(&tree)?.leaves(), [15.0, 10.0, 6.0].map(Tensor::scalar));
    assert_fails(
        compile(&tree, |tree| tree.zip_leaves(&tree.1[0], |a, b| a + b)),
        &["the structures differ"],
    );
    Ok(())
}

#[derive(Clone, Debug, PartialEq, Tree)]
struct Power<T> {
    base: T,
    #[tree(setting)]
    exponent: i32,
    #[tree(setting)]
    scale: f64,
}

#[test]
fn a_setting_is_plain_data_and_a_change_in_it_is_never_missed() -> Result<()> {
    let value = |power: Power<Var>| power.scale * power.base.powi(power.exponent);
    let cube = Power { base: Tensor::scalar(2.0), exponent: 3, scale: 0.5 };
    let square = Power { exponent: 2, ..cube.clone() };
    let compiled = compile(&cube, |power| grad(power, value))?;
    assert_eq!(compiled.run(&cube)?, Power { base: 6.0.into(), ..cube.clone() });
    assert_eq!(compiled.input_names(), ["base"]);
    assert_fails(compiled.run(&square), &["expected `exponent` = 3, but got `exponent` = 2"]);

    let jitted = jit(value);
    let doubled = Power { scale: 1.0, ..cube.clone() };
    let values = [&cube, &square, &doubled, &cube].map(|power| jitted.run(power).unwrap());
    assert_eq!(values, [4.0, 2.0, 8.0, 4.0].map(Tensor::scalar));
    assert_fails(
        compile(&cube, |power| scan(power, 0..2, |power, _| (Power { exponent: 1, ..power }, ())).0),
        &["the carry after a step", "`exponent` = 1"],
    );
    Ok(())
}

#[test]
fn jit_tells_structures_apart_by_their_empty_parts() -> Result<()> {
    let count = jit(|(x, extras): (Var, Vec<Option<Vec<Var>>>)| {
        x * (10 * extras.len() + extras.iter().flatten().count()) as f64
    });
    let cases = [(vec![], 0.0), (vec![None], 10.0), (vec![None, None], 20.0), (vec![Some(vec![])], 11.0)];
    for (extras, expected) in cases {
        assert_eq!(count.run((Tensor::scalar(1.0), extras as Vec<Option<Vec<Tensor>>>))?, expected.into());
    }
    Ok(())
}

#[test]
fn maps_and_boxes_are_structures() -> Result<()> {
    let named = |names: [&str; 2]| {
        BTreeMap::from_iter(
            names.map(String::from).into_iter().zip([2.0, 3.0].map(|x| Box::new(Tensor::scalar(x)))),
        )
    };
    let slopes = compile(named(["w", "b"]), |map| grad(map, |map| *map["w"] * map["b"].powi(2)))?;
    let slopes = slopes.with_options(&CompileOptions::new().portable(true))?;
    assert_eq!(slopes.input_names(), [r#"["b"]"#, r#"["w"]"#]);
    assert_eq!(slopes.run(named(["w", "b"]))?.leaves(), [12.0.into(), 9.0.into()]);
    assert_fails(slopes.run(named(["v", "b"])), &[r#"expected `["w"]`, but got `["v"]`"#]);
    Ok(())
}

#[test]
fn a_tangent_or_cotangent_with_as_many_leaves_in_other_places_is_refused() {
    fn both<V: Value>(x: &V) -> (V, V) {
        let (first, second) = ([Some(x.clone()), None], [None, Some(x.clone())]);
        (jvp(&first, &second, |pair| pair.leaves()[0].sin()).1, vjp(x, &second, |x| [Some(x), None]).1)
    }
    let (forward, back) = both(&Eager::from(Tensor::scalar(1.0)));
    assert_fails(forward.tensor(), &["jvp: the tangent", "expected `[0]`, but got an empty `[0]`"]);
    assert_fails(back.tensor(), &["vjp: the cotangent", "expected `[0]`"]);
    assert_fails(trace([Type::f64([])], |[x]| both(&x)), &["jvp: the tangent"]);
    assert_fails(
        trace([Type::f64([])], |[x]| vjp(x, [None, Some(x)], |x| [Some(x), None])),
        &["vjp: the cotangent"],
    );
}

#[test]
fn an_error_beside_a_loss_is_kept_and_failed_results_keep_their_structure() {
    let x = Eager::from(Tensor::from([1.0, 2.0]));
    let ((loss, ()), slope) =
        value_and_grad_with_aux(&x, |x| (x.sum(), Err::<(), _>(Error::new("no metrics"))));
    [loss, slope].iter().for_each(|value| assert_fails(value.tensor(), &["no metrics"]));

    let ((_, parts), _) = value_and_grad_with_aux(&x, |x| (x.at(5), vec![x.at(0), x.at(1)]));
    assert_fails(parts[1].tensor(), &["5 is out of range"]);
}

#[test]
fn keys_that_print_alike_are_told_apart() -> Result<()> {
    #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
    struct Secret(i32);

    impl std::fmt::Debug for Secret {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("Secret")
        }
    }

    let weighted = jit(|map: BTreeMap<Secret, Var>| map.iter().map(|(key, x)| key.0 * x).sum::<Var>());
    for key in [2, 3] {
        assert_eq!(
            weighted.run(BTreeMap::from([(Secret(key), Tensor::scalar(1.0))]))?,
            f64::from(key).into()
        );
    }
    Ok(())
}

#[test]
fn a_setting_that_holds_a_nan_is_the_same_as_itself() -> Result<()> {
    let value = |power: Power<Var>| power.base.powi(power.exponent);
    let unset = |exponent| Power { base: Tensor::scalar(2.0), exponent, scale: f64::NAN };
    let compiled = compile(unset(3), value)?;
    assert_eq!(compiled.run(unset(3))?, 8.0.into());
    assert_fails(compiled.run(Power { scale: 1.0, ..unset(3) }), &["expected `scale` = NaN"]);
    let jitted = jit(value).with_cache_size(1);
    assert_eq!([3, 2, 3].map(|n| jitted.run(unset(n)).unwrap()), [8.0, 4.0, 8.0].map(Tensor::scalar));
    Ok(())
}

#[test]
fn the_closure_of_a_loss_with_other_results_may_fail() {
    let x = Eager::from(Tensor::scalar(3.0));
    let checked = |limit: f64| {
        value_and_grad_with_aux(&x, |x| {
            ensure!(x.item::<f64>()? < limit, "too large");
            Ok((&x * &x, x))
        })
    };
    assert_eq!(checked(4.0).1.tensor().unwrap(), 6.0.into());
    assert_fails(checked(2.0).1.tensor(), &["too large"]);
}

#[test]
fn transforms_and_loops_name_the_leaf_at_fault() {
    fn derivatives<V: Value>(good: &Model<V, 1>) -> [V; 2] {
        let mut bad = good.clone();
        bad.layers[1].0 = V::lift(Tensor::from([1, 2]));
        [grad(&bad, loss).r#in, jvp(good, &bad, loss).1]
    }
    let tensors = model().map_leaves(|&x| Tensor::scalar(x));
    let causes =
        ["input `layers[1].0` is i32[2], which has no derivative", "tangent `layers[1].0` must be f64[]"];
    for (index, cause) in causes.into_iter().enumerate() {
        assert_fails(derivatives(&tensors.map_leaves(|x| Eager::from(x)))[index].tensor(), &[cause]);
    }
    assert_fails(compile(&tensors, |good| derivatives(&good)), &causes[..1]);

    let fails = |function: fn(Model<Var, 1>, Model<Var, 1>) -> Var, cause| {
        let widened = |model: &Model<Var, 1>| Model { scales: [model.r#in.reshape([1])], ..model.clone() };
        assert_fails(compile(&tensors, |model| function(model.clone(), widened(&model))), &[cause]);
    };
    fails(|good, bad| jvp(good, bad, loss).1, "tangent `scales[0]` must be f64[]");
    fails(|good, bad| scan(good, 0..2, |_, _| (bad.clone(), ())).0.r#in, "carry `scales[0]` changes");
    fails(|good, bad| cond(true, || good, || bad).r#in, "differ in result `scales[0]`");
    fails(|_, bad| scan((), bad, |(), model| ((), model.r#in)).1, "array `in` of `xs` is f64[]");
    fails(|_, bad| vmap(bad, 0, loss), "input `in` is f64[], which has no axis 0");
}

#[derive(Clone, Debug, PartialEq, Tree)]
enum Block<T> {
    Chain(Box<Block<T>>, Box<Block<T>>),
    Scale(T),
    Power {
        gain: T,
        #[tree(setting)]
        exponent: i32,
    },
    Identity,
}

#[derive(Clone, Debug, PartialEq, Tree)]
struct Residual<T, Inner, Label: std::fmt::Display> {
    gate: T,
    inner: Inner,
    #[tree(setting)]
    label: Label,
}

impl Block<Var> {
    fn apply(&self, x: Var) -> Var {
        match self {
            Self::Chain(first, second) => second.apply(first.apply(x)),
            Self::Scale(gain) => gain * x,
            Self::Power { gain, exponent } => gain * x.powi(*exponent),
            Self::Identity => x,
        }
    }
}

#[test]
fn enums_and_generic_layers_are_structures() -> Result<()> {
    let chain = |scale: f64, gain: f64| {
        Block::Chain(
            Block::Scale(Tensor::scalar(scale)).into(),
            Block::Power { gain: Tensor::scalar(gain), exponent: 2 }.into(),
        )
    };
    let layer = |gate: f64, inner| Residual { gate: Tensor::scalar(gate), inner, label: 'a' };
    let slopes = jit(|layer: Residual<Var, Block<Var>, char>| {
        grad(layer, |layer| layer.gate * layer.inner.apply(3.0.into()))
    });
    assert_eq!(slopes.run(layer(2.0, chain(1.0, 5.0)))?, layer(45.0, chain(180.0, 18.0)));
    assert_eq!(slopes.run(layer(2.0, Block::Identity))?, layer(3.0, Block::Identity));
    assert_eq!(layer(0.0, chain(0.0, 0.0)).leaf_names(), ["gate", "inner.0", "inner.1.gain"]);
    let (a, b) = (layer(0.0, Block::Identity), layer(0.0, Block::Scale(Tensor::scalar(0.0))));
    assert_fails(
        a.zip_leaves(&b, |_, _| ()),
        &["expected the variant `Identity` of `inner`, but got the variant `Scale` of `inner`"],
    );
    Ok(())
}

#[test]
fn any_number_of_structures_zip() -> Result<()> {
    let (a, b, c) = (vec![1.0, 2.0], vec![3.0, 4.0], vec![Type::f32([5]), Type::f32([6])]);
    assert_eq!(a.zip_leaves((&b, (&c, &a)), |a, (b, (c, d))| a + b * c.shape()[0] as f64 + d)?, [17.0, 28.0]);
    assert_fails(a.zip_leaves((&b, &vec![1.0]), |_, _| ()), &["structures differ"]);
    Ok(())
}

#[test]
fn a_recursive_enum_passes_through_a_loop_whatever_its_first_variant() -> Result<()> {
    #[derive(Clone, Debug, PartialEq, Tree)]
    struct SelfAttention<T>(T);
    #[derive(Clone, Debug, PartialEq, Tree)]
    enum Block<T> {
        Residual(Box<Self>),
        Identity,
        Attention(SelfAttention<T>),
    }
    #[derive(Clone, Debug, PartialEq, Tree)]
    enum Rose<T> {
        Scaled(T, Box<Self>),
        Branches(Vec<Self>),
    }
    let one = || Tensor::scalar(1.0);
    let block = Block::Residual(Box::new(Block::Attention(SelfAttention(one()))));
    let model = (block, Rose::Scaled(one(), Box::new(Rose::Branches(Vec::new()))));
    assert_eq!(compile(&model, |model| scan(model, 0..2, |model, _| (model, ())).0)?.run(&model)?, model);

    let (block, rose) = model.map_leaves(|tensor| Eager::from(tensor));
    let (block, rose) = cond(Eager::from(one()), || (&block, &rose), || (&block, &rose));
    assert_fails(block.try_map_leaves(Eager::tensor), &["must be bool[]"]);
    assert_fails(rose.try_map_leaves(Eager::tensor), &["must be bool[]"]);
    Ok(())
}
