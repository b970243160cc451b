"""A product gives the same numbers without the instructions that make it fast, so this reads its assembly."""

import re

import numba
import pytest

from rigtune.engine.kernels.codegen.target import TARGET
from rigtune.engine.kernels.steps.attention.i16_product import multiply_i16_values
from rigtune.engine.kernels.weights.tile_product import tile_product
from rigtune.engine.model.layouts import LAYOUTS
from support.cross_compile import assembly_of

PRODUCTS = {
    "avx512-vnni": {"vpdpbusd"},
    "avx512": {"vpmaddubsw"},
    "avx-vnni": {"vpdpbusd"},
    "avx2": {"vpmaddubsw"},
    "neon-i8mm": {"usdot", "usmmla"},
    "neon-dotprod": {"sdot"},
    "portable": set(),
}
WORD_PRODUCTS = {
    "avx512-vnni": "vpdpwssd",
    "avx512": "vpmaddwd",
    "avx-vnni": "vpdpwssd",
    "avx2": "vpmaddwd",
    "neon-i8mm": "smlal",
    "neon-dotprod": "smlal",
}
# A type for each way to read codes: whole bytes, planes with minimums, levels, and a code book.
TYPES = ["Q8_0", "Q5_K", "IQ4_XS", "IQ2_S"]


def products_in(assembly):
    return set(re.findall(r"\w+", assembly)) & set().union(*PRODUCTS.values())


def test_this_processor_multiplies_with_its_own_instructions():
    kernel = tile_product(list(LAYOUTS).index("Q4_0"), *map(int, TARGET.prefetch))
    compiled = numba.cfunc(numba.void(*[numba.int64] * 6), error_model="numpy")(kernel)
    assert products_in(compiled._library.get_asm_str()) == PRODUCTS[TARGET.name]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("instruction_set", "cpu"),
    [("avx-vnni", "alderlake"), ("neon-dotprod", "neoverse-n1"), ("neon-i8mm", "generic")],
)
def test_other_processors_do_too(instruction_set, cpu, tmp_path):
    for type_name, assembly in assembly_of(instruction_set, cpu, TYPES, tmp_path).items():
        assert products_in(assembly) == PRODUCTS[instruction_set], type_name


@pytest.mark.skipif(TARGET.name == "portable", reason="it has no instructions of its own")
def test_attention_multiplies_integers_with_this_processors_own_instructions():
    compiled = numba.cfunc(numba.void(*[numba.int64] * 6), error_model="numpy")(multiply_i16_values)
    found = set(re.findall(r"\w+", compiled._library.get_asm_str())) & set(WORD_PRODUCTS.values())
    assert found == {WORD_PRODUCTS[TARGET.name]}
