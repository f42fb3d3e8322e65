"""Devices that PyOpenCL drives."""
