"""The definitions that all back ends share: networks, losses, update rules and schedules."""
