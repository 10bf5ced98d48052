"""Finds the folder of the kernels' sources, in an installed package or in a checkout."""

import os

import imgpipe

_INSTALLED = os.path.join(imgpipe.__path__[0], "kernels")
IS_CHECKOUT = not os.path.isdir(_INSTALLED)
KERNELS = os.path.join(os.path.dirname(imgpipe.__path__[0]), "kernels") if IS_CHECKOUT else _INSTALLED
