"""The types that a GGUF file's tensors may have, and their sizes in the file."""

from dataclasses import dataclass

from gguf.constants import GGML_QUANT_SIZES


@dataclass(frozen=True)
class TensorType:
    name: str
    block_weights: int
    block_bytes: int
    row_scale_bytes: int = 0  # of a float that starts each row, where its blocks have no scale of their own

    def row_bytes(self, columns: int) -> int:
        return self.row_scale_bytes + columns // self.block_weights * self.block_bytes


# These tables are by ggml's type id.
_NEWER_THAN_THE_PACKAGE = {42: TensorType("Q2_0", 64, 18), 43: TensorType("F8_E4M3", 1, 1)}
IK_TYPES = {  # ik_llama.cpp's own
    137: TensorType("IQ2_K", 256, 76),
    138: TensorType("IQ3_K", 256, 110),
    139: TensorType("IQ4_K", 256, 144),
    140: TensorType("IQ5_K", 256, 176),
    144: TensorType("IQ4_KS", 256, 136, row_scale_bytes=4),
    145: TensorType("IQ2_KS", 256, 70, row_scale_bytes=2),
}
TENSOR_TYPES = (
    {int(kind): TensorType(kind.name, *sizes) for kind, sizes in GGML_QUANT_SIZES.items()}
    | _NEWER_THAN_THE_PACKAGE
    | IK_TYPES
)
TYPES_BY_NAME = {kind.name: kind for kind in TENSOR_TYPES.values()}

# The rest of ik_llama.cpp's, which the engine does not run.
OTHER_TYPE_NAMES = {
    133: "Q6_0",
    134: "IQ1_BN",
    135: "IQ2_BN",
    141: "IQ6_K",
    146: "IQ4_KSS",
    151: "Q8_KV",
    152: "IQ5_KS",
    153: "IQ2_KT",
    154: "IQ3_KT",
    155: "IQ4_KT",
    156: "IQ3_KS",
    157: "IQ2_KL",
    158: "IQ1_KT",
    202: "Q4_0_R8",
    206: "Q5_0_R4",
    208: "Q8_0_R8",
    210: "Q2_K_R4",
    211: "Q3_K_R4",
    212: "Q4_K_R4",
    213: "Q5_K_R4",
    214: "Q6_K_R4",
    216: "IQ2_XXS_R4",
    217: "IQ2_XS_R4",
    218: "IQ3_XXS_R4",
    219: "IQ1_S_R4",
    220: "IQ4_NL_R4",
    221: "IQ3_S_R4",
    222: "IQ2_S_R4",
    223: "IQ4_XS_R8",
    229: "IQ1_M_R4",
    230: "BF16_R16",
    233: "Q6_0_R4",
    335: "IQ2_BN_R4",
    337: "IQ2_K_R4",
    338: "IQ3_K_R4",
    339: "IQ4_K_R4",
    340: "IQ5_K_R4",
    344: "IQ4_KS_R4",
    352: "IQ5_KS_R4",
    353: "MXFP4_R8",
    397: "Q8_K_R16",
    398: "Q8_KV_R8",
    399: "Q8_K_R8",
}
