//! The vector instructions that kernels use, and how each is assembled.
//!
//! A scalar kernel uses the same instructions on the lowest lane: their scalar forms where they have
//! one, and else their 128-bit forms. [`evex`] has the forms for AVX-512.

use iced_x86::{Code, Instruction, MemoryOperand};

use primula_ir::Table;
use primula_ir::prelude::*;

use super::assembler::{Assembler, x64};
use super::evex;
use super::frame::TEMPORARY;
use super::width::{Width, xmm, ymm};

/// The operand that may be a register or memory.
#[derive(Clone, Copy)]
pub(super) enum Rm {
    Register(u8),
    Memory(MemoryOperand),
}

#[derive(Clone, Copy)]
enum Form {
    Unary,
    UnaryWithImmediate,
    Binary,
    BinaryWithImmediate,
    Blend,
    /// Converts half a register to a whole one.
    Widen,
    Narrow,
    UpperHalf,
    /// Loads half a register or less.
    Load,
    Store,
    StoreElement,
    StoreWhole,
    Prefetch,
}

/// Defines `Insn`. Each row has a form, the suffixes of the `Code` names for vectors and for scalars, and mnemonics. A
/// slash introduces the mnemonic of a scalar form that reads only one lane from memory.
macro_rules! instructions {
    (
        arithmetic { $($form:ident $wide:ident $narrow:ident: $($packed:ident / $scalar:ident)*;)* }
        plain { $($plain_form:ident $plain_wide:ident $plain_narrow:ident: $($plain:ident)*;)* }
        fixed { $($name:ident: $fixed_form:ident $code:ident;)* }
    ) => {
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        #[expect(non_camel_case_types, reason = "these are mnemonics")]
        pub(super) enum Insn {
            $($($packed,)*)* $($($plain,)*)* $($name,)*
            /// Loads `count` adjacent elements of `size` bytes, a bool to a lane of 4. This and the rest are only for AVX-512.
            load_first { size: u8, count: u8 },
            store_first { size: u8, count: u8 },
            vpermi2ps,
            vpternlogd,
        }

        impl Insn {
            pub fn has_scalar_form(self) -> bool {
                matches!(self, $($(Self::$packed)|*)|*)
            }

            fn encoding(self, is_scalar: bool) -> (Code, Form) {
                pastey::paste!(match (self, is_scalar) {
                    $($((Self::$packed, false) => (Code::[<VEX_ $packed:camel _ $wide>], Form::$form),)*)*
                    $($((Self::$packed, true) => (Code::[<VEX_ $scalar:camel _ $narrow>], Form::$form),)*)*
                    $($((Self::$plain, false) => (Code::[<VEX_ $plain:camel _ $plain_wide>], Form::$plain_form),)*)*
                    $($((Self::$plain, true) => (Code::[<VEX_ $plain:camel _ $plain_narrow>], Form::$plain_form),)*)*
                    $((Self::$name, _) => (Code::$code, Form::$fixed_form),)*
                    _ => unreachable!("AVX2 lacks this instruction"),
                })
            }
        }
    };
}

instructions! {
    arithmetic {
        Binary ymm_ymm_ymmm256 xmm_xmm_xmmm32:
            vaddps/vaddss vsubps/vsubss vmulps/vmulss vdivps/vdivss vminps/vminss vmaxps/vmaxss
            vfmadd132ps/vfmadd132ss vfmadd213ps/vfmadd213ss vfmadd231ps/vfmadd231ss
            vfmsub132ps/vfmsub132ss vfmsub213ps/vfmsub213ss vfmsub231ps/vfmsub231ss
            vfnmadd132ps/vfnmadd132ss vfnmadd213ps/vfnmadd213ss vfnmadd231ps/vfnmadd231ss
            vfnmsub132ps/vfnmsub132ss vfnmsub213ps/vfnmsub213ss vfnmsub231ps/vfnmsub231ss;
        Binary ymm_ymm_ymmm256 xmm_xmm_xmmm64:
            vaddpd/vaddsd vsubpd/vsubsd vmulpd/vmulsd vdivpd/vdivsd vminpd/vminsd vmaxpd/vmaxsd
            vfmadd132pd/vfmadd132sd vfmadd213pd/vfmadd213sd vfmadd231pd/vfmadd231sd
            vfmsub132pd/vfmsub132sd vfmsub213pd/vfmsub213sd vfmsub231pd/vfmsub231sd
            vfnmadd132pd/vfnmadd132sd vfnmadd213pd/vfnmadd213sd vfnmadd231pd/vfnmadd231sd
            vfnmsub132pd/vfnmsub132sd vfnmsub213pd/vfnmsub213sd vfnmsub231pd/vfnmsub231sd;
        BinaryWithImmediate ymm_ymm_ymmm256_imm8 xmm_xmm_xmmm32_imm8: vcmpps/vcmpss;
        BinaryWithImmediate ymm_ymm_ymmm256_imm8 xmm_xmm_xmmm64_imm8: vcmppd/vcmpsd;
    }
    plain {
        Binary ymm_ymm_ymmm256 xmm_xmm_xmmm128:
            vandps vandnps vorps vxorps vpaddd vpaddq vpsubd vpsubq vpmulld vpmuludq vpminsd vpmaxsd vpminud vpmaxud
            vpcmpeqd vpcmpeqq vpcmpgtd vpcmpgtq vpsllvd vpsllvq vpsrlvd vpsrlvq vpsravd
            vpackssdw vpacksswb vunpcklps vunpckhps vunpcklpd vunpckhpd;
        Blend ymm_ymm_ymmm256_ymm xmm_xmm_xmmm128_xmm: vblendvps vblendvpd;
        Unary ymm_ymmm256 xmm_xmmm128: vmovups vsqrtps vsqrtpd vcvtdq2ps vpabsd;
        UnaryWithImmediate ymm_ymmm256_imm8 xmm_xmmm128_imm8: vroundps vroundpd;
        UnaryWithImmediate ymm_ymm_imm8 xmm_xmm_imm8: vpslld vpsllq vpsrld vpsrlq;
        Widen ymm_xmmm128 xmm_xmmm64: vcvtps2pd vcvtdq2pd vpmovsxdq vpmovzxdq;
        Widen ymm_xmmm8 xmm_xmmm8: vpbroadcastb;
        Narrow xmm_ymmm256 xmm_xmmm128: vcvtpd2ps vcvttpd2dq;
    }
    fixed {
        vblendps: BinaryWithImmediate VEX_Vblendps_ymm_ymm_ymmm256_imm8;
        vshufps: BinaryWithImmediate VEX_Vshufps_ymm_ymm_ymmm256_imm8;
        lower_halves: BinaryWithImmediate VEX_Vperm2f128_ymm_ymm_ymmm256_imm8;
        vpermpd: UnaryWithImmediate VEX_Vpermpd_ymm_ymmm256_imm8;
        vpermilpd: UnaryWithImmediate VEX_Vpermilpd_ymm_ymmm256_imm8;
        vbroadcastss: Widen VEX_Vbroadcastss_ymm_m32;
        vbroadcastsd: Widen VEX_Vbroadcastsd_ymm_m64;
        vpmovzxbd: Widen VEX_Vpmovzxbd_ymm_xmmm64;
        upper_half: UpperHalf VEX_Vextractf128_xmmm128_ymm_imm8;
        load_32: Load VEX_Vmovss_xmm_m32;
        load_64: Load VEX_Vmovsd_xmm_m64;
        store_8: StoreElement VEX_Vpextrb_r32m8_xmm_imm8;
        store_32: StoreElement VEX_Vextractps_rm32_xmm_imm8;
        store_low_32: Store VEX_Vmovss_m32_xmm;
        store_low_64: Store VEX_Vmovsd_m64_xmm;
        store_high_64: Store VEX_Vmovhps_m64_xmm;
        store_128: Store VEX_Vmovups_xmmm128_xmm;
        store_whole: StoreWhole VEX_Vmovups_ymmm256_ymm;
        prefetch: Prefetch Prefetcht1_m8;
    }
}

/// Builds an instruction in which one operand is an [`Rm`]. A register there is of this class.
macro_rules! with_last {
    ($code:ident, $last:ident, $class:ident, $with:ident($($before:expr),*; $($after:expr),*)) => {
        match $last {
            Rm::Register(last) => Instruction::$with($code, $($before,)* $class(last), $($after),*),
            Rm::Memory(last) => Instruction::$with($code, $($before,)* last, $($after),*),
        }
    };
}
pub(super) use with_last;

/// Sets the zero flag if no lane of a mask is set.
pub(super) fn test(asm: &mut Assembler, width: Width, mask: u8) {
    match width {
        Width::Avx512 => evex::test(asm, mask),
        _ => x64!(asm; VEX_Vtestps_ymm_ymmm256(ymm(mask), ymm(mask))),
    }
}

/// Assembles a gather from a table, whose address goes in `TEMPORARY`. The three registers must differ.
pub(super) fn gather(asm: &mut Assembler, width: Width, table: Table, [indices, mask, target]: [u8; 3]) {
    let (entries, is_scalar) = (table.entries(), width.is_scalar());
    x64!(asm; Mov_r64_imm64(TEMPORARY, entries.data().bytes().as_ptr().expose_provenance() as u64));
    if width == Width::Avx512 {
        return evex::gather(asm, table, [indices, mask, target]);
    }
    let full = if is_scalar { xmm } else { ymm };
    let (code, indices) = match (entries.dtype().size(), is_scalar) {
        (4, false) => (Code::VEX_Vpgatherdd_ymm_vm32y_ymm, ymm(indices)),
        (4, true) => (Code::VEX_Vpgatherdd_xmm_vm32x_xmm, xmm(indices)),
        (_, false) => (Code::VEX_Vpgatherdq_ymm_vm32x_ymm, xmm(indices)),
        (_, true) => (Code::VEX_Vpgatherdq_xmm_vm32x_xmm, xmm(indices)),
    };
    let source = MemoryOperand::with_base_index_scale(TEMPORARY, indices, entries.dtype().size() as u32);
    asm.push(Instruction::with3(code, full(target), source, full(mask)));
}

impl Insn {
    /// Each form takes the operands that it needs. `extra` is an immediate, or the register of a blend's mask.
    pub fn assemble(self, asm: &mut Assembler, width: Width, target: u8, first: u8, last: Rm, extra: u8) {
        if width == Width::Avx512 {
            return evex::assemble(self, asm, target, first, last, extra);
        }
        let ((code, form), full) =
            (self.encoding(width.is_scalar()), if width.is_scalar() { xmm } else { ymm });
        let immediate = u32::from(extra);
        asm.push(match form {
            Form::Unary => with_last!(code, last, full, with2(full(target);)),
            Form::UnaryWithImmediate => with_last!(code, last, full, with3(full(target); immediate)),
            Form::Binary => with_last!(code, last, full, with3(full(target), full(first);)),
            Form::BinaryWithImmediate => {
                with_last!(code, last, full, with4(full(target), full(first); immediate))
            }
            Form::Blend => with_last!(code, last, full, with4(full(target), full(first); full(extra))),
            Form::Widen => with_last!(code, last, xmm, with2(full(target);)),
            Form::Narrow => with_last!(code, last, full, with2(xmm(target);)),
            Form::UpperHalf => with_last!(code, last, ymm, with3(xmm(target); 1_u32)),
            Form::Load => with_last!(code, last, xmm, with2(xmm(target);)),
            Form::Store => with_last!(code, last, xmm, with2(; xmm(first))),
            Form::StoreElement => with_last!(code, last, xmm, with3(; xmm(first), immediate)),
            Form::StoreWhole => with_last!(code, last, ymm, with2(; ymm(first))),
            Form::Prefetch => with_last!(code, last, xmm, with1(;)),
        });
    }

    pub fn commutes(self) -> bool {
        use Insn::*;
        matches!(
            self,
            vaddps | vaddpd | vmulps | vmulpd | vandps | vorps | vxorps | vpaddd | vpaddq | vpmulld
        )
    }

    pub fn takes_memory(self) -> bool {
        use Insn::*;
        !matches!(self, vpslld | vpsllq | vpsrld | vpsrlq | upper_half)
    }

    /// The forms 132, 213 and 231 of a fused multiply-add, with the product or the term negated.
    pub fn fused(is_single: bool, [product, term]: [bool; 2]) -> [Self; 3] {
        use Insn::*;
        match (is_single, product, term) {
            (true, false, false) => [vfmadd132ps, vfmadd213ps, vfmadd231ps],
            (true, false, true) => [vfmsub132ps, vfmsub213ps, vfmsub231ps],
            (true, true, false) => [vfnmadd132ps, vfnmadd213ps, vfnmadd231ps],
            (true, true, true) => [vfnmsub132ps, vfnmsub213ps, vfnmsub231ps],
            (false, false, false) => [vfmadd132pd, vfmadd213pd, vfmadd231pd],
            (false, false, true) => [vfmsub132pd, vfmsub213pd, vfmsub231pd],
            (false, true, false) => [vfnmadd132pd, vfnmadd213pd, vfnmadd231pd],
            (false, true, true) => [vfnmsub132pd, vfnmsub213pd, vfnmsub231pd],
        }
    }
}
