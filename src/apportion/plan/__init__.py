"""What was asked, what the data is like, and the choices for speed that follow from the two."""
