struct Tile {
    int64_t m0, n0;          // its first row in A, and column in B
    int64_t mSize, nSize;    // smaller at an edge
    int64_t matrix;          // of the batch, or of the groups
    int64_t block0, blocks;  // the L1 blocks of K that this core sums, if K is split
    int64_t sharers;         // how many cores sum some of K
    int64_t partial;         // the workspace slot of this core's sum, or of the first sharer's
};

// Numbers the tiles of C for a run-time M, and assigns them to the cores.
class TileScheduler {
  public:
    int64_t core, cores;
    int64_t count;  // of the pieces of work that this core has
    int64_t whole;  // of those, the tiles that it sums alone; they come first
    int64_t split;  // the last tiles of C, whose K several cores share

    __aicore__ inline TileScheduler(int64_t rows, int64_t index, GM_ADDR groups = nullptr) {
        m = rows;
        core = index;
        cores = GetBlockNum();
        if constexpr (GROUPS > 0) {
            groupList = MakeGlobalTensor<int64_t>(groups);
        }
        tiles = CountTiles() * BATCH;
        if constexpr (STREAM_K) {
            whole = tiles / cores;
            split = tiles % cores;
            const int64_t begin = StreamStart(core), end = StreamStart(core + 1);
            count = whole + (begin < end ? (end - 1) / K_BLOCKS - begin / K_BLOCKS + 1 : 0);
        } else {
            const int64_t items = tiles * SPLIT_K;
            count = CONTIGUOUS ? (core + 1) * items / cores - core * items / cores
                               : (items + cores - 1 - core) / cores;
            whole = count;
            split = tiles;
        }
    }

    // This core's i-th pass. Each piece of work takes PASSES: for each half of B, all stretches.
    __aicore__ inline Tile At(int64_t i) {
        Tile tile = Piece(i / PASSES);
        if constexpr (COLUMNS < N) {
            tile.n0 += i % PASSES / STRETCHES * COLUMNS;
        }
        if constexpr (STRETCHES > 1) {
            tile.block0 = i % STRETCHES * STRETCH_BLOCKS;
            tile.blocks = Min(STRETCH_BLOCKS, K_BLOCKS - tile.block0);
        }
        return tile;
    }

    __aicore__ inline int64_t LiveRows() { return GROUPS > 0 ? GroupEnd(GROUPS - 1) : m; }

    __aicore__ inline int64_t GroupRows(int64_t group) {
        return Max(GroupEnd(group) - GroupEnd(group - 1), 0);
    }

    // This core's i-th piece of work.
    __aicore__ inline Tile Piece(int64_t i) {
        if constexpr (STREAM_K) {
            if (i >= whole) {
                return Streamed(StreamStart(core) / K_BLOCKS + i - whole);
            }
        }
        int64_t item = core + i * cores;
        if constexpr (CONTIGUOUS) {
            item = (STREAM_K ? core * whole : core * tiles * SPLIT_K / cores) + i;
        }
        if constexpr (SLICES_IN_TURN) {
            item = item % tiles * SPLIT_K + item / tiles;
        }
        const int64_t slice = item % SPLIT_K;
        Tile tile = Place(item / SPLIT_K);
        tile.block0 = slice * K_BLOCKS / SPLIT_K;
        tile.blocks = (slice + 1) * K_BLOCKS / SPLIT_K - tile.block0;
        tile.partial = item;
        return tile;
    }

    // The index-th split tile, and where its partial sums are.
    __aicore__ inline Tile Split(int64_t index) {
        Tile tile = Place(tiles - split + index);
        if constexpr (STREAM_K) {
            // Core c keeps its sum in slot c + index, so a tile's sums are neighbours.
            const int64_t blocks = split * K_BLOCKS, busy = Min(cores, blocks);
            const int64_t first = ((index * K_BLOCKS + 1) * busy - 1) / blocks;
            const int64_t last = ((index + 1) * K_BLOCKS * busy - 1) / blocks;
            tile.sharers = last - first + 1;
            tile.partial = first + index;
        } else {
            tile.sharers = SPLIT_K;
            tile.partial = index * SPLIT_K;
        }
        return tile;
    }

  private:
    // Groups, and the rows of a triangle, are parts of C that differ in their numbers of tiles.
    static constexpr bool HAS_PARTS = GROUPS > 0 || UPPER || LOWER;

    int64_t m;
    int64_t tiles;                                  // in all of C
    int64_t part = -1, partBegin = 0, partEnd = 0;  // the part last placed, and its tiles
    int64_t counted = 0, countedRows = 0;           // the groups whose counts are added up
    GlobalTensor<int64_t> groupList;

    __aicore__ inline int64_t CountTiles() {
        const int64_t tilesM = (m + TILE_M - 1) / TILE_M;
        if constexpr (HAS_PARTS) {
            int64_t total = 0;
            for (int64_t i = 0; i < (GROUPS > 0 ? GROUPS : tilesM); ++i) {
                total += PartTiles(i);
            }
            // Ends that fall and rise again would give more tiles than the workspace is sized for.
            return GROUPS > 0 ? Min(total, (tilesM + GROUPS - 1) * TILES_N) : total;
        }
        return tilesM * TILES_N;
    }

    __aicore__ inline int64_t PartTiles(int64_t index) {
        if constexpr (UPPER) {
            return index * TILE_M < N ? TILES_N - index * TILE_M / TILE_N : 0;
        } else if constexpr (LOWER) {
            return Min((Min((index + 1) * TILE_M, m) - 1) / TILE_N + 1, TILES_N);
        }
        return (GroupRows(index) + TILE_M - 1) / TILE_M * TILES_N;
    }

    __aicore__ inline int64_t GroupEnd(int64_t group) {
        if constexpr (GROUP_COUNTS) {
            while (counted <= group) {
                countedRows += Listed(counted++);
            }
            while (counted > group + 1) {
                countedRows -= Listed(--counted);
            }
            return Min(countedRows, m);
        }
        return group < 0 ? 0 : Listed(group);
    }

    // Clamped, so that a bad list cannot reach outside A or C.
    __aicore__ inline int64_t Listed(int64_t group) {
        return Max(Min(groupList.GetValue(group), m), 0);
    }

    // The index-th tile of C.
    __aicore__ inline Tile Place(int64_t index) {
        Tile tile = {};
        if constexpr (BATCH > 1) {
            tile.matrix = index / (tiles / BATCH);
            index %= tiles / BATCH;
        }
        if constexpr (HAS_PARTS) {
            index = EnterPart(index);
        }
        if constexpr (UPPER || LOWER) {
            tile.m0 = part * TILE_M;
            tile.n0 = (index + (UPPER ? part * TILE_M / TILE_N : 0)) * TILE_N;
        } else if constexpr (GROUPS > 0) {
            Swizzle(tile, index, (partEnd - partBegin) / TILES_N);
            tile.matrix = part;
            tile.m0 += GroupEnd(part - 1);
        } else {
            Swizzle(tile, index, (m + TILE_M - 1) / TILE_M);
        }
        tile.mSize = Min(TILE_M, (GROUPS > 0 ? GroupEnd(part) : m) - tile.m0);
        tile.nSize = Min(TILE_N, COLUMNS - tile.n0);
        return tile;
    }

    // Moves to the part that holds the index-th tile, and returns the tile's index in it.
    __aicore__ inline int64_t EnterPart(int64_t index) {
        if (index < partBegin) {
            part = -1;
            partEnd = 0;
        }
        while (index >= partEnd) {
            partBegin = partEnd;
            partEnd += PartTiles(++part);
        }
        return index - partBegin;
    }

    // Bands that are SWIZZLE tiles wide, walked back and forth, keep the operands in L2.
    __aicore__ inline void Swizzle(Tile& tile, int64_t index, int64_t tilesM) {
        if constexpr (SWIZZLE == 0) {
            tile.m0 = index / TILES_N * TILE_M;
            tile.n0 = index % TILES_N * TILE_N;
        } else {
            const int64_t banded = SWIZZLE_DIR ? TILES_N : tilesM;
            const int64_t length = SWIZZLE_DIR ? tilesM : TILES_N;
            const int64_t band = index / (SWIZZLE * length), inside = index % (SWIZZLE * length);
            const int64_t width = Min(SWIZZLE, banded - band * SWIZZLE);
            const int64_t across = band * SWIZZLE + inside % width;
            const int64_t along = band % 2 ? length - 1 - inside / width : inside / width;
            tile.m0 = (SWIZZLE_DIR ? along : across) * TILE_M;
            tile.n0 = (SWIZZLE_DIR ? across : along) * TILE_N;
        }
    }

    // The K blocks of all split tiles form one stream; this is where a core's stretch starts.
    __aicore__ inline int64_t StreamStart(int64_t index) {
        const int64_t blocks = split * K_BLOCKS, busy = Min(cores, blocks);
        return index < busy ? index * blocks / busy : blocks;
    }

    // This core's stretch of the index-th split tile.
    __aicore__ inline Tile Streamed(int64_t index) {
        Tile tile = Split(index);
        tile.block0 = Max(StreamStart(core) - index * K_BLOCKS, 0);
        tile.blocks = Min(StreamStart(core + 1) - index * K_BLOCKS, K_BLOCKS) - tile.block0;
        tile.partial = core + index;
        return tile;
    }
};
