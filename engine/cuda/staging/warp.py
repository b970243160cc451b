"""What a kernel can ask of its warp. `ptx.py` writes each request for a GPU."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from llvmlite import binding, ir

from rigtune.engine.cuda.staging.values import F32, I32, LANES, Pointer, Type, Value, Variable


class Warp(ABC):
    """A kernel's first argument. Python's own loops and conditions unroll; `loop` and `when` remain at run time."""

    lane: Value
    index: Value  # of this warp in its block
    block: list[Value]  # x, y and z
    shared: Pointer  # the block's own memory

    def __init__(self) -> None:
        self.module = ir.Module()
        self.builder = ir.IRBuilder()

    def constant(self, element: Type, number: float) -> Value:
        return Value(self, element(number))

    def integer(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else self.constant(I32, number)

    def zeroed(self) -> Variable:
        """Start a sum of floats."""
        return Variable(self.constant(F32, 0))

    def when(self, condition: Value) -> AbstractContextManager[Any]:
        assert condition.is_uniform, "A condition must be the same for all lanes. Use a mask."
        return self.builder.if_then(condition.llvm)

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        counter = Variable(self.integer(start), uniform=True)
        head = self.builder.append_basic_block()
        self.builder.branch(head)
        self.builder.position_at_end(head)
        index = counter.value
        with self.when(index < stop):
            yield index
            counter.value = index + step
            self.builder.branch(head)

    def fma(self, left: Value, right: Value, addend: Value) -> Value:
        return self.intrinsic("fma", left, right, addend)

    def sqrt(self, value: Value) -> Value:
        return self.intrinsic("sqrt", value)

    def magnitude(self, value: Value) -> Value:
        return self.intrinsic("fabs", value)

    def bits_set(self, value: Value) -> Value:
        return self.intrinsic("ctpop", value)

    def exp(self, power: Value) -> Value:
        return self.exp2(power * math.log2(math.e))

    def fold(self, value: Value, combine: Callable[[Value, Value], Value], lanes: int = LANES) -> Value:
        """Give each lane the combination of its run of so many lanes."""
        distance = 1
        while distance < lanes:
            value = combine(value, self.exchange(value, distance))
            distance *= 2
        return value

    def sum(self, value: Value) -> Value:
        return self.fold(value, operator.add)

    def largest(self, value: Value) -> Value:
        return self.fold(value, Value.at_least)

    def each(self, write: Callable[..., Any], *values: Value) -> Value:
        """Apply an instruction lane by lane."""
        if all(value.is_uniform for value in values):
            return Value(self, write(*(value.llvm for value in values)))
        return Value(self, write(*map(self.spread, values)), stride=None)

    def intrinsic(self, name: str, *values: Value) -> Value:
        def write(*operands: Any) -> Any:
            kind = operands[0].type
            return self.call(f"llvm.{name}.{suffix_of(kind)}", kind, *operands)

        return self.each(write, *values)

    def call(self, name: str, result: Type, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, kind, name)
        return self.builder.call(function, arguments)

    def cell(self, kind: Type) -> Any:
        with self.builder.goto_entry_block():  # only there does LLVM turn it into registers
            return self.builder.alloca(kind)

    def constant_table(self, words: tuple[int, ...], address_space: int) -> Any:
        name = f"table_{hash(words) % 2**32:x}"
        if name not in self.module.globals:
            kind = ir.ArrayType(I32, len(words))
            table = ir.GlobalVariable(self.module, kind, name, address_space)
            table.initializer = kind(list(words))
            table.global_constant = True
            table.linkage = "internal"
        return self.module.globals[name]

    def optimised(self, machine: Any) -> Any:
        self.module.triple = machine.triple
        self.module.data_layout = str(machine.target_data)
        module = binding.parse_assembly(str(self.module))
        module.verify()
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = False  # Python unrolls where a kernel wants it
        passes = binding.create_pass_builder(machine, options)
        passes.getModulePassManager().run(module, passes)
        return module

    @abstractmethod
    def varying(self, element: Type) -> Type:
        """The type of a value that differs between lanes."""

    @abstractmethod
    def spread(self, value: Value) -> Any:
        """A value in that type."""

    @abstractmethod
    def load(self, at: Pointer, element: Type, count: int, mask: Value | None) -> list[Value]: ...

    @abstractmethod
    def store(self, at: Pointer, values: Sequence[Value], mask: Value | None) -> None: ...

    @abstractmethod
    def look_up(self, table: tuple[int, ...], index: Value) -> Value:
        """Return a word of a constant table."""

    @abstractmethod
    def barrier(self) -> None:
        """Wait for every warp of the block."""

    @abstractmethod
    def converge(self) -> None:
        """Between one lane's access to shared memory and another's, if either writes."""

    @abstractmethod
    def exchange(self, value: Value, distance: int) -> Value:
        """Give each lane the value of lane `lane ^ distance`."""

    @abstractmethod
    def first(self, value: Value) -> Value:
        """Lane 0's value, as a uniform one."""

    @abstractmethod
    def ballot(self, condition: Value) -> Value:
        """A uniform word with a bit for each lane."""

    @abstractmethod
    def clock_ns(self) -> Value: ...

    @abstractmethod
    def exp2(self, power: Value) -> Value: ...

    @abstractmethod
    def log2(self, value: Value) -> Value: ...

    @abstractmethod
    def pick_bytes(self, low: Value, high: Value, selectors: Value) -> Value:
        """Each of the four low nibbles of `selectors`, from 0 to 7, names one of the eight bytes."""

    @abstractmethod
    def dp4a(self, unsigned: Value, signed: Value, total: Value) -> Value:
        """Add the products of four pairs of bytes."""

    @abstractmethod
    def mma(self, a: Sequence[Value], b: Value, c: Sequence[Value]) -> list[Value]:
        """Return A @ B + C, for 16 x 16 unsigned bytes and 16 x 8 signed ones, on tensor cores.

        With g, q = divmod(lane, 4): a[i] is A[g + 8i, 4q : 4q + 4], b is B[4q : 4q + 4, g], and c[2i + j] is
        C[g + 8i, 2q + j].
        """


def suffix_of(kind: Type) -> str:
    """A type as the names of LLVM's intrinsics spell it."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return str(kind.intrinsic_name)
