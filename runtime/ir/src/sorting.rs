//! Stable sorting by a number. Each closure that is given to the standard sort compiles all of it again, and these share one copy.

/// The positions of the keys in rising order.
pub fn argsort(keys: Vec<usize>) -> Vec<usize> {
    let mut pairs = Vec::from_iter(keys.into_iter().zip(0..));
    pairs.sort_unstable();
    pairs.into_iter().map(|(_, position)| position).collect()
}

/// Sorts by a key, which is computed once for each item.
pub fn sort_by_number<T>(items: &mut [T], key: impl FnMut(&T) -> usize) {
    if items.len() > 1 {
        permute(argsort(items.iter().map(key).collect()), &mut |a, b| items.swap(a, b));
    }
}

/// Makes the swaps that bring item `sources[i]` to each position `i`, a cycle at a time.
fn permute(mut sources: Vec<usize>, swap: &mut dyn FnMut(usize, usize)) {
    for start in 0..sources.len() {
        let mut at = start;
        while sources[at] != start {
            swap(at, sources[at]);
            let next = sources[at];
            (sources[at], at) = (at, next);
        }
        sources[at] = at;
    }
}

#[test]
fn it_agrees_with_the_standard_sort() {
    for length in 0..40 {
        let mut items = Vec::from_iter((0..length).map(|at: usize| ((at * at * 7 + length) % 11, at)));
        let mut expected = items.clone();
        expected.sort_by_key(|item| item.0);
        sort_by_number(&mut items, |item| item.0);
        assert_eq!(items, expected);
    }
}
