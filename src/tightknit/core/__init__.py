"""The mathematics: networks, activations, losses, update rules and schedules."""
