"""Which thread of a program's one warpgroup holds which element, and how shared memory lies."""

from triton.experimental.gluon import language as gl

SIZE = gl.constexpr(64)  # of a head; also a head's rows in one program, and a tile's tokens
LINE = gl.constexpr(128)  # the bytes of two heads

# As wgmma has them, for products that sum 32 E4M3 terms at a time, or 16 in fp16.
SCORES = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 32]))
RESULTS = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))
QUERIES = gl.constexpr(gl.DotOperandLayout(0, SCORES.value, 4))
WEIGHTS = gl.constexpr(gl.DotOperandLayout(0, RESULTS.value, 2))
ROWS = gl.constexpr(gl.SliceLayout(1, SCORES.value))
# Pairs of a query's elements, each in the thread that QUERIES gives both.
PAIRS = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 32, 32]))

COPIED = gl.constexpr(gl.BlockedLayout([4, 16], [4, 8], [4, 1], [1, 0]))
TOKENS = gl.constexpr(gl.SliceLayout(1, COPIED.value))
PAGES = gl.constexpr(gl.BlockedLayout([1], [32], [4], [0]))
DECODING = gl.constexpr(gl.BlockedLayout([1, 8], [2, 16], [4, 1], [1, 0]))  # no bank conflicts

# Keys are swizzled by head, so that a product can take one head of a tile.
SHARED_KEYS = gl.constexpr(gl.NVMMASharedLayout(64, 8))
SHARED_VALUES = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))
SHARED_DECODED = gl.constexpr(gl.NVMMASharedLayout(128, 16))
SHARED_PAGES = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [0]))
