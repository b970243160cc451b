"""The back end that tunes the user's own llama-server, by running it."""
