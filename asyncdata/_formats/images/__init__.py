"""`decode_image` and `image_folder`."""
