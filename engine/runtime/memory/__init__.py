"""Where a model's weights, KV cache and recurrent state lie, and how much room they take."""
