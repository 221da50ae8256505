//! A kernel's kind of work, by its name. The name may be mangled, as CK's often are.

use crate::{WorkKind, WorkKind::*, collectives::is_collective};

/// What a kernel does is near the start of its name, and a process may give names of any length.
const MAX_SEARCHED_BYTES: usize = 384;

/// Inductor names a kernel after every operator that it fused a part of, so only its prefix counts.
const INDUCTOR_NORMALIZATIONS: [&str; 3] = ["_norm", "rsqrt", "softmax"];

/// The first row with a word that the name has, in lower case, gives its kind.
const BY_NAME: [(WorkKind, &str); 10] = [
    // ggml, and vLLM's cache. Their words would mislead the rows below.
    (
        Layout,
        "quantize_q8 quantize_mmq dequantize_block convert_unary k_get_rows k_set_rows cpy_f cpy_q reshape_and_cache",
    ),
    (Gemm, "cijk_"),
    // AOTriton, CK, AITER, FlashAttention, vLLM and ggml.
    (
        Attention,
        "attn attention fmha flash_fwd flash_bwd sdpa bwd_kernel_d bwd_kernel_fuse bwd_preprocess mla_dec pa_bf16 pa_fp16 reduce_segments",
    ),
    // MIOpen's and cuDNN's helpers, and ROCclr's.
    (
        Layout,
        "batched_transpose transpose_nchw transpose_cnhw nchwtonhwc nhwctonchw subtensoropwithcast subtensoropwithsubtensor im2col im2d2col col2im __amd_rocclr_copy",
    ),
    // MIOpen, CK and cuDNN.
    (
        Convolution,
        "igemm_ grouped_conv naive_conv miopensp3 miopenconv winograd _bwd_weight conv_depthwise conv2d conv3d convolve fprop dgrad wgrad",
    ),
    // rocBLAS, CK, AITER, Triton, cuBLAS and ggml.
    (Gemm, "gemm gemv matmul mul_mat nvjet wvsplitk fused_moe_kernel fmoe ck_moe"),
    (
        Normalization,
        "layer_norm layernorm rms_norm rmsnorm batch_norm batchnorm group_norm groupnorm norm_f32 rowwisemoments gammabeta softmax soft_max bn_fw bn_bw",
    ),
    // ATen.
    (
        Layout,
        "copy_kernel catarray index_select indexselect gather_kernel transpose permute concat",
    ),
    (Reduction, "reduce reduction topk sort scan _pool argmax sum_ nll_loss"),
    (
        Elementwise,
        "elementwise multi_tensor_apply dropout rotary rope_ act_and_mul silu gelu k_bin_bcast unary_ scale_f32 upsample optensor subtensoropwithscalar __amd_rocclr_fill memset",
    ),
];

fn of_inductor(name: &str) -> Option<WorkKind> {
    let (sort, fused) = name.strip_prefix("triton_")?.split_once('_')?;
    let has = |word: &&str| fused.contains(word);
    Some(match sort {
        "poi" | "for" => Elementwise,
        "red" | "per" if INDUCTOR_NORMALIZATIONS.iter().any(has) => Normalization,
        "red" | "per" | "spl" => Reduction,
        "tem" if has(&"attention") => Attention,
        "tem" if has(&"convolution") => Convolution,
        "tem" => Gemm,
        _ => return None,
    })
}

pub fn kind_of(name: &str) -> WorkKind {
    if is_collective(name) {
        return Collective;
    }
    let name = name[..name.floor_char_boundary(MAX_SEARCHED_BYTES)].to_ascii_lowercase();
    let in_table = |text: &str| {
        let row =
            BY_NAME.iter().find(|(_, words)| words.split(' ').any(|word| text.contains(word)));
        row.map(|(kind, _)| *kind)
    };
    // ATen's elementwise templates say what they do only in their arguments.
    let own_name = name.split('<').next().unwrap_or_default();
    if own_name.contains("elementwise_kernel") {
        return if name.contains("copy_kernel") { Layout } else { Elementwise };
    }
    of_inductor(&name).or_else(|| in_table(own_name)).or_else(|| in_table(&name)).unwrap_or(Other)
}

/// Whether it is one of PyTorch's own, which `torch.compile` can replace.
pub fn is_of_aten(name: &str) -> bool {
    name.contains("at::native::") || name.contains("2at6native")
}

/// Whether it is one with which the runtime copies or fills memory.
pub fn is_of_runtime(name: &str) -> bool {
    name.starts_with(rocprof_bpf_model::names::RUNTIME_KERNELS) || name.starts_with("Memset")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_librarys_kernels_are_known() {
        for (name, kind) in [
            ("Cijk_Alik_Bljk_BBS_BH_Bias_MT32x32x256_MI16x16x1", Gemm),
            ("_ZN2ck27kernel_gemm_xdl_cshuffle_v3INS_12GridwiseGemm", Gemm),
            (
                "_ZN2ck16tensor_operation6device39kernel_grouped_conv_fwd_xdlINS_12GridwiseGemm",
                Convolution,
            ),
            ("_ZN7ck_tile6kentryILi1ENS_12Rmsnorm2dFwdINS_", Normalization),
            ("_ZN5aiter21fmha_fwd_hd128_bf16E", Attention),
            ("igemm_fwd_gtcx3_nhwc_bf16_bx0", Convolution),
            ("batched_transpose_16x32_half", Layout),
            ("triton_poi_fused_addmm_gelu_view_15", Elementwise),
            ("triton_red_fused_add_addmm_native_layer_norm_3", Normalization),
            ("triton_tem_fused_addmm_2", Gemm),
            (
                "void at::native::elementwise_kernel<128, at::native::direct_copy_kernel_cuda()>()",
                Layout,
            ),
            (
                "void at::native::vectorized_elementwise_kernel<4, at::native::batch_norm_calc>()",
                Elementwise,
            ),
            ("void at::native::reduce_kernel<512, 1, at::native::NormOps<float>>()", Reduction),
            ("void mul_mat_vec_q<(ggml_type)2, 1>(void const*)", Gemm),
            ("void flash_attn_ext_vec<64, 1>(char const*)", Attention),
            ("quantize_q8_1(float const*, void*)", Layout),
            ("ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)", Collective),
            ("my_stencil(double*)", Other),
        ] {
            assert_eq!(kind_of(name), kind, "{name}");
        }
        assert_eq!(kind_of(&("é".repeat(MAX_SEARCHED_BYTES) + "gemm")), Other);
    }
}
