"""What is kept on disk between commands: stores of frames, and the cache that holds them."""
