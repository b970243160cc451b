"""What the tests share: models, machines and oracles."""
