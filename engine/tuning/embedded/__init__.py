"""The back end that tunes Rigtune's own engine."""
