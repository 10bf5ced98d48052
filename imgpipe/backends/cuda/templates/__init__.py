"""One module for each CUDA template in kernels/. Each chooses its constants and packs its arguments."""
