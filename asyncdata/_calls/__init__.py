"""Running users' functions on the event loop, on threads or in processes."""
