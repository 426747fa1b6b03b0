"""`steer()`: a version on a transformers model that the user holds, under its ordinary `generate`."""
