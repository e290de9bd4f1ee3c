"""The instructions that a library kernel's cores issue.

A tile's instructions are listed once for each shape, and issued again at other addresses.
"""

import functools
from enum import IntEnum
from typing import NamedTuple

from autotune.emulator.build import load_library
from autotune.library.kernel import Block, Finish, Kernel, Span, Tile, spans
from autotune.model.assembly import Assembly, Op, Pipe, Routine, Transfer
from autotune.model.constants import Constants
from autotune.model.replay import Trace
from autotune.space import Chip
from autotune.space.tensor import BLOCK_BYTES, Tensor, ceil_div, round_up

_SUMMED, _TAKEN, _ALL_DONE = range(3)  # flags between cores
_EVERY_CORE, _OWN_BLOCK = 0, 2  # their modes
_TABLE_FLAG = 7

# Repeats for each 64 sums. Eight profiled QuantBatchMatmulV3 launches take 5.3 and 11.2 cycles.
_SCALING_REPEATS = 3.0
_TOKEN_SCALING_REPEATS = 6.4
_GATING_REPEATS = 9  # counted in the fused kernel's source: 3 for scales, and 12 on half as many
_PASS_BYTES = 64 * 1024  # what a vector core moves at a time


class _At(IntEnum):
    """A tile's origins."""

    A, B, C, SUMS, BIAS, SCALE, TOKEN_SCALE = range(7)


class _Shape(NamedTuple):
    """All that a tile's instructions depend on."""

    rows: int
    cols: int
    depth: int
    fetches: tuple[bool, ...]  # A and B, unless L1 still holds them
    releases: tuple[bool, ...]  # unless the next tile needs them
    adds: bool
    first_block: int  # of K


class _Slots(NamedTuple):
    """The next of each ring."""

    a: int = 0
    b: int = 0
    l0: int = 0
    l0c: int = 0


def assemble(kernel: Kernel, constants: Constants) -> Trace:
    return _Launch(kernel, constants).assemble()


def _offset(tensor: Tensor, row: int, col: int) -> int:
    row, col = (col, row) if tensor.is_transposed else (row, col)
    elements = col * tensor.pitch + row * tensor.nz_width if tensor.is_packed else 0
    return int(tensor.dtype.nbytes(elements if tensor.is_packed else row * tensor.pitch + col))


def _rectangle(origin: _At, tensor: Tensor, rows: Span, cols: Span) -> Transfer:
    offset = _offset(tensor, rows[0], cols[0])
    height, width = (cols[1], rows[1]) if tensor.is_transposed else (rows[1], cols[1])
    if tensor.is_packed:
        strips, length = ceil_div(width, tensor.nz_width), round_up(height, 16) * BLOCK_BYTES
        return Transfer(origin, offset, tensor.pitch * BLOCK_BYTES, strips, length)
    stride, length = tensor.dtype.nbytes(tensor.pitch), tensor.dtype.nbytes(width)
    return Transfer(origin, offset, stride, height, length, converts=True)


def _run(origin: _At, nbytes: int, offset: int = 0) -> Transfer:
    return Transfer(origin, offset, nbytes, 1, nbytes)


class _Launch:
    def __init__(self, kernel: Kernel, constants: Constants) -> None:
        self.kernel, self.problem, self.constants = kernel, kernel.problem, constants
        self.tensors = {tensor.name: tensor for tensor in self.problem.tensors()}
        m, n = self.problem.live_rows or self.problem.m, self.problem.n
        live = {tensor.name: tensor for tensor in self.problem.tensors(m)}
        self.tensors |= {name: live[name] for name in ("a", "token_scale") if name in live}
        pitch = round_up(n, 128) if kernel.finish is Finish.CAST else None
        self.sums = Tensor("sums", self.problem.acc_dtype, m, n, ld=pitch)
        self.operands = [self._as_read(self.tensors[name]) for name in "ab"]
        buffers = (*self.tensors.values(), self.sums, *self.operands)
        self.assembly = Assembly(load_library(), {each.name: each.nbytes for each in buffers})
        self.deep = max(kernel.a.depth, kernel.b.depth)
        self.is_split = kernel.finish in (Finish.CAST, Finish.REDUCE, Finish.GATE)
        self.hands_over = kernel.finish is Finish.DEQUANTISE
        self.multiplying = functools.cache(self._multiplying)
        self.dequantising = functools.cache(self._dequantising)

    def _as_read(self, tensor: Tensor) -> Tensor:
        if tensor.name not in self.kernel.converted:
            return tensor
        layout = "nz_col" if tensor.is_transposed else "nz"
        return Tensor(f"packed_{tensor.name}", tensor.dtype, tensor.rows, tensor.cols, layout)

    def assemble(self) -> Trace:
        for block in range(len(self.kernel.tiles)):
            self.assembly.new_program(block)
            self._cube(block)
            for vector_core in range(self.kernel.vector_cores):
                self.assembly.new_program(block, vector_core)
                self._vector(block, vector_core)
        return self.assembly.trace

    def _origins(self, block: int, index: int, tile: Tile) -> list[int]:
        starts, kernel = self.assembly.starts, self.kernel
        (row, _), (col, _), (k, _) = tile[:3]

        def at(tensor: Tensor | None, row: int, col: int) -> int:
            if tensor is None:
                return 0
            before = tensor.dtype.nbytes(tile.matrix % tensor.count * tensor.matrix_stride)
            return int(starts[tensor.name] + before + _offset(tensor, row, col % tensor.cols))

        sums = at(self.sums, row, col) + block * self.sums.nbytes * (kernel.finish is Finish.REDUCE)
        if self.hands_over:
            slot = block * kernel.ring_slots + index % kernel.ring_slots
            sums = starts["sums"] + slot * 4 * kernel.base.m * kernel.base.n
        (a, b), find = self.operands, self.tensors.get
        columns = [at(find(name), 0, col) for name in ("bias", "scale")]
        matrices = at(a, row, k), at(b, k, col), at(find("c"), row, col), sums
        return [*matrices, *columns, at(find("token_scale"), 0, row)]

    def _issue(self, op: Op, pipe: Pipe = Pipe.SCALAR, mode: int = 0, id: int = 0) -> None:
        routine = Routine()
        routine.add(op, pipe, 1, mode, id)
        self.assembly.issue(routine)

    def _cube(self, block: int) -> None:
        kernel, tiles, slots = self.kernel, self.kernel.tiles[block], _Slots()
        self.assembly.issue(self._cube_start())
        if kernel.converted:
            self._issue(Op.CROSS_WAIT, id=_TAKEN)
        for index, tile in enumerate(tiles):
            before, after = tiles[index - 1 : index], tiles[index + 1 : index + 2]
            is_slice = tile.depth[1] < self.problem.k
            opens = self.is_split and tile.depth == tiles[0].depth  # the workspace is not cleared
            adds = bool(self.problem.accumulate) or (is_slice and not opens)
            sizes = tile.rows[1], tile.cols[1], tile.depth[1]
            reuse = self._differs(tile, *before), self._differs(tile, *after)
            first_block = kernel.staggers_k * block % max(tile.depth[1] // self.deep, 1)
            shape = _Shape(*sizes, *reuse, adds, first_block)
            routine, slots = self.multiplying(shape, slots)
            if self.hands_over and index >= kernel.ring_slots:
                self._issue(Op.CROSS_WAIT, id=_TAKEN)
            self.assembly.issue(routine, self._origins(block, index, tile))
        if self.is_split:
            self._issue(Op.CROSS_SET, Pipe.FIXPIPE, _OWN_BLOCK, _SUMMED)

    def _differs(self, tile: Tile, other: Tile | None = None) -> tuple[bool, ...]:
        """Whether the two tiles need different blocks of A, and of B, in L1."""
        if other is None or tile[2:] != other[2:]:
            return True, True
        blocks = self.kernel.a, self.kernel.b
        return tuple(not blocks[side].is_kept or tile[side] != other[side] for side in (0, 1))

    def _cube_start(self) -> Routine:
        routine = Routine()
        self._bookkeeping(routine, self.constants.library_start_cycles)
        for flag in (0, 1, 2, 3, _TABLE_FLAG):
            routine.set(Pipe.MTE1, Pipe.MTE2, flag)
        for slot in (0, 1):
            routine.set(Pipe.CUBE, Pipe.MTE1, slot)
            routine.set(Pipe.FIXPIPE, Pipe.CUBE, slot)
        return routine

    def _bookkeeping(self, routine: Routine, cycles: float) -> None:
        if self.kernel.uses_matmul_api:
            routine.add(Op.SCALAR_WORK, Pipe.SCALAR, round(cycles / self.constants.step_cycles))

    def _multiplying(self, shape: _Shape, slots: _Slots) -> tuple[Routine, _Slots]:
        """A tile taller than the base has all of its K in L1, and is summed a base at a time."""
        kernel, routine = self.kernel, Routine()
        *l1, l0, l0c = slots
        self._bookkeeping(routine, self.constants.library_tile_cycles)
        for rows in spans(shape.rows, kernel.base.m):
            is_top, is_bottom = rows[0] == 0, sum(rows) == shape.rows
            for k, depth in spans(shape.depth, kernel.base.k):
                self._bookkeeping(routine, self.constants.library_step_cycles)
                blocks: list[tuple[int, Block]] = list(enumerate((kernel.a, kernel.b)))
                for side, block in blocks:
                    if is_top and shape.fetches[side] and k % block.depth == 0:
                        along = k, min(block.depth, shape.depth - k)
                        self._fetch(routine, side, 2 * side + l1[side], shape, along)
                if k == 0 and is_top:
                    self._tables(routine, shape.cols)
                if k == 0 and not kernel.unit_flag:
                    routine.wait(Pipe.FIXPIPE, Pipe.CUBE, l0c)
                self._step(routine, (rows[1], shape.cols, depth), l0, l0c)
                l0 ^= 1
                for side, block in blocks:
                    ends = (k + depth) % block.depth == 0 or k + depth == shape.depth
                    if is_bottom and shape.releases[side] and ends:
                        routine.set(Pipe.MTE1, Pipe.MTE2, 2 * side + l1[side])
                        l1[side] = (l1[side] + 1) % block.stages
            self._store(routine, shape, rows, l0c)
            l0c = (l0c + 1) % kernel.l0c_stages
        return routine, _Slots(l1[0], l1[1], l0, l0c)

    def _fetch(self, routine: Routine, side: int, flag: int, shape: _Shape, along: Span) -> None:
        whole = shape.depth - shape.depth % self.deep
        if along[0] < whole:
            along = (along[0] + shape.first_block * self.deep) % whole, along[1]
        where = ((0, shape.rows), along) if side == _At.A else (along, (0, shape.cols))
        with routine.between(Pipe.MTE2, Pipe.MTE1, flag):
            routine.move(Pipe.MTE2, _rectangle(_At(side), self.operands[side], *where))
        routine.wait(Pipe.MTE2, Pipe.MTE1, flag)

    def _tables(self, routine: Routine, cols: int) -> None:
        """The bias and packed scales that the cube core applies go through L1."""
        problem = self.problem
        has_bias = problem.bias and (problem.dtype != "int8" or problem.bias == "int32")
        has_scales = problem.scale == "channel" and not (self.hands_over or self.is_split)
        for origin, name, is_used in (
            (_At.BIAS, "bias", has_bias),
            (_At.SCALE, "scale", has_scales),
        ):
            if is_used:
                nbytes = self.tensors[name].dtype.nbytes(cols)
                with routine.between(Pipe.MTE2, Pipe.MTE1, _TABLE_FLAG):
                    routine.move(Pipe.MTE2, _run(origin, nbytes))
                with routine.between(Pipe.MTE1, Pipe.MTE2, _TABLE_FLAG):
                    routine.add(Op.LOAD_TABLE, Pipe.MTE1, nbytes)

    def _step(self, routine: Routine, sizes: tuple[int, int, int], l0: int, l0c: int) -> None:
        dtype = self.problem.a_dtype
        rows, cols = ceil_div(sizes[0], 16), ceil_div(sizes[1], 16)
        depth = ceil_div(sizes[2], dtype.c0)
        with routine.between(Pipe.MTE1, Pipe.CUBE, l0):
            routine.add(Op.LOAD_A, Pipe.MTE1, 512 * rows * depth)
            routine.add(Op.LOAD_B, Pipe.MTE1, 512 * cols * depth)
        cycles = rows * cols * depth * 256 * dtype.c0 // self.problem.macs_per_cycle
        with routine.between(Pipe.CUBE, Pipe.MTE1, l0):
            routine.add(Op.MMAD, Pipe.CUBE, cycles, self.kernel.unit_flag, l0c)

    def _store(self, routine: Routine, shape: _Shape, rows: Span, l0c: int) -> None:
        origin, tensor = (_At.SUMS, self.sums) if self.is_split else (_At.C, self.tensors["c"])
        if self.hands_over:
            origin, tensor = _At.SUMS, Tensor("sums", self.sums.dtype, rows[1], self.kernel.base.n)
        transfer = _rectangle(origin, tensor, rows, (0, shape.cols))
        transfer = transfer._replace(core_bytes=4 * rows[1] * shape.cols, atomic=shape.adds)
        if self.kernel.unit_flag:
            routine.move(Pipe.FIXPIPE, transfer, True, l0c)
        else:
            routine.set(Pipe.CUBE, Pipe.FIXPIPE, l0c)
            with routine.between(Pipe.FIXPIPE, Pipe.CUBE, l0c):
                routine.move(Pipe.FIXPIPE, transfer, False, l0c)
        if self.hands_over:
            routine.add(Op.CROSS_SET, Pipe.FIXPIPE, 0, _OWN_BLOCK, _SUMMED)

    def _vector(self, block: int, vector_core: int) -> None:
        kernel, routine = self.kernel, Routine()
        self._bookkeeping(routine, self.constants.library_start_cycles)
        for slot in (0, 1):
            routine.set(Pipe.VECTOR, Pipe.MTE2, slot)
            routine.set(Pipe.MTE3, Pipe.VECTOR, slot)
        self.assembly.issue(routine)
        core = block * kernel.vector_cores + vector_core
        for name in kernel.converted:
            self._pass(core, self.tensors[name], 1, self.operands["ab".index(name)])
        if kernel.converted:
            self._meet()
            self._issue(Op.CROSS_SET, Pipe.MTE3, _OWN_BLOCK, _TAKEN)
        if self.is_split:
            self._issue(Op.CROSS_WAIT, id=_SUMMED)
            self._meet()
            copies = len(kernel.tiles) if kernel.finish is Finish.REDUCE else 1
            pace = _GATING_REPEATS if kernel.finish is Finish.GATE else 1
            self._pass(core, self.sums, copies, self.tensors["c"], pace)
        for index, tile in enumerate(kernel.tiles[block] if self.hands_over else ()):
            routine = self.dequantising(tile.rows[1], tile.cols[1], vector_core)
            self.assembly.issue(routine, self._origins(block, index, tile))

    def _meet(self) -> None:
        self._issue(Op.CROSS_SET, Pipe.MTE3, _EVERY_CORE, _ALL_DONE)
        self._issue(Op.CROSS_WAIT, id=_ALL_DONE)

    def _chunk(
        self, routine: Routine, slot: int, reads: list[Transfer], repeats: int, write: Transfer
    ) -> None:
        """One trip through UB."""
        self._bookkeeping(routine, 3 * self.constants.library_step_cycles)
        with routine.between(Pipe.MTE2, Pipe.VECTOR, slot):
            for read in reads:
                routine.move(Pipe.MTE2, read)
        with (
            routine.between(Pipe.VECTOR, Pipe.MTE2, slot),
            routine.between(Pipe.VECTOR, Pipe.MTE3, slot),
        ):
            routine.add(Op.VECTOR, Pipe.VECTOR, repeats)
        with routine.between(Pipe.MTE3, Pipe.VECTOR, slot):
            routine.move(Pipe.MTE3, write)

    def _dequantising(self, rows: int, cols: int, vector_core: int) -> Routine:
        problem, routine, width = self.problem, Routine(), self.kernel.base.n
        # UB holds this many bytes for each sum of a chunk, in its queues and temporaries.
        at_once = Chip.ub_bytes // ((32 if problem.token_scale else 28) * width)
        share = ceil_div(rows, self.kernel.vector_cores)
        top = min(vector_core * share, rows)
        pace = _TOKEN_SCALING_REPEATS if problem.token_scale else _SCALING_REPEATS
        routine.add(Op.CROSS_WAIT, Pipe.SCALAR, id=_SUMMED)
        for index, (row, count) in enumerate(spans(min(share, rows - top), at_once, top)):
            reads = [Transfer(_At.SUMS, 4 * row * width, 4 * width, count, 4 * cols)]
            if problem.scale == "channel":
                reads.append(_run(_At.SCALE, self.tensors["scale"].dtype.nbytes(cols)))
            if problem.token_scale:
                reads.append(_run(_At.TOKEN_SCALE, 4 * count, 4 * row))
            write = _rectangle(_At.C, self.tensors["c"], (row, count), (0, cols))
            repeats = round(pace * count * ceil_div(cols, 64))
            self._chunk(routine, index % 2, reads, repeats, write._replace(converts=False))
        routine.add(Op.CROSS_SET, Pipe.MTE2, 0, _OWN_BLOCK, _TAKEN)
        return routine

    def _pass(self, core: int, source: Tensor, copies: int, target: Tensor, pace: int = 1) -> None:
        """One vector core's share of a pass over a whole matrix, which sums `copies` of it."""
        cores, routine = len(self.kernel.tiles) * self.kernel.vector_cores, Routine()
        height, width = source.stored_shape
        across = min(width, source.dtype.elements(4096))
        down = min(max(_PASS_BYTES // source.dtype.nbytes(across), 1), ceil_div(height, cores))
        down = round_up(down, 16) if target.is_packed else down
        pieces = [(rows, cols) for rows in spans(height, down) for cols in spans(width, across)]
        for index, piece in enumerate(pieces[core::cores]):
            rows, cols = piece[::-1] if source.is_transposed else piece
            read = _rectangle(_At.A, source, rows, cols)._replace(converts=False)
            reads = [read._replace(offset=read.offset + i * source.nbytes) for i in range(copies)]
            write = _rectangle(_At.B, target, rows, cols)._replace(converts=False)
            repeats = pace * copies * ceil_div(read.rows * read.row_bytes, 256)
            self._chunk(routine, index % 2, reads, repeats, write)
        self.assembly.issue(routine, [self.assembly.starts[each.name] for each in (source, target)])
