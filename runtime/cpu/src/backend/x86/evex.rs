//! The AVX-512 form of each instruction.
//!
//! A bool stays a vector of all ones or all zeros, as under AVX2. So a mask register never holds a value from one op to the next.

use iced_x86::Register::K1;
use iced_x86::{Code, IcedError, Instruction, MemoryOperand};
use primula_ir::Table;
use primula_ir::prelude::*;

use super::assembler::{Assembler, memory, x64};
use super::block::Words;
use super::frame::{CONSTANTS, TEMPORARY};
use super::insn::{Insn, Rm, with_last};
use super::width::{xmm, ymm, zmm};

#[derive(Clone, Copy)]
enum Form {
    Unary,
    UnaryWithImmediate,
    Binary,
    BinaryWithImmediate,
    /// Gives a mask register, which this instruction then spreads over the lanes.
    Compare(Code),
    CompareWithImmediate(Code),
    Widen,
    Narrow,
    UpperHalf,
    /// Reads at most a quarter of a register.
    Spread,
    StoreLow,
    StoreWhole,
}

/// A kernel's first constant. Its `n`th `u16` is a mask of the first `n` lanes.
pub(super) fn prefixes() -> Words {
    bytemuck::cast(std::array::from_fn::<_, 32, _>(|count| ((1_u32 << count) - 1) as u16))
}

/// Each row has a form, the suffix of the `Code` names, and mnemonics.
macro_rules! encodings {
    ($insn:expr; { $($form:expr, $suffix:ident: $($name:ident)*;)* } $other:expr) => {
        pastey::paste!(match $insn {
            $($(Insn::$name => (Code::[<EVEX_ $name:camel _ $suffix>], $form),)*)*
            _ => $other,
        })
    };
}

fn encoding(insn: Insn) -> (Code, Form) {
    use Form::*;

    let [singles, doubles] = [Code::EVEX_Vpmovm2d_zmm_kr, Code::EVEX_Vpmovm2q_zmm_kr];
    encodings!(insn; {
        Binary, zmm_k1z_zmm_zmmm512b32_er: vaddps vsubps vmulps vdivps
            vfmadd132ps vfmadd213ps vfmadd231ps vfmsub132ps vfmsub213ps vfmsub231ps
            vfnmadd132ps vfnmadd213ps vfnmadd231ps vfnmsub132ps vfnmsub213ps vfnmsub231ps;
        Binary, zmm_k1z_zmm_zmmm512b64_er: vaddpd vsubpd vmulpd vdivpd
            vfmadd132pd vfmadd213pd vfmadd231pd vfmsub132pd vfmsub213pd vfmsub231pd
            vfnmadd132pd vfnmadd213pd vfnmadd231pd vfnmsub132pd vfnmsub213pd vfnmsub231pd;
        Binary, zmm_k1z_zmm_zmmm512b32_sae: vminps vmaxps;
        Binary, zmm_k1z_zmm_zmmm512b64_sae: vminpd vmaxpd;
        Binary, zmm_k1z_zmm_zmmm512b32: vandps vandnps vorps vxorps vpaddd vpsubd vpmulld
            vpminsd vpmaxsd vpminud vpmaxud vpsllvd vpsrlvd vpsravd vpermi2ps;
        Binary, zmm_k1z_zmm_zmmm512b64: vpaddq vpsubq vpmuludq vpsllvq vpsrlvq;
        BinaryWithImmediate, zmm_k1z_zmm_zmmm512b32_imm8: vpternlogd;
        Compare(singles), kr_k1_zmm_zmmm512b32: vpcmpeqd vpcmpgtd;
        Compare(doubles), kr_k1_zmm_zmmm512b64: vpcmpeqq vpcmpgtq;
        CompareWithImmediate(singles), kr_k1_zmm_zmmm512b32_imm8_sae: vcmpps;
        CompareWithImmediate(doubles), kr_k1_zmm_zmmm512b64_imm8_sae: vcmppd;
        Unary, zmm_k1z_zmmm512: vmovups;
        Unary, zmm_k1z_zmmm512b32: vpabsd;
        Unary, zmm_k1z_zmmm512b32_er: vsqrtps vcvtdq2ps;
        Unary, zmm_k1z_zmmm512b64_er: vsqrtpd;
        UnaryWithImmediate, zmm_k1z_zmmm512b32_imm8: vpslld vpsrld;
        UnaryWithImmediate, zmm_k1z_zmmm512b64_imm8: vpsllq vpsrlq vpermpd vpermilpd;
        Widen, zmm_k1z_ymmm256: vpmovsxdq vpmovzxdq;
        Widen, zmm_k1z_ymmm256b32_sae: vcvtps2pd;
        Widen, zmm_k1z_ymmm256b32_er: vcvtdq2pd;
        Narrow, ymm_k1z_zmmm512b64_er: vcvtpd2ps;
        Narrow, ymm_k1z_zmmm512b64_sae: vcvttpd2dq;
        Spread, zmm_k1z_xmmm8: vpbroadcastb;
        Spread, zmm_k1z_xmmm32: vbroadcastss;
        Spread, zmm_k1z_xmmm64: vbroadcastsd;
        Spread, zmm_k1z_xmmm128: vpmovzxbd;
    } renamed(insn))
}

/// The instructions whose `Code` has another name than they do.
fn renamed(insn: Insn) -> (Code, Form) {
    match insn {
        Insn::vroundps => (Code::EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae, Form::UnaryWithImmediate),
        Insn::vroundpd => (Code::EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae, Form::UnaryWithImmediate),
        Insn::upper_half => (Code::EVEX_Vextractf64x4_ymmm256_k1z_zmm_imm8, Form::UpperHalf),
        Insn::lower_halves => (Code::EVEX_Vshuff64x2_zmm_k1z_zmm_zmmm512b64_imm8, Form::BinaryWithImmediate),
        Insn::store_low_32 => (Code::EVEX_Vmovss_m32_k1_xmm, Form::StoreLow),
        Insn::store_low_64 => (Code::EVEX_Vmovsd_m64_k1_xmm, Form::StoreLow),
        Insn::store_whole => (Code::EVEX_Vmovups_zmmm512_k1z_zmm, Form::StoreWhole),
        _ => unreachable!("a loop that needs this instruction takes AVX2"),
    }
}

/// [`Insn::assemble`] for AVX-512.
pub(super) fn assemble(insn: Insn, asm: &mut Assembler, target: u8, first: u8, last: Rm, extra: u8) {
    match (insn, last) {
        (Insn::load_first { size, count }, Rm::Memory(from)) => {
            return load_first(asm, size, count, target, from);
        }
        (Insn::store_first { size, count }, Rm::Memory(to)) => {
            return store_first(asm, size, count, first, to);
        }
        (Insn::prefetch, Rm::Memory(line)) => return x64!(asm; Prefetcht1_m8(line)),
        _ => {}
    }
    let ((code, form), immediate) = (encoding(insn), u32::from(extra));
    asm.push(match form {
        Form::Unary => with_last!(code, last, zmm, with2(zmm(target);)),
        Form::UnaryWithImmediate => with_last!(code, last, zmm, with3(zmm(target); immediate)),
        Form::Binary => with_last!(code, last, zmm, with3(zmm(target), zmm(first);)),
        Form::BinaryWithImmediate => with_last!(code, last, zmm, with4(zmm(target), zmm(first); immediate)),
        Form::Compare(_) => with_last!(code, last, zmm, with3(K1, zmm(first);)),
        Form::CompareWithImmediate(_) => with_last!(code, last, zmm, with4(K1, zmm(first); immediate)),
        Form::Widen => with_last!(code, last, ymm, with2(zmm(target);)),
        Form::Narrow => with_last!(code, last, zmm, with2(ymm(target);)),
        Form::UpperHalf => with_last!(code, last, zmm, with3(ymm(target); 1_u32)),
        Form::Spread => with_last!(code, last, xmm, with2(zmm(target);)),
        Form::StoreLow => with_last!(code, last, xmm, with2(; xmm(first))),
        Form::StoreWhole => with_last!(code, last, zmm, with2(; zmm(first))),
    });
    if let Form::Compare(spread) | Form::CompareWithImmediate(spread) = form {
        asm.push(Instruction::with2(spread, zmm(target), K1));
    }
}

fn masked(instruction: Result<Instruction, IcedError>) -> Result<Instruction, IcedError> {
    instruction.map(|mut instruction| {
        instruction.set_op_mask(K1);
        instruction
    })
}

fn mask_first(asm: &mut Assembler, count: u8) {
    x64!(asm; VEX_Kmovw_kr_km16(K1, memory(CONSTANTS, 2 * i32::from(count))));
}

/// The load and the store of a quarter or a half of a register, which need no mask.
fn unmasked(size: u8, count: u8) -> Option<[Code; 2]> {
    match (size, size * count) {
        (4 | 8, 16) => Some([Code::EVEX_Vbroadcastf32x4_zmm_k1z_m128, Code::EVEX_Vmovups_xmmm128_k1z_xmm]),
        (4 | 8, 32) => Some([Code::EVEX_Vbroadcastf64x4_zmm_k1z_m256, Code::EVEX_Vmovups_ymmm256_k1z_ymm]),
        _ => None,
    }
}

/// The other lanes repeat valid ones, so that they take no slow path that the valid lanes do not.
fn load_first(asm: &mut Assembler, size: u8, count: u8, target: u8, from: MemoryOperand) {
    if let Some([code, _]) = unmasked(size, count) {
        return asm.push(Instruction::with2(code, zmm(target), from));
    }
    let (spread, code) = match size {
        1 => (Insn::vpbroadcastb, Code::EVEX_Vpmovzxbd_zmm_k1z_xmmm128),
        4 => (Insn::vbroadcastss, Code::EVEX_Vmovups_zmm_k1z_zmmm512),
        _ => (Insn::vbroadcastsd, Code::EVEX_Vmovupd_zmm_k1z_zmmm512),
    };
    assemble(spread, asm, target, 0, Rm::Memory(from), 0);
    mask_first(asm, count);
    asm.push(masked(Instruction::with2(code, zmm(target), from)));
}

fn store_first(asm: &mut Assembler, size: u8, count: u8, source: u8, to: MemoryOperand) {
    if let Some([_, code]) = unmasked(size, count) {
        return asm.push(Instruction::with2(
            code,
            to,
            if size * count == 16 { xmm(source) } else { ymm(source) },
        ));
    }
    let code = match size {
        1 => Code::EVEX_Vpmovdb_xmmm128_k1z_zmm,
        4 => Code::EVEX_Vmovups_zmmm512_k1z_zmm,
        _ => Code::EVEX_Vmovupd_zmmm512_k1z_zmm,
    };
    let store = Instruction::with2(code, to, zmm(source));
    if count == 16 {
        return asm.push(store);
    }
    mask_first(asm, count);
    asm.push(masked(store));
}

/// Sets the zero flag if no lane of a mask is set.
pub(super) fn test(asm: &mut Assembler, mask: u8) {
    x64!(asm; EVEX_Vpmovd2m_kr_zmm(K1, zmm(mask)); VEX_Kortestw_kr_kr(K1, K1));
}

/// Gathers from the table whose address is in `TEMPORARY`.
pub(super) fn gather(asm: &mut Assembler, table: Table, [indices, mask, target]: [u8; 3]) {
    let size = table.entries().dtype().size();
    let (code, indices) = match size {
        4 => (Code::EVEX_Vpgatherdd_zmm_k1_vm32z, zmm(indices)),
        _ => (Code::EVEX_Vpgatherdq_zmm_k1_vm32y, ymm(indices)),
    };
    x64!(asm; EVEX_Vpmovd2m_kr_zmm(K1, zmm(mask)));
    let source = MemoryOperand::with_base_index_scale(TEMPORARY, indices, size as u32);
    asm.push(masked(Instruction::with2(code, zmm(target), source)));
}
