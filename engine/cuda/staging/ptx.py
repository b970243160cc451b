"""Writes a kernel as PTX, which the driver then compiles for its card."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding, ir

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.files import cache_directory, replacing
from rigtune.engine.cuda.cards import MMA_CAPABILITY, OLDEST_CAPABILITY
from rigtune.engine.cuda.staging.kernel import Kernel
from rigtune.engine.cuda.staging.values import F32, I8, I32, I64, LANES, SIZE_BYTES, Memory, Pointer, Type, Value
from rigtune.engine.cuda.staging.warp import Warp, suffix_of

_ISA = "+ptx70"  # of CUDA 11.0. A driver refuses PTX that is newer than itself
_GLOBAL_SPACE = 1
_SHARED_SPACE = 3
_ALL_LANES = I32(-1)
_VOID = ir.VoidType()
_ENGINE = Path(__file__).parents[2]
# Every file whose text can end up in a kernel.
_SOURCE_PATTERNS = (
    "cuda/staging/*.py",
    "cuda/kernels/**/*.py",
    "kernels/weights/code_books.py",
    "model/layouts.py",
    "model/kv_layout.py",
    "plan/operands.py",
)


class _PtxWarp(Warp):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.capability = OLDEST_CAPABILITY  # that it needs
        function = ir.Function(self.module, ir.FunctionType(_VOID, kernel.llvm_types), kernel.name)
        function.calling_convention = "ptx_kernel"
        # The block's size makes the driver's compiler stay within the registers that such a block can have.
        set.add(function.attributes, f'"nvvm.maxntid"="{LANES * kernel.warps}"')  # llvmlite's own `add` refuses it
        self.builder.position_at_end(function.append_basic_block())

        thread = self._register("tid.x")
        self.lane = replace(thread % LANES, stride=1)
        self.index = thread // LANES
        self.block = [self._register(f"ctaid.{axis}") for axis in "xyz"]
        shared = ir.GlobalVariable(self.module, ir.ArrayType(I8, 0), "block_memory", _SHARED_SPACE)
        shared.align = 16
        self.shared = Pointer(Value(self, self.builder.ptrtoint(shared, I64)), Memory.SHARED)
        kernel.write(self, function.args)
        self.builder.ret_void()

    def varying(self, element: Type) -> Type:
        return element

    def spread(self, value: Value) -> Any:
        return value.llvm

    def load(self, at: Pointer, element: Type, count: int, mask: Value | None) -> list[Value]:
        kind = ir.VectorType(element, count)
        cell = self.cell(kind)
        self.builder.store(kind(None), cell)
        with self._masked(mask):
            self.builder.store(self._read(at, kind, count * SIZE_BYTES[element]), cell)
        loaded = self.builder.load(cell)
        uniform = at.address.is_uniform and (mask is None or mask.is_uniform)
        return [Value(self, self.builder.extract_element(loaded, I32(i)), 0 if uniform else None) for i in range(count)]

    def store(self, at: Pointer, values: Sequence[Value], mask: Value | None) -> None:
        element = values[0].element
        joined = ir.VectorType(element, len(values))(None)
        for index, value in enumerate(values):
            joined = self.builder.insert_element(joined, value.llvm, I32(index))
        with self._masked(mask):
            self.builder.store(joined, self._pointer(at), align=len(values) * SIZE_BYTES[element])

    def look_up(self, table: tuple[int, ...], index: Value) -> Value:
        start = Value(self, self.builder.ptrtoint(self.constant_table(table, _GLOBAL_SPACE), I64))
        return (Pointer(start, Memory.CONSTANT) + index * SIZE_BYTES[I32]).load(I32)

    def barrier(self) -> None:
        self.call("llvm.nvvm.barrier0", _VOID)

    def converge(self) -> None:
        self.call("llvm.nvvm.bar.warp.sync", _VOID, _ALL_LANES)

    def exchange(self, value: Value, distance: int) -> Value:
        return Value(self, self._shuffle("bfly", value, distance), stride=None)

    def first(self, value: Value) -> Value:
        return Value(self, self._shuffle("idx", value, 0))

    def ballot(self, condition: Value) -> Value:
        return Value(self, self.call("llvm.nvvm.vote.ballot.sync", I32, _ALL_LANES, condition.llvm))

    def clock_ns(self) -> Value:
        return Value(self, self.call("llvm.nvvm.read.ptx.sreg.globaltimer", I64))

    def exp2(self, power: Value) -> Value:
        return self._instruction("llvm.nvvm.ex2.approx.ftz.f", F32, power)

    def log2(self, value: Value) -> Value:
        return self._instruction("llvm.nvvm.lg2.approx.f", F32, value)

    def pick_bytes(self, low: Value, high: Value, selectors: Value) -> Value:
        return self._instruction("llvm.nvvm.prmt", I32, low, high, selectors)

    def dp4a(self, unsigned: Value, signed: Value, total: Value) -> Value:
        return self._instruction("llvm.nvvm.idp4a.u.s", I32, unsigned, signed, total)

    def mma(self, a: Sequence[Value], b: Value, c: Sequence[Value]) -> list[Value]:
        self.capability = MMA_CAPABILITY
        operands = [value.llvm for value in (*a, b, *c)]
        sums = self.call("llvm.nvvm.mma.m16n8k16.row.col.u8.s8", ir.LiteralStructType([I32] * 4), *operands)
        return [Value(self, self.builder.extract_value(sums, index), stride=None) for index in range(4)]

    def _register(self, name: str) -> Value:
        return Value(self, self.call(f"llvm.nvvm.read.ptx.sreg.{name}", I32))

    def _instruction(self, name: str, result: Type, *values: Value) -> Value:
        return self.each(lambda *operands: self.call(name, result, *operands), *values)

    def _shuffle(self, mode: str, value: Value, operand: int) -> Any:
        name = f"llvm.nvvm.shfl.sync.{mode}.{suffix_of(value.element)}"
        return self.call(name, value.element, _ALL_LANES, value.llvm, I32(operand), I32(LANES - 1))

    def _masked(self, mask: Value | None) -> Any:
        return nullcontext() if mask is None else self.builder.if_then(mask.llvm)

    def _pointer(self, at: Pointer) -> Any:
        space = _SHARED_SPACE if at.memory is Memory.SHARED else _GLOBAL_SPACE
        return self.builder.inttoptr(at.address.llvm, ir.PointerType(addrspace=space))

    def _read(self, at: Pointer, kind: Type, size_bytes: int) -> Any:
        if at.memory is Memory.HOST:
            word = self.builder.load_atomic(self._pointer(at), "monotonic", size_bytes, typ=ir.IntType(8 * size_bytes))
            return self.builder.bitcast(word, kind)
        loaded = self.builder.load(self._pointer(at), typ=kind, align=size_bytes)
        if at.memory is Memory.CONSTANT:
            loaded.set_metadata("invariant.load", self.module.add_metadata([]))
        return loaded


def source_files() -> list[Path]:
    return [path for pattern in _SOURCE_PATTERNS for path in sorted(_ENGINE.glob(pattern))]


@cache
def sources_digest() -> str:
    """Names what is kept on disk about the kernels, so that a change to them starts afresh."""
    digest = hashlib.sha256(llvmlite.__version__.encode())
    for source in source_files():
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


@cache
def ptx_of(kernel: Kernel) -> str:
    path = cache_directory() / "ptx" / sources_digest() / f"{kernel.name}.ptx"
    with suppress(OSError):
        return path.read_text()
    ptx = _write(kernel)
    with suppress(RigtuneError), replacing(path) as new:  # keeping it only saves time
        new.write_text(ptx)
    return ptx


def _write(kernel: Kernel) -> str:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    warp = _PtxWarp(kernel)
    major, minor = warp.capability
    machine = binding.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(f"sm_{major}{minor}", _ISA)
    source = [kernel.function.__module__, kernel.function.__name__, kernel.warps, kernel.constants]
    return f"// Source: {json.dumps(source)}\n{machine.emit_assembly(warp.optimised(machine))}"
