"""Moves a model to another opset, where every node provably keeps its meaning."""
