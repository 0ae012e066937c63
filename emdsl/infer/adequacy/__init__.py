"""How well a model fits its data, and how well it classifies them. Each file makes some sections."""
