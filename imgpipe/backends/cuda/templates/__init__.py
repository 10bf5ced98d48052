"""Holds a module for each template in kernels/cuda, which chooses its constants and packs its arguments.

A module's `propose` gives a `Proposal`, or None if the work does not suit its template. Others have a `launch`.
"""
