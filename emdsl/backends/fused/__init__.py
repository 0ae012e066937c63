"""The work on a block of rows as machine code.

    partition   which tensors share a loop, and which are left to NumPy
    tiling      those tensors as loops over a tile of rows
    emitter     the loops as LLVM's instructions
    machine     the instructions as code for this processor

Only `machine` needs llvmlite, and it is imported when the first loop is run.
"""
