"""Running graphs on an NVIDIA GPU, once it has proved that it can."""
