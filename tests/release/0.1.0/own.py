def gemm(a, b, c, BLOCK_M):
    for row in range(0, len(a), BLOCK_M):
        c[row : row + BLOCK_M] = a[row : row + BLOCK_M] @ b
