"""Datasets whose pictures or questions csteer makes."""
