"""Writes a kernel for the CPU: a warp is a vector of 32 lanes, and a coroutine that runs to its next barrier."""

from time import CLOCK_MONOTONIC

from llvmlite import ir

from rigtune.engine.cuda.staging.values import BOOL, I8, I16, I32, I64, LANES, SIZE_BYTES, Memory, Pointer, Value
from rigtune.engine.cuda.staging.warp import Warp

Vector = ir.VectorType
VOID = ir.VoidType()
ADDRESS = ir.PointerType()
WORDS = Vector(I32, LANES)
ENTRY = "launch"


class _Token(ir.Type):
    """llvmlite lacks the type that coroutines need."""

    def _to_string(self):
        return "token"

    __eq__ = object.__eq__
    __hash__ = object.__hash__


_TOKEN = _Token()
_NO_TOKEN = ir.FormattedConstant(_TOKEN, "none")


class HostWarp(Warp):
    """`launch` takes the table of arguments, the memory's state, shared memory and its size, and the grid."""

    def __init__(self, kernel):
        super().__init__()
        self._write_dp4a()
        self._write_warp(kernel)
        self._write_launch(kernel)

    def varying(self, element):
        return Vector(element, LANES)

    def spread(self, value):
        if not value.is_uniform:
            return value.llvm
        return self._pick(self.builder.insert_element(Vector(value.element, 1)(None), value.llvm, I32(0)), [0] * LANES)

    def load(self, at, element, count, mask):
        size_bytes = count * SIZE_BYTES[element]
        if at.address.is_uniform and (mask is None or mask.is_uniform):
            loaded = self._read(at, Vector(element, count), size_bytes, size_bytes, mask)
            return [Value(self, self.builder.extract_element(loaded, I32(index))) for index in range(count)]
        kind = Vector(element, LANES * count)
        if at.address.stride == size_bytes and (mask is None or mask.is_uniform):
            loaded = self._read(at, kind, LANES * size_bytes, size_bytes, mask)
        else:
            packed = self.cell(kind)
            self._move_lanes(at, size_bytes, mask, packed, is_store=False)
            loaded = self.builder.load(packed)
        return [Value(self, self._pick(loaded, range(index, kind.count, count)), None) for index in range(count)]

    def store(self, at, values, mask):
        assert at.memory is not Memory.CONSTANT
        size_bytes = len(values) * SIZE_BYTES[values[0].element]
        parts = [self.spread(value) for value in values]
        while len(parts) > 1:  # a shuffle joins only two vectors
            parts = [self._pick(a, range(2 * a.type.count), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        stored = self._pick(parts[0], [index * LANES + lane for lane in range(LANES) for index in range(len(values))])
        if at.address.stride == size_bytes and mask is None:
            self.builder.store(stored, self._reach(at, LANES * size_bytes, size_bytes, is_store=True), align=1)
        else:
            packed = self.cell(stored.type)
            self.builder.store(stored, packed)
            self._move_lanes(at, size_bytes, mask, packed, is_store=True)

    def look_up(self, table, index):
        start = Value(self, self.builder.ptrtoint(self.constant_table(table, 0), I64))
        addresses = self.spread(start + index.at_most(len(table) - 1).wide * 4)
        pointers = self.builder.inttoptr(addresses, Vector(ADDRESS, LANES))
        all_lanes = self.spread(self.constant(BOOL, 1))
        gathered = self.call("llvm.masked.gather.v32i32.v32p0", WORDS, pointers, I32(4), all_lanes, WORDS(None))
        return Value(self, gathered, None)

    def barrier(self, is_last=False):
        state = self.call("llvm.coro.suspend", I8, _NO_TOKEN, BOOL(is_last))
        resumed = self.builder.append_basic_block()
        self.builder.switch(state, self._paused).add_case(I8(0), resumed)
        self.builder.position_at_end(resumed)

    def converge(self):
        pass

    def exchange(self, value, distance):
        return self._from_lanes(value, [lane ^ distance for lane in range(LANES)])

    def first(self, value):
        return Value(self, self.builder.extract_element(self.spread(value), I32(0)))

    def ballot(self, condition):
        return Value(self, self.builder.bitcast(self.spread(condition), I32))

    def clock_ns(self):
        time = self.cell(Vector(I64, 2))
        self.call("clock_gettime", I32, I32(CLOCK_MONOTONIC), time)
        seconds, nanoseconds = (self.builder.extract_element(self.builder.load(time), I32(i)) for i in range(2))
        return Value(self, seconds) * 10**9 + Value(self, nanoseconds)

    def exp2(self, power):
        return self.intrinsic("exp2", power)

    def log2(self, value):
        return self.intrinsic("log2", value)

    def pick_bytes(self, low, high, selectors):
        both = low.convert("zext", I64) | (high.convert("zext", I64) << 32)
        picked = self.integer(0)
        for index in range(4):
            selector = (selectors >> 4 * index) & 15
            byte = (both >> ((selector & 7) * 8).wide).convert("trunc", I8)
            sign = byte.shift_signed(7)  # which the fourth bit of a selector asks for
            picked |= byte.where(selector < 8, sign).convert("zext", I32) << 8 * index
        return picked

    def dp4a(self, unsigned, signed, total):
        return Value(self, self.call("dp4a", WORDS, *map(self.spread, (unsigned, signed, total))), None)

    def mma(self, a, b, c):
        sums = list(c)
        for q in range(4):
            rows = [self._from_lanes(part, [lane // 4 * 4 + q for lane in range(LANES)]) for part in a]
            for j in range(2):
                column = self._from_lanes(b, [(lane % 4 * 2 + j) * 4 + q for lane in range(LANES)])
                for i, row in enumerate(rows):
                    sums[2 * i + j] = self.dp4a(row, column, sums[2 * i + j])
        return sums

    def _begin(self, name, result, parameters):
        function = ir.Function(self.module, ir.FunctionType(result, parameters), name)
        self.builder = ir.IRBuilder(function.append_basic_block())
        return function

    def _write_dp4a(self):
        """Written once and called, since a prompt's product has more than a hundred."""
        function = self._begin("dp4a", WORDS, [WORDS] * 3)
        function.attributes.add("noinline")
        function.linkage = "internal"
        builder = self.builder
        halves = Vector(I16, 2 * LANES)
        unsigned, signed = (builder.bitcast(argument, halves) for argument in function.args[:2])
        eight = halves([8] * halves.count)
        of_even_bytes = builder.mul(
            builder.lshr(builder.shl(unsigned, eight), eight), builder.ashr(builder.shl(signed, eight), eight)
        )
        of_odd_bytes = builder.mul(builder.lshr(unsigned, eight), builder.ashr(signed, eight))
        total = Value(self, function.args[2], None)
        for products in (of_even_bytes, of_odd_bytes):
            pairs = Value(self, builder.bitcast(products, WORDS), None)
            total += (pairs << 16).shift_signed(16) + pairs.shift_signed(16)
        builder.ret(total.llvm)

    def _write_warp(self, kernel):
        function = self._begin("warp", ADDRESS, [ADDRESS, I64, I64, I32, I32, I32, I32])
        set.add(function.attributes, "presplitcoroutine")  # llvmlite's own `add` refuses it
        table, self._state, shared, *places = function.args
        self.shared = Pointer(Value(self, shared), Memory.SHARED)
        self.index, *self.block = (Value(self, place) for place in places)
        self.lane = Value(self, WORDS(list(range(LANES))), stride=1)

        identity = self.call("llvm.coro.id", _TOKEN, I32(0), ADDRESS(None), ADDRESS(None), ADDRESS(None))
        room = [self.call(f"llvm.coro.{name}.i64", I64) for name in ("align", "size")]
        handle = self.call("llvm.coro.begin", ADDRESS, identity, self.call("aligned_alloc", ADDRESS, *room))
        self._paused = self.builder.append_basic_block()
        with self.builder.goto_block(self._paused):
            self.call("llvm.coro.end", VOID, handle, BOOL(0), _NO_TOKEN)
            self.builder.ret(handle)

        kinds = kernel.llvm_types
        cells = self.builder.load(table, typ=ir.ArrayType(ADDRESS, len(kinds)))
        arguments = [self.builder.load(self.builder.extract_value(cells, i), typ=kind) for i, kind in enumerate(kinds)]
        kernel.write(self, arguments)
        self.barrier(is_last=True)
        self.builder.unreachable()

    def _write_launch(self, kernel):
        function = self._begin(ENTRY, VOID, [ADDRESS, I64, I64, I64, I32, I32, I32])
        table, state, shared, shared_bytes, *grid = function.args
        width, height, depth = (Value(self, size) for size in grid)
        builder = self.builder
        with self.loop(0, depth) as z, self.loop(0, height) as y, self.loop(0, width) as x:
            self.call("emulated_forget", VOID, shared, shared_bytes)
            # Warps go first to last in one block and last to first in the next, so a missing barrier shows either way.
            is_reversed = ((x + y) % 2).equals(1)
            turns = [self.integer(kernel.warps - 1 - turn).where(is_reversed, turn) for turn in range(kernel.warps)]
            handles = [
                self.call("warp", ADDRESS, table, state, shared, turn.llvm, x.llvm, y.llvm, z.llvm) for turn in turns
            ]
            again = builder.append_basic_block()
            builder.branch(again)
            builder.position_at_end(again)
            any_resumed = BOOL(0)
            for handle in handles:
                is_waiting = builder.not_(self.call("llvm.coro.done", BOOL, handle))
                any_resumed = builder.or_(any_resumed, is_waiting)
                with builder.if_then(is_waiting):
                    self.call("llvm.coro.resume", VOID, handle)
            with builder.if_then(any_resumed):
                builder.branch(again)
            for handle in handles:
                self.call("free", VOID, handle)
        builder.ret_void()

    def _pick(self, vector, order, following=None):
        return self.builder.shuffle_vector(vector, following or vector, Vector(I32, len(order))(list(order)))

    def _from_lanes(self, value, lanes):
        return Value(self, self._pick(self.spread(value), lanes), None)

    def _reach(self, at, size_bytes, alignment, is_store):
        address = self.first(at.address).llvm
        reached = self.call(
            "emulated_reach", I64, self._state, address, I64(size_bytes), I64(alignment), I64(int(is_store))
        )
        return self.builder.inttoptr(reached, ADDRESS)

    def _read(self, at, kind, size_bytes, alignment, mask):
        cell = self.cell(kind)
        self.builder.store(kind(None), cell)
        with self.when(self.constant(BOOL, 1) if mask is None else mask):
            reached = self._reach(at, size_bytes, alignment, is_store=False)
            self.builder.store(self.builder.load(reached, typ=kind, align=1), cell)
        return self.builder.load(cell)

    def _move_lanes(self, at, size_bytes, mask, packed, is_store):
        addresses = self.cell(self.varying(I64))
        self.builder.store(self.spread(at.address), addresses)
        lanes = self.integer(-1) if mask is None else self.ballot(mask)
        as_integer = [self.builder.ptrtoint(cell, I64) for cell in (addresses, packed)]
        arguments = (as_integer[0], lanes.wide.llvm, I64(size_bytes), I64(int(is_store)), as_integer[1])
        self.call("emulated_move_lanes", VOID, self._state, *arguments)
