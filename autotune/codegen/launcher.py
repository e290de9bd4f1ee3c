"""The host side of a kernel: its arguments, its workspace and its launch."""

from tvm import sym

from autotune.codegen import ir
from autotune.codegen.ir import Expr
from autotune.codegen.printer import Printer
from autotune.codegen.tile import HANDOFF_SLOTS, Panels, sums_size
from autotune.space.plan import LINE_BYTES, Plan
from autotune.space.tensor import ITEM_BYTES, ceil_div, round_up

KERNEL = "gemm_xxxxxxxxxxxx"  # stands for the name, which ends in a digest of the other text


class Launcher:
    def __init__(self, plan: Plan) -> None:
        self.plan, self._m = plan, ir.integer("m")
        self._analyzer = sym.Analyzer()
        self._analyzer.update(self._m, sym.ConstIntBound(0, plan.problem.max_m))
        self._tensors = plan.problem.tensors(self._m)
        self._operands = [_camel(tensor.name) for tensor in self._tensors]
        self._regions = self._workspace()
        self.pointers = [*self._operands, *self._regions]

    def _text(self, value: Expr) -> str:
        return Printer(self._analyzer).expr(self._analyzer.simplify(ir.expr(value)))

    def _tiles(self) -> Expr:
        """No fewer than the device will count: each group may end in a short tile."""
        plan, problem = self.plan, self.plan.problem
        rows = ceil_div(self._m, plan.a.tile) + max(problem.groups - 1, 0)
        return rows * ceil_div(problem.n, plan.b.tile) * problem.batch

    def _workspace(self) -> dict[str, Expr]:
        """The bytes of each region, in order."""
        plan, schedule = self.plan, self.plan.schedule
        tile_bytes, regions = 4 * sums_size(plan), {}
        if plan.hands_off:
            regions["handoff"] = plan.cores * HANDOFF_SLOTS * tile_bytes
        if plan.reduces:
            slots = 2 * plan.cores if schedule.stream_k else self._tiles() * schedule.split_k
            regions["partials"] = slots * tile_bytes
        for side, tensor in zip((plan.a, plan.b), self._tensors, strict=False):
            if side.is_repacked:
                elements = tensor.count * Panels.of(side, tensor).matrix_stride
                nbytes = elements * ITEM_BYTES[tensor.dtype]
                regions[f"packed{side.name.upper()}"] = round_up(nbytes, LINE_BYTES)
        return regions

    def source(self) -> str:
        plan = self.plan
        pointers = [*self._operands, *["workspace"] * plan.is_mixed]
        parameters = ", ".join(f"uint8_t* {name}" for name in pointers)
        arguments = ", ".join([*self.pointers, "m", *["sync"] * plan.syncs_cores])
        body = [
            f"if (m < 1 || m > {plan.problem.max_m}) {{",
            "    return 1;",
            "}",
            *self._blocks(),
            *self._carve(),
            f"{KERNEL}<<<blocks, nullptr, stream>>>({arguments});",
            "return 0;",
        ]
        return "\n".join(
            [
                *self._declarations(),
                "// Queues the kernel on `stream`. Returns 0, or non-zero if it queued nothing.",
                f'extern "C" int gemm_launch(void* stream, int64_t m, {parameters}) {{',
                *(f"    {line}" for line in body),
                "}",
            ]
        )

    def _blocks(self) -> list[str]:
        plan, schedule = self.plan, self.plan.schedule
        if plan.repacks:  # every vector core helps
            return [f"const uint32_t blocks = {plan.cores};"]
        pieces = self._tiles() * (plan.k_blocks if schedule.stream_k else schedule.split_k)
        return [
            f"const int64_t pieces = {self._text(pieces)};",
            f"const uint32_t blocks = pieces < {plan.cores} ? pieces : {plan.cores};",
        ]

    def _carve(self) -> list[str]:
        lines, start = [], "workspace"
        for name, nbytes in self._regions.items():
            lines.append(f"uint8_t* {name} = {start};")
            start = f"{name} + {self._text(nbytes)}"
        if self.plan.syncs_cores:
            lines += [
                "uint64_t sync = 0;",
                "uint32_t syncBytes = 0;",
                "if (rtGetC2cCtrlAddr(&sync, &syncBytes) != 0) {",
                "    return 2;",
                "}",
            ]
        return lines

    def _declarations(self) -> list[str]:
        sync = [
            "// The runtime's address for cross-core flags.",
            'extern "C" int32_t rtGetC2cCtrlAddr(uint64_t* address, uint32_t* bytes);',
            "",
        ]
        workspace = [
            "// The workspace may hold anything at the launch.",
            'extern "C" int64_t gemm_workspace_bytes(int64_t m) {',
            f"    return {self._text(sum(self._regions.values()))};",
            "}",
            "",
        ]
        return sync * self.plan.syncs_cores + workspace * self.plan.is_mixed


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)
