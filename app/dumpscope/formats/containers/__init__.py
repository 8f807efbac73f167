"""Files that hold several tensors, read without the libraries that wrote them."""
