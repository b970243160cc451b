"""Where a llama-server puts each tensor, what that takes of each GPU, and which layouts would be better."""
