"""This package derives findings from lesion masks, without any report or model."""
