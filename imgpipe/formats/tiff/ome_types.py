"""Lists the pixel types that TIFF holds, but for which OME has no name."""

NOT_OME = ("int64", "uint64", "float16", "bool")
