"""The base classes that operators extend."""
