"""Kinds of input: how raw rows become features, and how likely the decoder finds them."""
