"""Threads, tasks, compiled kernels and progress: how work runs, whatever the work is."""
