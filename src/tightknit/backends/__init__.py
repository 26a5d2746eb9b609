"""The back ends that evaluate and train networks: array reference, compiled CPU engine and GPU."""
