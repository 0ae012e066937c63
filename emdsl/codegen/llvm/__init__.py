"""The work on a block of rows as machine code.

    rewriting   the function in the form that suits loops
    partition   which tensors share a loop, and which are left to NumPy
    tiling      those tensors as statements on a tile of rows
    emitter     the statements as LLVM's instructions
    machine     the instructions as code for this processor

Only `machine` needs llvmlite, which it imports when the first loop is run.
"""
