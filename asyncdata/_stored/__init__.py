"""The formats of what users store: iterator states, and the keys of disk caches."""
