"""Matrix products over the tiles of `model.layouts`, which a GPU holds just as the host does."""
