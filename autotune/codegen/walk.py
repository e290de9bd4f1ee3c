"""The C++ that numbers the tiles of C and deals them to the cores, from the pieces a plan needs."""

import re
from textwrap import dedent, indent

from autotune.space.plan import Plan
from autotune.space.tensor import ceil_div

TILE = """\
struct Tile {
    int64_t m0, n0;  // its first row and column in C
    int64_t m, n;    // its size; smaller at an edge
"""
TILE_MATRIX = "    int64_t matrix;  // of the batch, or of the groups\n"
TILE_SPLIT = "    int64_t block0, blocks;  // the L1 blocks of K that this core sums\n"
TILE_PARTIAL = """\
    int64_t sharers;         // how many cores sum some of K
    int64_t partial;         // the workspace slot of this core's sum, or of the first sharer's
"""


def _block(text: str) -> str:
    return dedent(text).strip("\n")


def _method(comment: str, signature: str, *pieces: str) -> str:
    body = indent("\n".join(_block(piece) for piece in pieces if piece), "    ")
    return f"// {comment}\n__aicore__ inline {signature} {{\n{body}\n}}"


def walk_source(plan: Plan) -> str:
    problem = plan.problem
    tile = TILE + TILE_MATRIX * bool(problem.groups or problem.batch > 1)
    methods = [_constructor(plan), _at(plan), _place(plan)]
    fields = [
        "int64_t m, core, cores;",
        "int64_t tiles;  // in all of C",
        "int64_t count;  // that this core works on",
    ]
    if plan.hands_off or plan.schedule.stream_k:
        fields.append("int64_t whole;  // of those, how many it sums alone; they come first")
    if plan.splits:
        tile += TILE_SPLIT + TILE_PARTIAL * plan.reduces
        fields.append("int64_t split;  // the last tiles of C, whose K several cores share")
        methods.insert(2, _split(plan))
    if problem.groups or problem.triangle:
        fields.append(
            "int64_t part, partBegin, partEnd;  // the part of C last placed, and its tiles"
        )
        methods.append(_part_tiles(plan))
    if problem.groups:
        fields.append("GlobalTensor<int64_t> groupEnds;")
        methods.append(_group_end())
    if plan.schedule.stream_k:
        methods.append(_stream_start())
    members = indent("\n\n".join(["\n".join(fields), *methods]), "    ")
    text = f"{tile}}};\n\nstruct Walk {{\n{members}\n}};"
    return f"{_constants(plan, text)}\n\n{text}"


def _constants(plan: Plan, text: str) -> str:
    problem, schedule = plan.problem, plan.schedule
    values = {
        "N": problem.n,
        "BATCH": problem.batch,
        "GROUPS": problem.groups,
        "TILE_M": plan.a.tile,
        "TILE_N": plan.b.tile,
        "TILES_N": ceil_div(problem.n, plan.b.tile),
        "K_BLOCKS": plan.k_blocks,
        "SWIZZLE": schedule.swizzle,
        "SPLIT_K": schedule.split_k,
    }
    used = set(re.findall(r"\w+", text))
    return "\n".join(
        f"constexpr int64_t {name} = {values[name]};" for name in values if name in used
    )


def _constructor(plan: Plan) -> str:
    problem, schedule = plan.problem, plan.schedule
    if problem.groups or problem.triangle:
        parts = "GROUPS" if problem.groups else "(m + TILE_M - 1) / TILE_M"
        count = f"""
            tiles = 0;
            for (int64_t i = 0; i < {parts}; ++i) {{
                tiles += PartTiles(i);
            }}
            part = -1;
            partBegin = partEnd = 0;"""
    else:
        count = "tiles = (m + TILE_M - 1) / TILE_M * TILES_N;"
    items = "tiles * SPLIT_K" if schedule.split_k > 1 else "tiles"
    share = f"({items} + cores - 1 - core) / cores"
    if schedule.deal:
        share = f"(core + 1) * {items} / cores - core * {items} / cores"
    deal = f"count = {'whole = ' * plan.hands_off}{share};"
    if schedule.stream_k:
        deal = """
            whole = tiles / cores;
            split = tiles % cores;
            const int64_t begin = StreamStart(core), end = StreamStart(core + 1);
            count = whole + (begin < end ? (end - 1) / K_BLOCKS - begin / K_BLOCKS + 1 : 0);"""
    return _method(
        "Counts the tiles for this M, and this core's share of them.",
        f"Walk(int64_t rows, int64_t index{', GM_ADDR ends' * bool(problem.groups)})",
        "m = rows;\ncore = index;\ncores = GetBlockNum();",
        "groupEnds = Global<int64_t>(ends);" * bool(problem.groups),
        count,
        "tiles *= BATCH;" * (problem.batch > 1),
        "split = tiles;" * (schedule.split_k > 1),
        deal,
    )


def _at(plan: Plan) -> str:
    schedule = plan.schedule
    items = "tiles * SPLIT_K" if schedule.split_k > 1 else "tiles"
    start = "core * whole" if schedule.stream_k else f"core * {items} / cores"
    index = f"{start} + i" if schedule.deal else "core + i * cores"
    comment, signature = "This core's i-th piece of work.", "Tile At(int64_t i)"
    if not plan.splits:
        return _method(comment, signature, f"return Place({index});")
    if schedule.split_k > 1:
        slot = "item"
        body = f"""
            const int64_t item = {index}, slice = item % SPLIT_K;
            Tile tile = Place(item / SPLIT_K);
            tile.block0 = slice * K_BLOCKS / SPLIT_K;
            tile.blocks = (slice + 1) * K_BLOCKS / SPLIT_K - tile.block0;"""
    else:
        slot = "core + index"
        body = f"""
            if (i < whole) {{
                Tile tile = Place({index});
                tile.blocks = K_BLOCKS;
                return tile;
            }}
            const int64_t index = StreamStart(core) / K_BLOCKS + i - whole;
            Tile tile = Split(index);
            tile.block0 = Larger(StreamStart(core) - index * K_BLOCKS, 0);
            tile.blocks = Smaller(StreamStart(core + 1) - index * K_BLOCKS, K_BLOCKS) - tile.block0;
            """
    partial = f"tile.partial = {slot};" * plan.reduces
    return _method(comment, signature, body, partial, "return tile;")


def _split(plan: Plan) -> str:
    signature, place = "Tile Split(int64_t index)", "Place(tiles - split + index)"
    if plan.adds:
        return _method("The index-th split tile.", signature, f"return {place};")
    body = """
        tile.sharers = SPLIT_K;
        tile.partial = index * SPLIT_K;"""
    if plan.schedule.stream_k:
        body = """
            // Core c keeps its sum in slot c + index, so a tile's sums are neighbours.
            const int64_t blocks = split * K_BLOCKS, busy = Smaller(cores, blocks);
            const int64_t first = ((index * K_BLOCKS + 1) * busy - 1) / blocks;
            const int64_t last = ((index + 1) * K_BLOCKS * busy - 1) / blocks;
            tile.sharers = last - first + 1;
            tile.partial = first + index;"""
    comment = "A split tile, and where its partial sums are."
    return _method(comment, signature, f"Tile tile = {place};", body, "return tile;")


def _stream_start() -> str:
    return _method(
        "The K blocks of all split tiles form one stream; this is where a core's stretch starts.",
        "int64_t StreamStart(int64_t index)",
        """
        const int64_t blocks = split * K_BLOCKS, busy = Smaller(cores, blocks);
        return index < busy ? index * blocks / busy : blocks;""",
    )


def _place(plan: Plan) -> str:
    problem = plan.problem
    batch = """
        tile.matrix = index / (tiles / BATCH);
        index %= tiles / BATCH;"""
    seek = """
        if (index < partBegin) {
            part = -1;
            partEnd = 0;
        }
        while (index >= partEnd) {
            partBegin = partEnd;
            partEnd += PartTiles(++part);
        }
        index -= partBegin;"""
    top, bottom = "", "m"
    if problem.triangle:
        first = " + part * TILE_M / TILE_N" * (problem.triangle == "upper")
        order = f"const int64_t row = part, col = index{first};"
    elif problem.groups:
        top, bottom = "GroupEnd(part - 1) + ", "GroupEnd(part)"
        order = "tile.matrix = part;\n" + _order(plan, "(partEnd - partBegin) / TILES_N")
    else:
        order = _order(plan, "(m + TILE_M - 1) / TILE_M")
    return _method(
        "The index-th tile of C.",
        "Tile Place(int64_t index)",
        "Tile tile = {};",
        batch * (problem.batch > 1),
        seek * bool(problem.groups or problem.triangle),
        order,
        f"""
        tile.m0 = {top}row * TILE_M;
        tile.n0 = col * TILE_N;
        tile.m = Smaller(TILE_M, {bottom} - tile.m0);
        tile.n = Smaller(TILE_N, N - tile.n0);
        return tile;""",
    )


def _order(plan: Plan, tiles_m: str) -> str:
    if not plan.schedule.swizzle:
        return "const int64_t row = index / TILES_N, col = index % TILES_N;"
    across, along = ("row", "tilesM"), ("col", "TILES_N")
    (short, short_count), (long, long_count) = (
        (along, across) if plan.schedule.swizzle_dir else (across, along)
    )
    return _block(f"""
        // Bands that are SWIZZLE tiles wide, walked back and forth, keep the operands in L2.
        const int64_t tilesM = {tiles_m};
        const int64_t band = index / (SWIZZLE * {long_count});
        const int64_t inside = index % (SWIZZLE * {long_count});
        const int64_t width = Smaller(SWIZZLE, {short_count} - band * SWIZZLE);
        const int64_t {short} = band * SWIZZLE + inside % width;
        const int64_t {long} = band % 2 ? {long_count} - 1 - inside / width : inside / width;""")


def _part_tiles(plan: Plan) -> str:
    what = f"a row that reach the {plan.problem.triangle} triangle"
    if plan.problem.triangle == "upper":
        body = "return index * TILE_M < N ? TILES_N - index * TILE_M / TILE_N : 0;"
    elif plan.problem.triangle == "lower":
        body = "return Smaller((Smaller((index + 1) * TILE_M, m) - 1) / TILE_N + 1, TILES_N);"
    else:
        what = "a group"
        body = """
            const int64_t rows = Larger(GroupEnd(index) - GroupEnd(index - 1), 0);
            return (rows + TILE_M - 1) / TILE_M * TILES_N;"""
    return _method(f"The number of tiles in {what}.", "int64_t PartTiles(int64_t index)", body)


def _group_end() -> str:
    return _method(
        "Clamped, so that a bad list cannot reach outside A or C.",
        "int64_t GroupEnd(int64_t group)",
        "return group < 0 ? 0 : Larger(Smaller(groupEnds.GetValue(group), m), 0);",
    )
