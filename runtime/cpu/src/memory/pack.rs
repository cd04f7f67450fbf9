//! Packs buffers into one range of memory, and reuses bytes between buffers whose live ranges do not overlap.

use std::ops::Range;

use primula_ir::prelude::*;
use range_alloc::RangeAllocator;

use super::span::LINE;

pub(crate) struct Packing<K> {
    pub ranges: FxHashMap<K, Range<usize>>,
    pub bytes: usize,
}

/// Allocates each key from its first use to its last, or returns one that cannot fit. `uses` has the keys of each time.
pub(crate) fn pack<K: Copy + Eq + std::hash::Hash>(
    uses: &[Vec<K>],
    size: &dyn Fn(K) -> usize,
) -> Result<Packing<K>, K> {
    let mut last = FxHashMap::default();
    for (time, keys) in uses.iter().enumerate() {
        last.extend(keys.iter().map(|&key| (key, time)));
    }
    // An extra cache line staggers large arrays, which would otherwise map to the same cache sets.
    let padded =
        |key: K| size(key).next_multiple_of(LINE).max(LINE) + if size(key) >= 1024 { LINE } else { 0 };
    let mut allocator = RangeAllocator::new(0..isize::MAX.cast_unsigned());
    let mut packing = Packing { ranges: FxHashMap::<K, Range<usize>>::default(), bytes: 0 };
    for (time, keys) in uses.iter().enumerate() {
        for &key in keys {
            if !packing.ranges.contains_key(&key) {
                let range = allocator.allocate_range(padded(key)).map_err(|_| key)?;
                packing.bytes = packing.bytes.max(range.end);
                packing.ranges.insert(key, range.start..range.start + size(key));
            }
        }
        for &key in keys {
            if last.get(&key) == Some(&time) {
                let start = packing.ranges[&key].start;
                allocator.free_range(start..start + padded(key));
                last.remove(&key);
            }
        }
    }
    Ok(packing)
}
