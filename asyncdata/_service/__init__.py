"""One pipeline for many consumers: task runners, the request batcher, and Ray."""
