//! Prefetches the next tile, a few cache lines before each micro-op, so that memory latency overlaps with computation.

use crate::backend::simd::Level;
use crate::memory::{LINE, Span};

/// The number of cache lines per burst.
const BURST: usize = 8;

/// The arrays that a loop walks in order. Their addresses are only ever hints, and are never read.
#[derive(Default)]
pub struct Prefetcher(Vec<Burst>);

/// `BURST` consecutive cache lines of one array.
struct Burst {
    port: usize,
    offset: usize,
    element_size: usize,
}

impl Prefetcher {
    /// Adds an array that is accessed from element `first` on, `lanes` elements per tile.
    pub fn add(&mut self, port: usize, first: usize, element_size: usize, lanes: usize) {
        let offsets = (first * element_size..(first + lanes) * element_size).step_by(BURST * LINE);
        self.0.extend(offsets.map(|offset| Burst { port, offset, element_size }));
    }

    /// Returns a function that prefetches the tile at `position`, spread over `calls` calls.
    #[inline(always)]
    pub fn tile(&self, level: Level, ports: &[Span], position: usize, calls: usize) -> impl FnMut() {
        let mut shares = self.0.chunks(self.0.len().div_ceil(calls.max(1)).max(1));
        move || {
            for &Burst { port, offset, element_size } in shares.next().unwrap_or_default() {
                let byte = offset + position * element_size;
                if ports[port].bytes().contains(&byte) {
                    fetch(level, ports[port].address(byte.cast_signed()));
                }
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
    if let Some(sse2) = level.as_sse2() {
        fetch_lines(sse2, first);
    }
}

/// Other processors are left to their own prefetchers.
#[cfg(not(target_arch = "x86_64"))]
fn fetch(_: Level, _: *const u8) {}
