//! The registers that a kernel computes in.

use iced_x86::Register;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Width {
    /// Only the lowest lane of each AVX2 register means anything.
    Scalar,
    Avx2,
    Avx512,
}

/// The most vector registers of any width.
pub(super) const MOST_REGISTERS: usize = 32;

impl Width {
    pub fn is_scalar(self) -> bool {
        self == Self::Scalar
    }

    /// The bytes of a vector register.
    pub fn bytes(self) -> usize {
        if self == Self::Avx512 { 64 } else { 32 }
    }

    pub fn registers(self) -> u8 {
        if self == Self::Avx512 { 32 } else { 16 }
    }

    /// How many accumulators may each keep a register.
    pub fn most_pinned(self) -> u32 {
        if self == Self::Avx512 { 12 } else { 5 }
    }
}

pub(super) fn xmm(number: u8) -> Register {
    Register::XMM0 + u32::from(number)
}

pub(super) fn ymm(number: u8) -> Register {
    Register::YMM0 + u32::from(number)
}

pub(super) fn zmm(number: u8) -> Register {
    Register::ZMM0 + u32::from(number)
}
