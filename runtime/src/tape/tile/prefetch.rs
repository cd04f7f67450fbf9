//! Asks for the next tile's memory a little before each micro-op, so that memory works while we compute.

use smallvec::SmallVec;

use crate::simd::Level;

const LINE: usize = 64;

/// The arrays that a loop walks in order. Their addresses are only ever hints, and are never read.
#[derive(Default)]
pub struct Prefetcher(SmallVec<[Stream; 8]>);

struct Stream {
    first: *const u8,
    element_size: usize,
    lines_per_step: usize,
}

impl Prefetcher {
    /// Adds an array, of which `lanes` elements are wanted in the course of `steps`.
    pub fn add(&mut self, first: *const u8, element_size: usize, lanes: usize, steps: usize) {
        self.0.push(Stream {
            first,
            element_size,
            lines_per_step: (lanes * element_size).div_ceil(steps * LINE),
        });
    }

    #[inline(always)]
    pub fn step(&self, level: Level, position: usize, step: usize) {
        for &Stream { first, element_size, lines_per_step } in &self.0 {
            fetch(
                level,
                first.wrapping_add(position * element_size + step * lines_per_step * LINE),
                lines_per_step,
            );
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn fetch(level: Level, first: *const u8, lines: usize) {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};

    fearless_simd::kernel!(
        #[inline(always)]
        fn fetch_lines(_sse2: Sse2, first: *const u8, lines: usize) {
            (0..lines).for_each(|line| _mm_prefetch::<_MM_HINT_T1>(first.wrapping_add(line * LINE).cast()));
        }
    );
    level.as_sse2().into_iter().for_each(|sse2| fetch_lines(sse2, first, lines));
}

/// Other processors are left to their own prefetchers.
#[cfg(not(target_arch = "x86_64"))]
fn fetch(_: Level, _: *const u8, _: usize) {}
