//! Asks for the next tile's memory a little before each micro-op, so that memory works while we compute.

use crate::simd::Level;

const LINE: usize = 64;
/// How many lines are asked for at once.
const BURST: usize = 8;

/// The arrays that a loop walks in order. Their addresses are only ever hints, and are never read.
#[derive(Default)]
pub struct Prefetcher(Vec<Burst>);

/// Some lines of one array, with the size of its elements.
struct Burst(*const u8, usize);

impl Prefetcher {
    /// Adds an array, of which `lanes` elements are wanted per tile.
    pub fn add(&mut self, first: *const u8, element_size: usize, lanes: usize) {
        let offsets = (0..lanes * element_size).step_by(BURST * LINE);
        self.0.extend(offsets.map(|offset| Burst(first.wrapping_add(offset), element_size)));
    }

    /// A function that fetches the tile which starts at `position`, in the course of `calls` calls.
    #[inline(always)]
    pub fn tile(&self, level: Level, position: usize, calls: usize) -> impl FnMut() {
        let mut shares = self.0.chunks(self.0.len().div_ceil(calls.max(1)).max(1));
        move || {
            for &Burst(first, size) in shares.next().unwrap_or_default() {
                fetch(level, first.wrapping_add(position * size));
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn fetch(level: Level, first: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};

    fearless_simd::kernel!(
        #[inline(always)]
        fn fetch_lines(_sse2: Sse2, first: *const u8) {
            for line in 0..BURST {
                _mm_prefetch::<_MM_HINT_T1>(first.wrapping_add(line * LINE).cast());
            }
        }
    );
    level.as_sse2().into_iter().for_each(|sse2| fetch_lines(sse2, first));
}

/// Other processors are left to their own prefetchers.
#[cfg(not(target_arch = "x86_64"))]
fn fetch(_: Level, _: *const u8) {}
