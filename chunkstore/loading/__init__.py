"""The order of an epoch, and the threads that read it."""
