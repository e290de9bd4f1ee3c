"""Running and timing kernels on real hardware: any torch device."""
