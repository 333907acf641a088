"""Plots of results. Importing one loads matplotlib."""
