//! Primula among other crates, and what it prints.

use approx::{assert_abs_diff_eq, assert_relative_eq, assert_relative_ne, assert_ulps_eq};
use argmin::core::{CostFunction, Gradient, Hessian};
use nalgebra::{DMatrix, DVector, DVectorView, Matrix2x3, RowVector2, Vector2};
use ndarray::{Array1, Array2, ArrayD, ArrayView2, ArrayViewMut2, ShapeBuilder, array, s};
use primula::argmin::Objective;
use primula::prelude::*;

fn matrix() -> Tensor {
    [[1, 2, 3], [4, 5, 6]].into()
}

#[test]
fn ndarray_is_read_in_any_layout() {
    let wide = array![[0, 0, 0], [1, 2, 3], [4, 5, 6], [0, 0, 0]];
    let arrays = [
        Array2::from_shape_vec((2, 3).f(), vec![1, 4, 2, 5, 3, 6]).unwrap(),
        array![[6, 5, 4], [3, 2, 1]].slice_move(s![..;-1, ..;-1]),
        array![[1, 0, 2, 0, 3], [4, 0, 5, 0, 6]].slice_move(s![.., ..;2]),
        wide.clone().slice_move(s![1..3, ..]),
    ];
    for array in arrays {
        assert_eq!([Tensor::from(&array), array.view().into(), array.into()], [(); 3].map(|()| matrix()));
    }
    assert_eq!(Tensor::from(array![1, 2].broadcast((2, 2)).unwrap()), [[1, 2], [1, 2]].into());
    assert_eq!(Tensor::from(wide.slice_move(s![2..2, ..])).ty(), Type::i32([0, 3]));
    assert_eq!(Tensor::from(ndarray::arr0(Complex::new(1.0, 2.0))), Complex::new(1.0, 2.0).into());
}

#[test]
fn memory_is_handed_over_where_the_layout_allows() -> Result<()> {
    let array = array![[1, 2, 3], [4, 5, 6]];
    let (address, mut tensor) = (array.as_ptr(), Tensor::from(array));
    ArrayViewMut2::try_from(&mut tensor)?[[1, 0]] = 40;
    assert_eq!(ArrayView2::<i32>::try_from(&tensor)?.as_ptr(), address);

    let flat = Tensor::from(ArrayD::<i32>::try_from(tensor)?).reshape([6])?;
    assert_eq!(DVectorView::<i32>::try_from(&flat)?.as_ptr(), address);
    let mut flat = Tensor::from(DVector::<i32>::try_from(flat)?);
    assert_eq!(flat.as_slice::<i32>()?.as_ptr(), address);

    let clone = flat.clone();
    flat.as_mut_slice()?[0] = 10;
    assert_eq!(Array1::<i32>::try_from(clone)?, array![1, 2, 3, 40, 5, 6]);
    Ok(())
}

#[test]
fn nalgebra_is_read_by_rows() -> Result<()> {
    let fixed = Matrix2x3::new(1, 2, 3, 4, 5, 6);
    assert_eq!(Tensor::from(&fixed), matrix());
    assert_eq!(Tensor::from(&fixed.view_with_steps((0, 0), (2, 2), (0, 1))), [[1, 3], [4, 6]].into());
    assert_eq!(
        [Tensor::from(&Vector2::new(1, 2)), (&RowVector2::new(1, 2)).into()],
        [[1, 2].into(), [[1, 2]].into()]
    );
    let dynamic = DMatrix::<i32>::try_from(matrix())?;
    assert!(dynamic == fixed && Tensor::from(dynamic) == matrix());
    assert_eq!(DMatrix::<f32>::try_from(Tensor::zeros(Type::f32([0, 3]))?)?.shape(), (0, 3));
    Ok(())
}

#[test]
fn a_conversion_that_cannot_be_says_why() {
    let errors = [
        Array1::<i32>::try_from(matrix()).unwrap_err(),
        Array2::<f64>::try_from(matrix()).unwrap_err(),
        DVector::<i32>::try_from(matrix()).unwrap_err(),
    ];
    let causes = ["an array of rank 1", "f64", "a vector"];
    assert_eq!(
        errors.map(|error| error.to_string()),
        causes.map(|cause| format!("cannot read a tensor of type i32[2, 3] as {cause}"))
    );
}

#[test]
fn approx_compares_each_part_in_its_own_precision() {
    let complex = |im: f64| Tensor::from([Complex::new(1.0, im)]);
    assert_abs_diff_eq!(complex(2.0), complex(2.001), epsilon = 0.01);
    assert_relative_ne!(complex(2.0), complex(2.001), max_relative = 1e-4);
    assert_relative_eq!(Tensor::scalar(1.0_f32), Tensor::scalar(1.0_f32.next_up()));
    assert_ulps_eq!(Tensor::scalar(1.0_f32), Tensor::scalar(1.0_f32.next_up()));
    assert_relative_eq!(Tensor::from([0.0_f32; 0]), Tensor::from([0.0_f32; 0]));
    assert_relative_ne!(Tensor::from([1.0]), Tensor::scalar(1.0));
    assert_relative_ne!(Tensor::scalar(1), Tensor::scalar(2), epsilon = 5.0);
}

#[test]
fn an_objective_has_a_gradient_and_a_hessian_over_all_its_leaves() -> anyhow::Result<()> {
    let start = (Tensor::from([1.0_f32, 2.0]), Tensor::scalar(3.0));
    let objective = Objective::new(&start, |(x, y)| x.at(0) * x.at(1) * y * y)?;
    let point = objective.start();
    assert_eq!((objective.cost(&point)?, objective.gradient(&point)?), (18.0, vec![18.0, 9.0, 12.0]));
    assert_eq!(objective.hessian(&point)?.0, [[0.0, 9.0, 12.0], [9.0, 0.0, 6.0], [12.0, 6.0, 4.0]]);
    assert_eq!(objective.unflatten(&point)?, start);
    assert!(objective.unflatten(&[1.0]).is_err() && objective.cost(&vec![1.0]).is_err());
    let error = Objective::new(&(Tensor::scalar(1),), |(n,)| n * 1.0).unwrap_err();
    assert_eq!(error.to_string(), "the parameter `0` is i32[], which is not real");
    Ok(())
}

/// `scripts/printed_cases.py` has NumPy print the same arrays.
#[test]
fn the_solvers_that_invert_a_hessian_take_an_objective() -> anyhow::Result<()> {
    use argmin::core::{Executor, State};
    use argmin::solver::newton::{Newton, NewtonCG};
    use argmin::solver::trustregion::{Dogleg, Steihaug, TrustRegion};

    let bowl = Objective::new(&Tensor::from([0.0, 0.0]), |x| (x - Tensor::from([1.0, -0.5])).cosh().sum())?;
    macro_rules! solve {
        ($($solver:expr),*) => {$(
            let run = Executor::new(bowl.clone(), $solver).configure(|state| state.param(bowl.start()).max_iters(6)).run()?;
            let found = bowl.unflatten(run.state().get_param().unwrap())?;
            approx::assert_relative_eq!(found, Tensor::from([1.0, -0.5]), epsilon = 1e-5);
        )*};
    }
    let search = argmin::solver::linesearch::MoreThuenteLineSearch::new();
    solve!(
        Newton::<f64>::new(),
        TrustRegion::new(Dogleg::new()),
        TrustRegion::new(Steihaug::new()),
        NewtonCG::new(search)
    );
    Ok(())
}

#[test]
fn tensors_print_as_numpy_does() {
    #[derive(serde::Deserialize)]
    struct Case {
        dtype: String,
        shape: Vec<usize>,
        /// The elements repeat this, which has both parts of each.
        cycle: Vec<[String; 2]>,
        text: String,
    }
    let mut faults = String::new();
    for line in include_str!("printed.jsonl").lines() {
        let Case { dtype, shape, cycle, text } = serde_json::from_str(line).unwrap();
        let mut elements = cycle
            .iter()
            .cycle()
            .map(|[re, im]| Complex::<f64>::new(re.parse().unwrap(), im.parse().unwrap()));
        let tensor = Tensor::from_fn(shape, |_| elements.next().unwrap())
            .unwrap()
            .convert(dtype.parse().unwrap())
            .unwrap();
        if tensor.to_string() != text {
            faults += &format!("{} prints as\n{tensor}\nand not as\n{text}\n", tensor.ty());
        }
    }
    assert!(faults.is_empty(), "{faults}");
    assert_eq!(
        format!("{:7.2}|{:3}|{:.2}", Tensor::scalar(2.0), Tensor::scalar(7), Tensor::from([0.126])),
        "   2.00|  7|[0.13]"
    );
}

#[primitive]
fn tagged(x: Var, #[param] tag: String) -> Result<Var> {
    transpose!(x);
    check!(tag = ["any".to_string()]);
    ensure!(!tag.is_empty(), "it needs a tag");
    Ok(x + x)
}

#[test]
fn a_users_text_stays_text_in_a_picture() -> Result<()> {
    let hostile = "\"] } evil -> x \\N &lt;\r\n<b>\\";
    let graph = trace([Type::f64([3])], |[xs]| {
        scan(0.0, xs, |a, x| (cond(x.gt(a), || tagged(x, hostile), || a), ())).0
    })?;
    for picture in [graph.picture(), graph.compile()?.picture()] {
        let text = picture.title(hostile).inputs([hostile])?.outputs([hostile])?.to_string();
        assert_eq!(text.matches(r#""\"] } evil -> x \\N &amp;lt;\\r\n<b>\\""#).count(), 3, "{text}");
        let outside = String::from_iter(text.replace("\\\\", "").replace("\\\"", "").split('"').step_by(2));
        assert!(
            !outside.contains("evil") && outside.matches('{').count() == outside.matches('}').count(),
            "{text}"
        );
    }
    let text = graph.linearized_picture(&[0])?.to_string();
    assert!(
        ["primal", "linear", "residual bool[3]", "carry", "else"].iter().all(|word| text.contains(word)),
        "{text}"
    );
    assert!(
        graph.picture().inputs(["a", "b"]).unwrap_err().to_string().contains("has 1 input, but got 2 names")
    );
    Ok(())
}
