"""From prompts to answers: sampling, and the scheduler that batches sequences."""
