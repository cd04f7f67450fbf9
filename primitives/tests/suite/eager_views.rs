//! Eager views copy nothing, and every op reads through them.

use allocation_counter::measure;
use primula::prelude::*;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::{assert_close, on_one_thread, wave};

fn view<V: Value>(x: V, choice: u32) -> V {
    let (shape, last) = (x.shape(), x.rank() - 1);
    match choice {
        0 => x.t(),
        1 => x.reverse([0]),
        2 => x.at(shape[0] / 4..),
        3 => x.swap_axes(0, -1).at(..shape[last].div_ceil(2)),
        4 => x.reshape([shape[0], shape.size() / shape[0]]),
        5 => broadcast_in_dim(&x, [&[2], &shape[..]].concat(), Vec::from_iter(1..=x.rank())),
        6 => windows(x.stop_gradient() * 0.0 + x, last, shape[last].min(2), 2, 1),
        _ => x.expand_dims(1),
    }
}

fn readers<V: Value>(x: &V) -> Vec<V> {
    let flat = x.reshape([x.shape()[0], x.shape().size() / x.shape()[0]]);
    vec![
        x.clone(),
        x.sin() * x,
        x.reduce_sum([0]),
        x.cumsum(-1),
        x.take(0, 0),
        flat.at((.., ..1)).t().matmul(&flat),
        x.re().sort(0),
        concatenate([x, x], 0),
    ]
}

#[test]
fn random_views_and_their_gradients_agree_with_a_trace() -> Result<()> {
    for seed in 0..24 {
        let mut rng = Pcg64::seed_from_u64(seed);
        let x = wave(&Type::new(if seed % 4 == 0 { DType::C64 } else { DType::F64 }, [14, 12, 20]));
        let choices = Vec::from_iter((0..rng.random_range(1..5)).map(|_| rng.random_range(0..8)));
        fn program<V: Value>(x: V, choices: &[u32]) -> Vec<V> {
            let viewed = |x: V| choices.iter().copied().fold(x, view);
            let mut results = readers(&viewed(x.clone()));
            results.push(grad(x, |x| readers(&viewed(x)).iter().map(|y| y.re().sum()).sum::<V>()));
            results
        }
        let expected = compile(&x, |x| program(x, &choices))?.run(&x)?;
        assert_close(&program(Eager::from(x), &choices).try_map_leaves(Eager::tensor)?, &expected);
    }
    Ok(())
}

#[test]
fn a_view_and_a_product_of_it_copy_nothing() {
    on_one_thread(|| {
        let (w, x) = (Eager::from(wave(&Type::f32([4096, 512]))), Eager::from(wave(&Type::f32([3, 512]))));
        let allocated = measure(|| {
            let rows = w.reshape([2, 2048, 512]).at((1, 7..)).t();
            assert_eq!(x.matmul(rows).tensor().unwrap().shape(), [3, 2041]);
            assert_eq!(
                broadcast_in_dim(&w, [1 << 20, 4096, 512], [1, 2]).at((5, 6, 7)).tensor().unwrap(),
                w.at((6, 7)).tensor().unwrap()
            );
        });
        assert!(allocated.bytes_max < 2 << 20, "{allocated:?}");
    });
}

#[test]
fn rows_of_one_array_share_their_readers_code() -> Result<()> {
    let x = Eager::from(wave(&Type::f64([40, 2000])));
    x.at(0).exp().tensor()?;
    let before = Eager::compilations();
    assert!(before > 0 && (1..40).all(|row| x.at(row).exp().tensor().is_ok()));
    assert_eq!(Eager::compilations(), before);
    Ok(())
}
