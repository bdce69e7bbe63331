"""The compiled code: a whole fit, from shuffling to early stopping.

Kernels allocate nothing and know nothing of a network's shape until they run: they read it from the
records that `workspace` lays out, so one compilation serves every network.
"""
