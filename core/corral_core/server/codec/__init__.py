"""Protobuf to the scheduler's inputs, and its effects to protobuf."""
