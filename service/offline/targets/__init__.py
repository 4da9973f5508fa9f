"""The `--target` option of `sortucb evaluate`."""
