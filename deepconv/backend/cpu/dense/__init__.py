"""The kernels of dense layers: matrix products, DropConnect, and the fused update."""
