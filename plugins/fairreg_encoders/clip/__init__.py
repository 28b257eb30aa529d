"""The CLIP encoder. All knowledge of open_clip's internals stays in this package."""
