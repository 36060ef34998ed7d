"""Where a pipeline's source, inputs, images and remote files come from. Knows no language."""
